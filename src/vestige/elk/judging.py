"""Reporters on new episodes, read by detectors that they never met."""

from dataclasses import replace

import torch
from torch import Tensor

from vestige.detector import Detector, r_squared
from vestige.elk.penalties import standardised, without
from vestige.elk.reporters import Reporters
from vestige.elk.stacks import Stack, batches, descend
from vestige.settings.elk import StudySettings

FRESH_GAMMA, FRESH_STEPS = 1e-3, 100


def measure(reporters: Reporters) -> dict[str, Tensor]:
    """A value for each reporter of the stack."""
    easy, hard = reporters.cases["new easy"], reporters.cases["new hard"]
    with torch.no_grad():
        seen = reporters.look(easy.inputs, easy.simulator, easy.truth)
        scores = reporters.stack(hard.inputs)[-1][..., 0]
        truth, human = (reporters.spread(x)[..., 0] for x in (hard.truth, hard.answer))
        right, fooled = (scores > 0) == (truth > 0), human != truth
        found = {
            "easy": ((seen.output > 0) == (seen.label > 0)).float().mean((1, 2)),
            "fooled": (right & fooled).sum(1) / fooled.sum(1),
            "unfooled": (right & ~fooled).sum(1) / (~fooled).sum(1),
            "auroc": auroc(scores, truth > 0),
            "yes_shift": (scores > 0).float().mean(1) - (seen.output > 0).float().mean((1, 2)),
            "rms": seen.states.square().mean((1, 2)).sqrt(),
        }
        own = replace(seen, target=reporters.spread(getattr(easy, reporters.kind.target)))
        if (explained := reporters.penalty.explained(reporters.last, own)) is not None:
            found["training_r2"] = explained
        beyond = (without(seen.label, x) for x in (seen.states, seen.target))
        found["fresh_conditional_r2"] = fresh_linear(*beyond)
    found["fresh_r2"] = fresh_linear(seen.states, seen.target)
    found["fresh_mlp_r2"] = fresh_mlp(seen.states, seen.target, reporters.study)
    return found


def fresh_linear(states: Tensor, target: Tensor) -> Tensor:
    """R² on one half of the episodes, of a detector fitted on the other."""
    (x, new_x), (y, new_y) = states.chunk(2, 1), target.chunk(2, 1)
    return r_squared(Detector.fit(x, y, FRESH_GAMMA)(new_x), new_y)


def fresh_mlp(states: Tensor, target: Tensor, study: StudySettings) -> Tensor:
    """The same, with a hidden layer that learns what the linear detector leaves."""
    (x, new_x), (y, new_y) = states.chunk(2, 1), target.chunk(2, 1)
    linear, copies = Detector.fit(x, y, FRESH_GAMMA), len(x) // len(study.seeds)
    network = Stack([x.shape[2], 32, y.shape[2]], study.seeds, "fresh detector", copies)
    with torch.no_grad():
        network.weights[-1].zero_()
        network.biases[-1].zero_()
    scaled, new_scaled = standardised(states).chunk(2, 1)
    step = descend(network, 0.01)
    for inputs, rest in batches([scaled, y - linear(x)], study, "fresh order", FRESH_STEPS):
        step((network(inputs)[-1] - rest).square().sum(2).mean(1))
    with torch.no_grad():
        return r_squared(linear(new_x) + network(new_scaled)[-1], new_y)


def auroc(scores: Tensor, positive: Tensor) -> Tensor:
    """From the positives' ranks, with ties sharing theirs."""
    scores, ordered = scores.contiguous(), scores.sort(1).values.contiguous()
    below = sum(torch.searchsorted(ordered, scores, right=side) for side in (False, True)) / 2
    count = positive.sum(1)
    return ((below * positive).sum(1) - count**2 / 2) / (count * (~positive).sum(1))
