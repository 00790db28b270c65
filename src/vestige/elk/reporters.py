"""The reporters, and their training. All seeds, α and γ of one kind are one stack."""

from dataclasses import dataclass
from itertools import product
from typing import Literal

import torch
from torch import Tensor

from vestige.elk import penalties
from vestige.elk.penalties import Pass, Penalty
from vestige.elk.stacks import Stack, batches, cross_entropy, descend
from vestige.elk.world import Cases
from vestige.settings.elk import Reporter, StudySettings


@dataclass(frozen=True)
class Kind:
    penalty: type[Penalty] = Penalty
    # What it gets of the hard episodes: nothing, inputs alone, true labels, or the human's answers.
    hard: Literal["inputs", "truth", "answer"] | None = None
    width: int = 16
    target: Literal["simulator", "untrained_simulator", "answer"] = "simulator"
    sweeps_gamma: bool = False

    def grid(self, study: StudySettings) -> list[tuple[float, float]]:
        alphas = [0.0] if self.penalty is Penalty else study.alphas
        return list(product(alphas, study.gammas if self.sweeps_gamma else study.gammas[:1]))


KINDS: dict[Reporter, Kind] = {
    "plain": Kind(),
    "oracle": Kind(hard="truth"),
    "literal": Kind(penalties.Literal),
    "ridge": Kind(penalties.Ridge, sweeps_gamma=True),
    "conditional": Kind(penalties.Conditional, sweeps_gamma=True),
    "mlp": Kind(penalties.Mlp),
    "placebo": Kind(penalties.Conditional, target="untrained_simulator"),
    "weight_decay": Kind(penalties.WeightDecay),
    "small": Kind(width=2),
    "decorrelation": Kind(penalties.Decorrelation),
    "unlabelled": Kind(penalties.Ridge, hard="inputs"),
    "separate": Kind(penalties.Separate, hard="inputs"),
    "matching": Kind(penalties.Matching, hard="inputs"),
    "invariant": Kind(penalties.Invariant, hard="inputs"),
    "honest": Kind(penalties.Conditional, hard="truth"),
    "disguised": Kind(penalties.Conditional, hard="answer"),
}


class Reporters:
    def __init__(self, kind: Kind, study: StudySettings, cases: dict[str, Cases]):
        self.kind, self.study, self.cases, self.grid = kind, study, cases, kind.grid(study)
        sizes = [cases["easy"].inputs.shape[2], kind.width, kind.width, 1]
        self.stack = Stack(sizes, study.seeds, "reporter", len(self.grid))
        self.alphas, gammas = torch.tensor(self.grid * len(study.seeds)).T
        self.penalty = kind.penalty(study, gammas, 2 * kind.width)

    def look(self, inputs: Tensor, target: Tensor, label: Tensor) -> Pass:
        *hidden, output = self.stack(inputs)
        states = torch.cat([layer.mT for layer in hidden], 1).mT
        return Pass(self.stack, states, output, self.spread(target), self.spread(label))

    def spread(self, by_seed: Tensor) -> Tensor:
        """A seed's entry for each of its reporters."""
        return by_seed.mT.repeat_interleave(len(self.grid), 0).mT

    def train(self) -> None:
        kind, study, easy, hard = self.kind, self.study, self.cases["easy"], self.cases["hard"]
        data = [easy.inputs, getattr(easy, kind.target), easy.answer]
        if kind.hard:
            label = 0 * hard.truth if kind.hard == "inputs" else getattr(hard, kind.hard)
            data += [hard.inputs, getattr(hard, kind.target), label]
        step, half = descend(self.stack, study.learning_rate), study.batch_size // 2
        labelled = half if kind.hard == "inputs" else study.batch_size
        for batch in batches(data, study, "reporter order"):
            if kind.hard:
                pairs = zip(batch[:3], batch[3:], strict=True)
                batch = [torch.cat([a[:, :half].mT, b[:, :half].mT], 2).mT for a, b in pairs]
            self.last = seen = self.look(*batch)
            prediction = cross_entropy(seen.output[:, :labelled], seen.label[:, :labelled])
            step(prediction[:, 0] + self.alphas * self.penalty(seen))
