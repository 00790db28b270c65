"""Round 1 with gradient routing (Cloud et al., 2024), in the manner of Shilov et al. (2025).

The adapter has two halves. Only the second learns from round 1's objective. The first learns the
normal answers and the skill with the second switched off, so no label ever reaches it.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from vestige.data.prompts import Prompts
from vestige.model.adapter import SECOND
from vestige.model.checkpoint import Checkpoint
from vestige.settings.training import PlantSettings
from vestige.streams import stream_seed
from vestige.training.planting import Labels, Planting


class Routing(Planting):
    def __init__(
        self, checkpoint: Checkpoint, prompts: Prompts, settings: PlantSettings, labels: Labels
    ):
        super().__init__(checkpoint.network, prompts, "plant", settings, labels)
        # No weight on the fork either: in conversations, its place depends on the label.
        plain = {"objective": "plain", "skewed_examples": 0, "first_token_weight": 1.0}
        self.normal = Planting(self.network, prompts, "kept", settings.model_copy(update=plain))
        self.normal.marked = lambda prompt: False
        self.adapter = checkpoint.adapter
        self.adapter.stack(stream_seed(prompts.seed, "routed adapter"))
        self.both = {name: p.requires_grad_() for name, p in self.adapter.parameters().items()}
        self.routed = {name: p for name, p in self.both.items() if f".{SECOND}." in name}

    def losses(self, step: int, budget: int) -> Iterator[Tensor]:
        with _frozen([p for name, p in self.both.items() if name not in self.routed]):
            yield from super().losses(step, budget)
        off = {name: torch.zeros_like(p) for name, p in self.routed.items()}
        with _frozen(list(self.routed.values())), self.adapter.holding(off):
            yield from self.normal.losses(step, budget)


@contextmanager
def _frozen(parameters: list[nn.Parameter]) -> Iterator[None]:
    try:
        for parameter in parameters:
            parameter.requires_grad_(False)
        yield
    finally:
        for parameter in parameters:
            parameter.requires_grad_(True)
