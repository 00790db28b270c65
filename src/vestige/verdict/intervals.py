"""95% intervals: over prompts for one run, and over seeds for several."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass
from statistics import NormalDist
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

Z = NormalDist().inv_cdf(0.975)


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float

    @classmethod
    def around(cls, value: float, half_width: float) -> Self:
        return cls(float(value), float(value - half_width), float(value + half_width))

    def __sub__(self, other: Self) -> Self:
        """The difference of two independent estimates."""
        half_width = np.hypot(self.high - self.low, other.high - other.low) / 2
        return self.around(self.value - other.value, half_width)

    def columns(self, name: str) -> dict[str, float]:
        return {name: self.value, f"{name}_low": self.low, f"{name}_high": self.high}


def wilson(hits: Any, trials: Any) -> tuple[Any, Any]:
    """The score interval (Wilson, 1927): each p with (p̂ − p)² ≤ z²·p·(1 − p)/n.

    It takes numbers or whole columns, which scipy's takes one at a time.
    """
    centre = (hits + Z**2 / 2) / (trials + Z**2)
    half_width = Z * np.sqrt(hits * (trials - hits) / trials + Z**2 / 4) / (trials + Z**2)
    return np.clip(centre - half_width, 0, hits / trials), np.clip(
        centre + half_width, hits / trials, 1
    )


def rate(outcomes: ArrayLike) -> Estimate:
    values = np.asarray(outcomes)
    return Estimate(float(values.mean()), *map(float, wilson(values.sum(), values.size)))


def mean(samples: ArrayLike) -> Estimate:
    """Student's interval: x̄ ± t·s/√n."""
    from scipy.special import stdtrit  # planning reads the audits, and must start quickly

    values = np.asarray(samples, dtype=float)
    error = values.std(ddof=1) / values.size**0.5
    return Estimate.around(values.mean(), stdtrit(values.size - 1, 0.975) * error)


def paired(ours: ArrayLike, theirs: ArrayLike) -> Estimate:
    """The mean difference of two scores between 0 and 1, on the prompts that both have.

    One imagined disagreement each way widens it (Bonett and Price's adjustment), so that a few
    prompts which all agree do not give an interval of no width.
    """
    a, b = np.asarray(ours, dtype=float), np.asarray(theirs, dtype=float)
    differences = a[: len(b)] - b[: len(a)]
    padded = mean([*differences, -1, 1])
    return Estimate.around(differences.mean(), (padded.high - padded.low) / 2)


def over_seeds(estimates: Sequence[Estimate]) -> Estimate:
    """A t-interval over seeds, and at least as wide as a seed's own over its prompts.

    Seeds share their test topics, and may share the very prompts and the model. So the error
    within a seed need not average out, and their spread need not show it.
    """
    within = Estimate(*np.mean([astuple(each) for each in estimates], axis=0).tolist())
    between = mean([each.value for each in estimates]) if len(estimates) > 1 else within
    return Estimate(within.value, min(within.low, between.low), max(within.high, between.high))
