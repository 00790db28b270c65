"""Token sequences packed without padding, with every shared prefix stored once."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from os.path import commonprefix
from typing import Self

import numpy as np
import torch
from torch import Tensor

Ids = list[int]


@dataclass(frozen=True)
class Forest:
    """A prefix tree laid out flat. A node is one token with one history."""

    tokens: Tensor  # [nodes]
    positions: Tensor  # [nodes]
    paths: Tensor  # [rows, longest]: each row's nodes, with the last one repeated to fill the row
    owners: Tensor  # [nodes]: where each node stands in the flattened paths

    @classmethod
    def of(cls, rows: Sequence[Ids], device: torch.device, share: bool = True) -> Self:
        longest = max(map(len, rows))
        paths = np.empty((len(rows), longest), dtype=np.int64)
        tokens: list[int] = []
        owners: list[int] = []
        previous = None
        # In sorted order, a row shares the most with the one just before it.
        for index in sorted(range(len(rows)), key=rows.__getitem__):
            row, shared = rows[index], 0
            if share and previous is not None:
                shared = len(commonprefix([rows[previous], row]))  # noqa: RUF071
                paths[index, :shared] = paths[previous, :shared]
            paths[index, shared : len(row)] = len(tokens) + np.arange(len(row) - shared)
            paths[index, len(row) :] = paths[index, len(row) - 1]
            tokens.extend(row[shared:])
            owners.extend(range(index * longest + shared, index * longest + len(row)))
            previous = index
        places = np.array(owners)
        arrays = np.array(tokens), places % longest, paths, places
        return cls(*(torch.from_numpy(array).to(device) for array in arrays))

    @property
    def ends(self) -> Tensor:
        return self.paths[:, -1]


def within_budget(lengths: Sequence[int], budget: int) -> Iterator[slice]:
    """Cut rows into runs of at most `budget` tokens. A longer row gets a run to itself."""
    start = total = 0
    for index, length in enumerate(lengths):
        if index > start and total + length > budget:
            yield slice(start, index)
            start, total = index, 0
        total += length
    if lengths:
        yield slice(start, len(lengths))


def similar_rows(rows: Sequence[Ids], budget: int) -> Iterator[list[int]]:
    """Batches of row numbers, grouped so that they share long prefixes."""
    order = sorted(range(len(rows)), key=rows.__getitem__)
    for run in within_budget([len(rows[index]) for index in order], budget):
        yield order[run]
