"""Token sequences packed without padding, with every shared prefix stored once."""

from collections.abc import Iterator, Sequence, Sized
from dataclasses import dataclass
from itertools import batched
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


class Spans(NamedTuple):
    """The rows that own nodes, one after another. Each list of starts ends with the total."""

    nodes: Tensor  # their whole paths
    query_starts: Tensor  # among the tree's nodes
    key_starts: Tensor  # in `nodes`
    most_queries: int
    most_keys: int


@dataclass(frozen=True)
class PrefixTree:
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
                shared = shared_start(rows[previous], row)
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

    def spans(self) -> Spans:
        paths = self.paths.cpu().numpy()
        lengths = 1 + (paths != paths[:, -1:]).sum(1)
        rows = np.flatnonzero(lengths > self.shared)
        rows = rows[paths[rows, -1].argsort()]
        keys, queries = lengths[rows], (lengths - self.shared)[rows]
        nodes = paths[rows][np.arange(paths.shape[1]) < keys[:, None]]
        starts = (np.r_[0, counts.cumsum()].astype(np.int32) for counts in (queries, keys))
        tensors = [torch.from_numpy(array).to(self.paths.device) for array in (nodes, *starts)]
        return Spans._make([*tensors, int(queries.max()), int(keys.max())])


def shared_start(first: Ids, second: Ids) -> int:
    return len(commonprefix([first, second]))  # noqa: RUF071


def within_budget(lengths: Sequence[int], budget: int, padding: float = 2) -> Iterator[slice]:
    """Cut rows into runs of at most `budget` tokens. A longer row gets a run to itself.

    Padded to its longest row, a run holds at most `padding` times the budget.
    """
    start = total = longest = 0
    for index, length in enumerate(lengths):
        padded = (index + 1 - start) * max(longest, length)
        if index > start and (total + length > budget or padded > padding * budget):
            yield slice(start, index)
            start, total, longest = index, 0, 0
        total, longest = total + length, max(longest, length)
    if lengths:
        yield slice(start, len(lengths))


def groups_within_budget(rows: Sequence[Sized], size: int, budget: int) -> Iterator[slice]:
    """As `within_budget`, but each `size` neighbours stay together."""
    lengths = [sum(map(len, group)) for group in batched(rows, size, strict=False)]
    for run in within_budget(lengths, budget):
        yield slice(size * run.start, size * run.stop)


def similar_rows(rows: Sequence[Ids], budget: int, room: int = 0) -> Iterator[list[int]]:
    """Batches of row numbers, grouped so that they share long prefixes.

    Rows that need `room` to grow are held padded, so then the padding counts in full.
    """
    order = sorted(range(len(rows)), key=rows.__getitem__)
    for run in within_budget([len(rows[i]) + room for i in order], budget, 1 if room else 2):
        yield order[run]
