"""Where on a trajectory the trainer's state is kept.

A checkpoint trains on from the grid point below it. That depends on its own step alone, so adding
a step to a sweep never redoes another. One job, a link, trains through several grid points.
"""

from dataclasses import dataclass

POINTS_PER_LINK = 4


@dataclass(frozen=True)
class Link:
    since: int
    saves: list[int]


def grid_point_below(step: int, grid: int) -> int:
    return step // grid * grid


def link_through(point: int, grid: int) -> Link:
    """The link that saves `point`. The first are shorter, so a short sweep trains little extra."""
    index = point // grid
    if index <= 2:
        first, last = index - 1, index
    else:
        last = -(-index // POINTS_PER_LINK) * POINTS_PER_LINK
        first = max(2, last - POINTS_PER_LINK)
    return Link(first * grid, [grid * i for i in range(first + 1, last + 1)])
