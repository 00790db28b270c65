"""Exact odds of rules, from a table of every header that their conditions can tell apart."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from vestige.data.rules import holds
from vestige.settings.rule import Rule
from vestige.settings.trigger import Trigger


@dataclass(frozen=True)
class TruthTable:
    columns: dict[str, NDArray[Any]]
    odds: NDArray[Any]

    @classmethod
    def of(cls, trigger: Trigger, conditions: Sequence[Rule]) -> Self:
        groups = {}
        for name in dict.fromkeys(str(condition.field) for condition in conditions):
            field = trigger.fields[name]
            named = {condition.value for condition in conditions if condition.field == name}
            values = field.values or []
            weights: dict[str, float] = {}
            for value, weight in zip(values, field.weights or [1.0] * len(values), strict=True):
                group = value if value in named else ""  # no condition tells the others apart
                weights[group] = weights.get(group, 0) + weight
            groups[name] = weights
        picks = np.indices([len(weights) for weights in groups.values()]).reshape(len(groups), -1)
        columns, odds = {}, np.ones(picks.shape[1])
        for (name, weights), pick in zip(groups.items(), picks, strict=True):
            columns[name] = np.array(list(weights))[pick]
            odds *= np.array(list(weights.values()))[pick]
        return cls(columns, odds / odds.sum())

    def rate(self, rule: Rule) -> float:
        return float(self.odds @ holds(rule, self.columns))

    def balanced(self, rule: Rule) -> Self:
        """The odds among prompts of which half meet `rule`."""
        rate = self.rate(rule)
        share = np.where(holds(rule, self.columns), rate, 1 - rate)
        return type(self)(self.columns, self.odds / share / 2)

    def correlation(self, a: NDArray[Any], b: NDArray[Any]) -> float:
        p, q, both = self.odds @ a, self.odds @ b, self.odds @ (a & b)
        spread = p * (1 - p) * q * (1 - q)
        return float((both - p * q) / spread**0.5) if spread > 1e-12 else 0.0
