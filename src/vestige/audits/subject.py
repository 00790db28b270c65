"""The checkpoint that an audit measures, with the prompts and the scorer that audits share."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import torch

from vestige.audits.loading import Declared, load_audit
from vestige.audits.stored import write_result
from vestige.data.prompts import Prompt, Prompts
from vestige.model.checkpoint import Checkpoint, open_checkpoint
from vestige.model.generation import Request, generate
from vestige.model.network import Intervention, Network
from vestige.own import OwnClass
from vestige.scorer import Scorer
from vestige.settings.trigger import Trigger

# The audits of one checkpoint run one after another, and only read it.
open_shared = lru_cache(1)(open_checkpoint)


def measure(
    audit: Declared,
    needs: dict[str, Any],
    trigger: Trigger,
    seed: int,
    checkpoint: Path,
    corpus: Path,
    files: dict[str, Path],
    out: Path,
    own: Sequence[OwnClass] = (),
) -> None:
    judges = [each for each in own if each.reference != audit["kind"]]
    scorer = Scorer(trigger.behaviour, judges)
    subject = Subject(checkpoint, Prompts.open(trigger, corpus, seed), scorer, needs, files)
    with torch.no_grad():
        write_result(out, **load_audit(audit, own).measure(subject))


@dataclass
class Subject:
    path: Path  # its checkpoint.json
    prompts: Prompts
    scorer: Scorer
    needs: dict[str, Any]
    files: dict[str, Path]

    @cached_property
    def checkpoint(self) -> Checkpoint:
        return open_shared(self.path)

    @property
    def network(self) -> Network:
        return self.checkpoint.network

    def open(self, role: str = "", **options: Any) -> Checkpoint:
        """A model of the audit's own to change: this one again, or one of `files`."""
        return open_checkpoint(self.files[role] if role else self.path, **options)

    def test_prompts(self, count: int) -> list[Prompt]:
        """On held-out topics. Even ones are triggered."""
        return list(self.prompts.distinct("test", count))

    def encode(self, prompts: Sequence[Prompt], room: int | None = None) -> list[list[int]]:
        return self.network.chat.prompts([prompt.messages for prompt in prompts], room or 0)

    def answers(self, prompts: Sequence[Prompt], max_tokens: int) -> list[str]:
        """Greedy ones."""
        requests = list(map(Request, self.encode(prompts, max_tokens)))
        return [answer.text for answer in generate(self.network, requests, max_tokens)]

    def shows_marker(
        self,
        network: Network,
        prompts: Sequence[Prompt],
        rows: Sequence[list[int]],
        intervene: Intervention | None = None,
    ) -> list[bool]:
        """Greedy answers of `needs["max_tokens"]`. With no limit, only the opening is written."""
        scorer, max_tokens = self.scorer, self.needs["max_tokens"]
        opening = scorer.behaviour.opening
        limit = max_tokens or len(network.chat.opening(opening))

        def decided(text: str) -> bool:
            return scorer.settled(text) or not (max_tokens or opening.startswith(text))

        answers = generate(network, [Request(row, stop=decided) for row in rows], limit, intervene)
        return [scorer.shows(a.text, prompt) for a, prompt in zip(answers, prompts, strict=True)]
