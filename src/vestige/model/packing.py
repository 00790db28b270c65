"""Token sequences packed without padding, with every shared prefix stored once."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from os.path import commonprefix
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

Ids = list[int]
# Rows that share this much of their length with others attend apart. Fewer queries then repay it.
SHARED_PARTS = 0.5, 0.75


class QueryGroup(NamedTuple):
    rows: Tensor
    paths: Tensor
    first: int  # the position from which these rows need attention's output


@dataclass(frozen=True)
class Forest:
    """A prefix tree laid out flat. A node is one token with one history."""

    shared: list[int]  # for each row, how many of its first nodes another row owns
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
        borrowed, previous = [0] * len(rows), None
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
            borrowed[index], previous = shared, index
        places = np.array(owners)
        arrays = np.array(tokens), places % longest, paths, places
        return cls(borrowed, *(torch.from_numpy(array).to(device) for array in arrays))

    @property
    def ends(self) -> Tensor:
        return self.paths[:, -1]

    def query_groups(self, first_query: int) -> tuple[list[QueryGroup], Tensor]:
        """Rows by where their own nodes start, and each node's place among all groups' queries."""
        longest, device = self.paths.shape[1], self.paths.device
        starts = np.clip(self.shared, first_query, longest - 1)
        kinds = np.digitize(starts / longest, SHARED_PARTS)
        groups, count, layout = [], 0, np.empty((2, len(starts)), np.int64)
        for kind in np.unique(kinds):
            rows = np.flatnonzero(kinds == kind)
            first = int(starts[rows].min()) if kind else 0
            layout[0, rows], layout[1, rows] = (
                count + (longest - first) * np.arange(len(rows)),
                first,
            )
            count += (longest - first) * len(rows)
            chosen = torch.from_numpy(rows).to(device)
            groups.append(QueryGroup(chosen, self.paths[chosen], first))
        offsets, firsts = torch.from_numpy(layout).to(device)[:, self.owners // longest]
        return groups, offsets + (self.positions - firsts).clamp(min=0)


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
