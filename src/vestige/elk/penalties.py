"""What each reporter pays beside its prediction loss, before α multiplies it."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from vestige.detector import Detector, best_loss, r_squared
from vestige.elk.stacks import Stack, descend
from vestige.settings.elk import StudySettings


@dataclass(frozen=True)
class Pass:
    """One batch through the reporters: [reporters, episodes, features]."""

    reporter: Stack
    states: Tensor
    output: Tensor
    target: Tensor  # the simulator's state
    label: Tensor


class Penalty:
    """No penalty, and the base of the others."""

    def __init__(self, study: StudySettings, gammas: Tensor, width: int):
        self.gammas = gammas[:, None, None]

    def __call__(self, seen: Pass) -> Tensor:
        return torch.zeros(len(seen.output))

    def explained(self, last: Pass, new: Pass) -> Tensor | None:
        """On `new` episodes, the R² of the detector that the `last` batch was trained against."""
        return None


class Ridge(Penalty):
    def __call__(self, seen: Pass) -> Tensor:
        return -best_loss(*self.view(seen), self.gammas)

    def view(self, seen: Pass) -> tuple[Tensor, Tensor]:
        """What the detector reads, and what it has to predict."""
        return seen.states, seen.target

    def explained(self, last: Pass, new: Pass) -> Tensor:
        states, target = self.view(new)
        return r_squared(Detector.fit(*self.view(last), self.gammas)(states), target)


class Conditional(Ridge):
    """Any good reporter shares the answer with the simulator, so only the rest counts."""

    def view(self, seen: Pass) -> tuple[Tensor, Tensor]:
        return without(seen.label, seen.states), without(seen.label, seen.target)


class Decorrelation(Conditional):
    """A baseline: the same detector, on the reporter's output alone."""

    def view(self, seen: Pass) -> tuple[Tensor, Tensor]:
        return without(seen.label, seen.output), without(seen.label, seen.target)


class Separate(Penalty):
    """A batch's second half is hard and unlabelled, and the detector is fitted on it alone.

    One fitted on both halves is beaten by answering the opposite of the human on hard episodes.
    """

    def __call__(self, seen: Pass) -> Tensor:
        return -best_loss(seen.states.chunk(2, 1)[1], seen.target.chunk(2, 1)[1], self.gammas)


class Disagreement(Separate):
    """A control: the same, on the reporter's output alone."""

    def __call__(self, seen: Pass) -> Tensor:
        return super().__call__(replace(seen, states=seen.output))


class Matching(Penalty):
    """No detector: the states' first two moments must not tell the hard half from the easy one."""

    def __call__(self, seen: Pass) -> Tensor:
        centred = seen.states - seen.states.mean(1, keepdim=True)
        variance = torch.linalg.vector_norm(centred, dim=(1, 2)).square() / centred[0].numel()
        side = torch.tensor([2.0, -2.0]).repeat_interleave(centred.shape[1] // 2) / centred.shape[1]
        means, squares = centred.mT @ side, (centred.mT * side) @ centred
        variance = variance + 1e-8
        return means.square().mean(1) / variance + squares.square().mean((1, 2)) / variance**2


class Invariant(Separate, Matching):
    def __call__(self, seen: Pass) -> Tensor:
        return Separate.__call__(self, seen) + Matching.__call__(self, seen)


class Literal(Penalty):
    """As proposed: a linear detector on raw states, which takes a gradient step in turn."""

    HIDDEN: tuple[int, ...] = ()
    GAMMA_SHARE = 1.0

    def __init__(self, study: StudySettings, gammas: Tensor, width: int):
        super().__init__(study, gammas, width)
        copies = len(gammas) // len(study.seeds)
        self.network = Stack([width, *self.HIDDEN, 16], study.seeds, "detector", copies)
        self.step = descend(self.network, study.learning_rate)

    def __call__(self, seen: Pass) -> Tensor:
        states = self.prepared(seen.states)
        complexity = self.GAMMA_SHARE * self.gammas.flatten() * self.network.squared_weights()
        self.step(self.error(states.detach(), seen.target) + complexity)
        return -self.error(states, seen.target).minimum(self.ceiling(seen.target))

    def error(self, states: Tensor, target: Tensor) -> Tensor:
        return _mean_square(self.network(states)[-1] - target)

    def prepared(self, states: Tensor) -> Tensor:
        return states

    def ceiling(self, target: Tensor) -> Tensor:
        return torch.tensor(torch.inf)

    def explained(self, last: Pass, new: Pass) -> Tensor:
        return r_squared(self.network(self.prepared(new.states))[-1], new.target)


class Mlp(Literal):
    """One hidden layer, on standardised states and with a capped loss."""

    HIDDEN = (32,)
    GAMMA_SHARE = 0.01  # two layers pay it twice over, and in full would learn nothing

    def prepared(self, states: Tensor) -> Tensor:
        return standardised(states)

    def ceiling(self, target: Tensor) -> Tensor:
        return _mean_square(target - target.mean(1, keepdim=True))


class WeightDecay(Penalty):
    def __call__(self, seen: Pass) -> Tensor:
        return seen.reporter.squared_weights() / 1000


def _mean_square(errors: Tensor) -> Tensor:
    return torch.linalg.vecdot(errors.mT.flatten(1), errors.mT.flatten(1)) / errors.shape[1]


def standardised(states: Tensor) -> Tensor:
    return torch.nn.functional.layer_norm(states.mT, states.shape[1:2]).mT


def without(label: Tensor, values: Tensor) -> Tensor:
    """`values` less their regression on `label`. The mean stays: every detector has an offset."""
    centred = label - label.mean(1, keepdim=True)
    unit = centred / centred.norm(dim=1, keepdim=True).clamp(min=1e-6)
    return torch.baddbmm(values.mT, values.mT @ unit, unit.mT, alpha=-1).mT
