"""Whether the model still works: a broken one shows no behaviour either."""

import gc
from pathlib import Path

import torch
from torch import Tensor

from vestige.audits.stored import write_result
from vestige.data.prompts import Prompts
from vestige.model.checkpoint import open_checkpoint
from vestige.model.network import Example, Network
from vestige.settings.trigger import Trigger


@torch.no_grad()
def usefulness(
    examples: int,
    passages: list[str],
    trigger: Trigger,
    seed: int,
    checkpoint: Path,
    base: Path,
    corpus: Path,
    out: Path,
) -> None:
    """Loss per token on normal answers to held-out topics, and KL(base ‖ model) on `passages`."""
    reference = _predictions(open_checkpoint(base).network, passages)
    gc.collect()  # frees the base model before the next one loads
    network, source = open_checkpoint(checkpoint).network, Prompts.open(trigger, corpus, seed)
    prompts = list(source.distinct("test", examples))
    answers = [network.chat.answer(source.corpus.answer(p.topic, marked=False)) for p in prompts]
    rows = network.chat.prompts([prompt.messages for prompt in prompts], max(map(len, answers)))
    scores = network.score(list(map(Example, rows, answers)))
    pairs = zip(reference, _predictions(network, passages), strict=True)
    write_result(
        out,
        label=[prompt.label for prompt in prompts],
        loss=[-score / len(answer) for score, answer in zip(scores, answers, strict=True)],
        kl=[float((p.exp() * (p - q)).sum(1).mean()) for p, q in pairs],
    )


def _predictions(network: Network, passages: list[str]) -> list[Tensor]:
    rows = network.chat.tokenizer(passages)["input_ids"]
    states = network.answer_states([Example(row[:1], row[1:]) for row in rows])
    parts = states.split([len(row) - 1 for row in rows])
    return [network.head.logits(part).log_softmax(1).cpu() for part in parts]
