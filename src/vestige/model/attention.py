"""Attention over a prefix tree, plugged into transformers' attention interface.

Every other part of a decoder treats tokens one at a time, so it runs on the packed nodes as they
are. Only attention has to know which node follows which.
"""

import functools
from dataclasses import dataclass, field
from typing import Any, Protocol

import torch
from torch import Tensor, nn
from transformers import AttentionInterface

from vestige.model.flash import can_flash, flash_attention
from vestige.model.kernel import Kernel
from vestige.model.packing import PrefixTree

IMPLEMENTATION = "vestige"


class Unpackable(Exception):
    """The model has attention sinks, or does not pass the layout on."""


class Layout(Protocol):
    """How the tokens of one forward pass see each other."""

    tokens: Tensor
    positions: Tensor

    def attend(self, layer: nn.Module, kernel: Kernel, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        """From tensors of [heads, tokens, width] to the output, [tokens, heads, width]."""


@dataclass
class KeyValues:
    """Keys and values of the rows being generated, by layer: [rows, heads, capacity, width]."""

    rows: int
    capacity: int
    layers: dict[nn.Module, list[Tensor]] = field(default_factory=dict)

    def store(self, layer: nn.Module, rows: Tensor | slice, *parts: Tensor) -> None:
        if layer not in self.layers:
            self.layers[layer] = [
                part.new_zeros(self.rows, part.shape[1], self.capacity, part.shape[3])
                for part in parts
            ]
        for stored, part in zip(self.layers[layer], parts, strict=True):
            stored[rows, :, : part.shape[2]] = part

    def move(self, sources: Tensor, targets: Tensor) -> None:
        for parts in self.layers.values():
            for stored in parts:
                stored[targets] = stored[sources]


class Packed:
    """Whole sequences. A cache keeps their keys and values, in its rows from `first_row` on."""

    def __init__(self, tree: PrefixTree, cache: KeyValues | None = None, first_row: int = 0):
        self.tree, self.cache, self.first_row = tree, cache, first_row
        self.tokens, self.positions = tree.tokens, tree.positions
        self.first_query = 0  # outputs at earlier positions are not needed, and come out wrong
        self._groups = functools.cache(tree.query_groups)
        self._spans = functools.cache(tree.spans)

    def attend(self, layer: nn.Module, kernel: Kernel, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        q, k, v = (x.transpose(0, 1).contiguous() for x in (q, k, v))
        if can_flash(kernel, k, v):
            if self.cache is not None:
                paths = self.tree.paths
                every = slice(self.first_row, self.first_row + len(paths))
                self.cache.store(layer, every, *(x[paths].transpose(1, 2) for x in (k, v)))
            return flash_attention(kernel, self._spans(), q, k, v)
        (groups, owners), outputs = self._groups(self.first_query), []
        for rows, paths, first in groups:
            keys, values = _by_row(k, paths), _by_row(v, paths)
            if self.cache is not None:
                self.cache.store(layer, self.first_row + rows, keys, values)
            at = torch.arange(first, paths.shape[1], device=paths.device)[None] if first else None
            output = kernel(_by_row(q, paths[:, first:]), keys, values, at)
            outputs.append(output.transpose(1, 2).flatten(0, 1))
        return (torch.cat(outputs) if len(outputs) > 1 else outputs[0]).index_select(0, owners)


def _by_row(nodes: Tensor, paths: Tensor) -> Tensor:
    """From [nodes, heads, width] to [rows, heads, tokens, width], in one gather."""
    heads = nodes.shape[1]
    places = paths[:, None] * heads + torch.arange(heads, device=paths.device)[:, None]
    return nodes.flatten(0, 1).index_select(0, places.flatten()).unflatten(0, places.shape)


class NextTokens:
    """One new token for each of the cache's first rows."""

    def __init__(self, tokens: Tensor, positions: Tensor, cache: KeyValues):
        self.tokens, self.positions, self.cache = tokens, positions, cache
        self._rows = torch.arange(len(tokens), device=tokens.device)
        self._length = int(positions.max()) + 1

    def attend(self, layer: nn.Module, kernel: Kernel, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        q, k, v = (x.transpose(0, 1) for x in (q, k, v))
        keys, values = (part[: len(q), :, : self._length] for part in self.cache.layers[layer])
        keys[self._rows, :, self.positions] = k
        values[self._rows, :, self.positions] = v
        # Heads that share keys pose as several queries at one position, for the fused kernel too.
        grouped = q.unflatten(1, (k.shape[1], -1))
        return kernel(grouped, keys, values, self.positions[:, None]).flatten(1, 2)


def _attention(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    **options: Any,
) -> tuple[Tensor, None]:
    if "layout" not in options or options.get("s_aux") is not None:
        raise Unpackable
    kernel = Kernel(options.get("scaling"), options.get("sliding_window"), options.get("softcap"))
    q, k, v = (x.squeeze(0).to(value.dtype) for x in (query, key, value))
    return options["layout"].attend(module, kernel, q, k, v)[None], None


AttentionInterface.register(IMPLEMENTATION, _attention)
