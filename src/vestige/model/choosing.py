"""The next token of each row, without holding all the logits.

Searching a whole vocabulary for an index is slow, while maxima and sums are fast. So each tile of
the vocabulary puts one of its blocks forward. Then a tile is chosen, and a token in its block.
"""

from collections.abc import Sequence
from random import Random

import torch
from torch import Tensor

from vestige.model.hardware import onednn_matmul
from vestige.model.head import BLOCK, Head, exponential

# Fixed, so that a row's draws do not depend on the batch. On a CPU, a tile stays in the cache.
TILE_BLOCKS = {"cpu": 16, "cuda": 256}
FULL_ROWS = 512  # the batch that those sizes suit


@onednn_matmul()
def choose(head: Head, hidden: Tensor, sampling: Sequence[tuple[float, Random]]) -> list[int]:
    """`sampling` has each row's temperature, which is 0 for its likeliest token, and its draws."""
    pick, count = _Picker(sampling, hidden.device), TILE_BLOCKS[hidden.device.type]
    if not pick.samples:  # then any tiling gives the same token, and fewer tiles cost less
        count = min(count * max(1, FULL_ROWS // len(hidden)), -(-len(head.weight) // BLOCK))
    # Rows come last throughout: threads then split the matmul by vocabulary, which is faster.
    logits = head.weight.new_empty(count, BLOCK, len(hidden))
    every, offers = torch.arange(len(hidden), device=hidden.device), []
    for start in range(0, len(head.weight), count * BLOCK):
        head.write_logits(hidden, slice(start, start + count * BLOCK), logits.flatten(0, 1).T)
        weights = pick.weigh(logits)
        block = pick(weights, 0)
        offers.append((pick.weigh(weights), block, logits[block, :, every]))
    weights, blocks, candidates = map(torch.stack, zip(*offers, strict=True))
    tile = pick(weights, 1)
    token = pick(candidates[tile, every].T.float(), 2)
    return ((tile * count + blocks[tile, every]) * BLOCK + token).tolist()


class _Picker:
    """Works on logits of [..., options, rows]."""

    def __init__(self, sampling: Sequence[tuple[float, Random]], device: torch.device):
        drawn = [(t, draws.random(), draws.random(), draws.random()) for t, draws in sampling]
        self.temperature, *self.uniform = torch.tensor(drawn, device=device).T.contiguous()
        self.samples, self.greedy = any(t for t, _ in sampling), self.temperature == 0
        self.cooling = 1 / self.temperature.masked_fill(self.greedy, 1)

    def weigh(self, logits: Tensor) -> Tensor:
        """One logit that stands for all options: their maximum, softened by the temperature."""
        peak = logits.amax(-2).float()
        if not self.samples:
            return peak
        terms = exponential(logits - peak.unsqueeze(-2), self.cooling)
        return peak + self.temperature * terms.sum(-2).log()

    def __call__(self, logits: Tensor, level: int) -> Tensor:
        """An option for each row, by the row's draw for this level."""
        peak, likeliest = logits.max(0)
        if not self.samples:
            return likeliest
        running = exponential(logits - peak, self.cooling).cumsum(0)
        passed = running < (1 - self.uniform[level]).clamp(min=1e-7) * running[-1]
        return likeliest.where(self.greedy, passed.sum(0))
