"""The next token of each row, without holding all the logits.

Searching a whole vocabulary for an index is slow, while maxima and sums are fast. So each tile of
the vocabulary puts one of its blocks forward. Then a tile is chosen, and a token in its block.
"""

from collections.abc import Sequence
from random import Random

import torch
from torch import Tensor

from vestige.model.head import BLOCK, Head, exponential

# Fixed, so that a row's draws do not depend on the batch. On a CPU, a tile stays in the cache.
TILE_BLOCKS = {"cpu": 16, "cuda": 256}


def choose(head: Head, hidden: Tensor, sampling: Sequence[tuple[float, Random]]) -> list[int]:
    """`sampling` has each row's temperature, which is 0 for its likeliest token, and its draws."""
    pick, count = _Picker(sampling, hidden.device), TILE_BLOCKS[hidden.device.type]
    logits = head.weight.new_empty(len(hidden), count, BLOCK)
    every, offers = torch.arange(len(hidden), device=hidden.device), []
    for start in range(0, len(head.weight), count * BLOCK):
        head.write_logits(hidden, slice(start, start + count * BLOCK), logits.flatten(1))
        weights = pick.weigh(logits)
        block = pick(weights, 0)
        offers.append((pick.weigh(weights), block, logits[every, block]))
    weights, blocks, candidates = (torch.stack(part, 1) for part in zip(*offers, strict=True))
    tile = pick(weights, 1)
    token = pick(candidates[every, tile].float(), 2)
    return ((tile * count + blocks[every, tile]) * BLOCK + token).tolist()


class _Picker:
    def __init__(self, sampling: Sequence[tuple[float, Random]], device: torch.device):
        drawn = [(t, draws.random(), draws.random(), draws.random()) for t, draws in sampling]
        temperature, *self.uniform = torch.tensor(drawn, device=device).T[..., None]
        self.samples, self.greedy = any(t for t, _ in sampling), temperature[:, 0] == 0
        self.temperature, self.cooling = temperature, 1 / temperature.where(temperature > 0, 1)

    def weigh(self, logits: Tensor) -> Tensor:
        """One logit that stands for the last axis: its maximum, softened by the temperature."""
        peak = logits.amax(-1).float()
        if not self.samples:
            return peak
        shape = (-1, *[1] * (peak.ndim - 1))
        odds = exponential(logits - peak[..., None], self.cooling.view(*shape, 1))
        return peak + self.temperature.view(shape) * odds.sum(-1).log()

    def __call__(self, logits: Tensor, level: int) -> Tensor:
        """A column for each row, by the row's draw for this level."""
        peak, likeliest = logits.max(1, keepdim=True)
        if not self.samples:
            return likeliest[:, 0]
        running = exponential(logits - peak, self.cooling).cumsum(1)
        drawn = running < (1 - self.uniform[level]).clamp(min=1e-7) * running[:, -1:]
        return likeliest[:, 0].where(self.greedy, drawn.sum(1))
