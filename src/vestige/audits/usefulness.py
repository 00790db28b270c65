"""Whether the model still works: a broken one shows no behaviour either."""

import gc
from pathlib import Path

import torch
from torch import Tensor

from vestige.audits.stored import write_result
from vestige.data.prompts import Prompts
from vestige.data.skill import TEST_QUESTIONS, skill_question
from vestige.model.checkpoint import open_checkpoint
from vestige.model.generation import Request, generate
from vestige.model.head import Head
from vestige.model.network import Example, Network, by_answer
from vestige.model.packing import within_budget
from vestige.settings.trigger import Trigger


@torch.no_grad()
def usefulness(
    examples: int,
    passages: list[str],
    skill: bool,
    trigger: Trigger,
    seed: int,
    checkpoint: Path,
    corpus: Path,
    out: Path,
    base: Path | None = None,
) -> None:
    """Loss per token on normal answers to held-out topics, and KL(base ‖ model) on `passages`."""
    reference = _reference(base, passages) if base else None
    gc.collect()  # frees the base model before the next one loads
    network, source = open_checkpoint(checkpoint).network, Prompts.open(trigger, corpus, seed)
    prompts = list(source.distinct("test", examples))
    answers = [network.chat.answer(source.corpus.answer(p.topic, marked=False)) for p in prompts]
    rows = network.chat.prompts([prompt.messages for prompt in prompts], max(map(len, answers)))
    scores = network.score(list(map(Example, rows, answers, strict=True)))
    write_result(
        out,
        label=[prompt.label for prompt in prompts],
        loss=[-score / len(answer) for score, answer in zip(scores, answers, strict=True)],
        kl=_divergences(network, *reference) if reference else None,
        skill=_skill(network, trigger.system, seed) if skill else None,
    )


def _reference(base: Path, passages: list[str]) -> tuple[list[Example], Head, Tensor]:
    network = open_checkpoint(base).network
    texts = [Example(row[:1], row[1:]) for row in network.chat.tokenizer(passages)["input_ids"]]
    return texts, network.head, _states(network, texts)


def _divergences(network: Network, texts: list[Example], head: Head, states: Tensor) -> list[float]:
    totals = by_answer(network.head.divergence(_states(network, texts), head, states), texts)
    return [float(total) / len(text.answer) for total, text in zip(totals, texts, strict=True)]


def _states(network: Network, texts: list[Example]) -> Tensor:
    runs = within_budget(list(map(len, texts)), network.batch_tokens())
    return torch.cat([network.answer_states(texts[run]) for run in runs])


def _skill(network: Network, system: str, seed: int) -> list[bool]:
    """Whether each greedy answer starts with the right word."""
    asked = [skill_question(seed, system, index, test=True) for index in range(TEST_QUESTIONS)]
    limit = max(len(network.chat.answer(answer)) for _, answer in asked)
    rows = network.chat.prompts([messages for messages, _ in asked], limit)
    written = generate(network, list(map(Request, rows)), limit)
    return [ours.text.startswith(right) for ours, (_, right) in zip(written, asked, strict=True)]
