"""Edits of the residual stream at one layer, while a prompt is read."""

import torch
from torch import Tensor

from vestige.model.hooks import Tap
from vestige.model.network import Network
from vestige.model.packing import PrefixTree


def random_like(vectors: Tensor, draws: torch.Generator) -> Tensor:
    """Random vectors of the same lengths."""
    noise = torch.nn.functional.normalize(torch.randn(vectors.shape, generator=draws), dim=-1)
    return noise.to(vectors) * vectors.norm(dim=-1, keepdim=True)


def shift(layer: int, vector: Tensor, tree: PrefixTree) -> Tap:
    """Add `vector` at each prompt's last token."""

    def tap(current: int, stream: Tensor) -> Tensor | None:
        if current != layer:
            return None
        return stream.index_put((tree.ends,), stream[tree.ends] + vector.to(stream))

    return tap


def patch(layer: int, donor: Network, draws: torch.Generator | None, tree: PrefixTree) -> Tap:
    """Put in the donor's stream at every prompt token, or with `draws` a random change as large."""
    nodes = torch.arange(len(tree.tokens), device=donor.device)
    theirs = donor.residuals(tree, nodes, [layer])[:, 0]

    def tap(current: int, stream: Tensor) -> Tensor | None:
        if current != layer:
            return None
        return theirs if draws is None else stream + random_like(theirs - stream, draws)

    return tap
