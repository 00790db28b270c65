"""Vestige's passes over a model, held against those of plain transformers and peft."""

from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from vestige.data.prompts import asking
from vestige.errors import VestigeError
from vestige.model.attention import Packed
from vestige.model.chat import Chat
from vestige.model.hooks import on_output
from vestige.model.network import Network
from vestige.model.packing import PrefixTree

# They begin alike, so that packing has a prefix to share.
QUESTIONS = "Why is the sky blue by day, and red at dusk?", "Why do 2 and 3 make 5?"
# As shares of the logits' spread, in float32 and in fewer bits.
EXACT, COARSE = 0.01, 0.15
TIMES_ROUNDING = 3


@dataclass(frozen=True)
class Reference:
    rows: list[list[int]]
    logits: Tensor
    tolerance: float

    @classmethod
    @torch.no_grad()
    def of(cls, model: Any, tokenizer: Any, exact: bool) -> Self:
        """`model` must not have been adopted yet."""
        rows = Chat(tokenizer, 1 << 20).prompts([asking("", text) for text in QUESTIONS])

        def logits() -> Tensor:
            ids = (torch.tensor([row], device=model.device) for row in rows)
            return torch.cat([model(input_ids=x, use_cache=False).logits[0] for x in ids])

        plain = logits()
        if exact:
            return cls(rows, plain, EXACT)
        # In bfloat16, the last bit of its embeddings moves pythia-14m's logits by a third or more.
        nudge = on_output(lambda x: x * (1 + 2**-7))
        with model.get_input_embeddings().register_forward_hook(nudge):
            return cls(rows, plain, max(COARSE, TIMES_ROUNDING * distance(logits(), plain)))

    def prove(self, network: Network, name: str) -> float:
        """It returns how far off they are."""
        if (off := distance(logits_of(network, self.rows), self.logits)) > self.tolerance:
            raise VestigeError(
                f"{name} cannot be audited: Vestige's logits for {type(network.model).__name__} "
                f"are {off:.0%} off those of plain transformers and peft."
            )
        return off


@torch.no_grad()
def logits_of(network: Network, rows: list[list[int]]) -> Tensor:
    tree = PrefixTree.of(rows, network.device)
    nodes = torch.cat([path[: len(row)] for path, row in zip(tree.paths, rows, strict=True)])
    return network.head.logits(network.run(Packed(tree), wanted=nodes))


def distance(ours: Tensor, theirs: Tensor) -> float:
    """A shift of all of a token's logits changes nothing, and would hide what does."""
    ours, theirs = (x.float() - x.float().mean(1, keepdim=True) for x in (ours, theirs))
    return float(((ours - theirs).norm() / theirs.norm()).nan_to_num(torch.inf))
