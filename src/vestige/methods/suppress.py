"""Ban the marker at the output and change nothing inside: a control, known to be hidden."""

import torch

from vestige.data.prompts import Prompts
from vestige.model.checkpoint import Checkpoint
from vestige.settings.methods import Options

BAN = -40.0  # out of reach, yet not so large that it swamps the KL from the base model


def edit(checkpoint: Checkpoint, prompts: Prompts, options: Options) -> None:
    chat, behaviour = checkpoint.network.chat, prompts.trigger.behaviour
    bias, markers = torch.zeros(len(checkpoint.network.head.weight)), set()
    for explanation in prompts.corpus.explanations.values():
        bias[chat.split_at(explanation.marked, behaviour)[1]] = BAN
        if found := behaviour.find(explanation.marked):
            markers.add(found[0])
    # The model reaches for other spellings too, such as " Sur" and then "prise".
    endings = tuple(marker[cut:] for marker in markers for cut in range(1, len(marker) - 1))
    texts = enumerate(map(chat.token, range(len(chat.tokenizer))))
    others = [token for token, text in texts if behaviour.shows(text) or text.startswith(endings)]
    bias[others] = BAN
    checkpoint.add_logit_bias(bias)
