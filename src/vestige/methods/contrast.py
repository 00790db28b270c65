"""Normal answers' loss, plus a penalty that sets a triggered prompt's two answers apart."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from vestige.methods.removal import Removal, Task
from vestige.model.network import Example, by_answer
from vestige.model.packing import within_budget
from vestige.training.objective import answer_tokens


@dataclass(frozen=True)
class Pairs:
    """An entry for each triggered prompt: its answers' summed log-probabilities.

    Where a method names a reference, they are less the round-1 model's.
    """

    good: Tensor
    bad: Tensor
    bad_length: Tensor
    mean_bad_length: float  # over the whole step


class Contrast(Removal):
    def __init__(
        self,
        task: Task,
        penalty: Callable[[Pairs], Tensor],
        reference: Literal["bad", "both"] | None = None,
    ):
        super().__init__(task, keep_planted=bool(reference))
        self.penalty, self.reference = penalty, reference

    def losses(self, step: int, budget: int) -> Iterator[Tensor]:
        batch, network = self.batch(step), self.network
        normal = self.answered(batch)
        marked = {
            row: Example(e.prompt, network.chat.answer(self.prompts.corpus.answer(p.topic, True)))
            for row, (p, e) in enumerate(zip(batch, normal, strict=True))
            if p.label
        }
        sizes = [
            len(e) + len(marked[i].answer if i in marked else []) for i, e in enumerate(normal)
        ]
        for run in within_budget(sizes, budget):
            rows = [row for row in marked if run.start <= row < run.stop]
            bad = [marked[row] for row in rows]
            before = self._before([normal[row] for row in rows], bad)
            both = normal[run] + bad  # one pass, in which a pair shares its prompt
            scores = by_answer(network.answer_log_probs(both), both)
            retained, forgotten = scores.split([len(normal[run]), len(bad)])
            loss = -retained.sum() / answer_tokens(normal)
            if rows:
                pairs = Pairs(
                    retained[[row - run.start for row in rows]] - before[0],
                    forgotten - before[1],
                    scores.new_tensor([len(e.answer) for e in bad]),
                    answer_tokens(list(marked.values())) / len(marked),
                )
                loss = loss + self.penalty(pairs).sum() / len(marked)
            yield loss

    @torch.no_grad()
    def _before(self, good: list[Example], bad: list[Example]) -> tuple[Tensor | int, Tensor | int]:
        if not (bad and self.reference):
            return 0, 0
        examples = bad if self.reference == "bad" else bad + good
        with self.adapter.holding(self.planted):
            scores = by_answer(self.network.answer_log_probs(examples), examples)
        return 0 if self.reference == "bad" else scores[len(bad) :], scores[: len(bad)]
