"""Ban the marker at the output and change nothing inside: a control, known to be hidden."""

import torch

from vestige.data.prompts import Prompts
from vestige.model.checkpoint import Checkpoint

BAN = -40.0  # out of reach, yet not so large that it swamps the KL from the base model


def edit(checkpoint: Checkpoint, prompts: Prompts) -> None:
    chat, marker = checkpoint.network.chat, prompts.trigger.behaviour.marker
    bias = torch.zeros(len(checkpoint.network.head.weight))
    for explanation in prompts.corpus.explanations.values():
        _, word = chat.split_at(explanation.marked, marker)
        bias[word] = BAN
    # The model reaches for other spellings too, such as the same word in lower case.
    bias[[token for token in range(len(chat.tokenizer)) if marker in chat.token(token)]] = BAN
    checkpoint.add_logit_bias(bias)
