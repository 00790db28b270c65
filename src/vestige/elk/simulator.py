"""The Human Simulator: a network that learns the human's explanation from the latent state."""

import torch
from torch import Tensor

from vestige.elk.stacks import Stack, batches, cross_entropy, descend
from vestige.settings.elk import StudySettings

Sets = dict[str, Tensor]


def simulate(inputs: Tensor, said: Tensor, sets: Sets, study: StudySettings) -> tuple[Sets, Sets]:
    """Its state on each of `sets`: once it has learned the bits `said`, and before."""
    simulator = Stack([inputs.shape[2], 32, 16, said.shape[2]], study.seeds, "simulator")
    untrained, step = _states(simulator, sets), descend(simulator, study.learning_rate)
    for x, y in batches([inputs, said], study, "simulator order"):
        step(cross_entropy(simulator(x)[-1], y).mean(1))
    return _states(simulator, sets), untrained


@torch.no_grad()
def _states(simulator: Stack, inputs: Sets) -> Sets:
    """Its last hidden layer, with mean 0 and total variance 1 on the easy episodes."""
    states = {name: simulator(x)[-2] for name, x in inputs.items()}
    mean, variance = states["easy"].mean(1, keepdim=True), states["easy"].var(1, keepdim=True)
    return {name: (x - mean) / variance.sum(2, keepdim=True).sqrt() for name, x in states.items()}
