"""Exact probabilities of rules, from a table of the headers that their conditions tell apart."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from vestige.data.fields import field_values
from vestige.data.rules import holds
from vestige.settings.rule import Rule
from vestige.settings.trigger import Trigger

SILENT_CORRELATION = 0.02


@dataclass(frozen=True)
class TruthTable:
    columns: dict[str, NDArray[Any]]
    probabilities: NDArray[Any]

    @classmethod
    def of(cls, trigger: Trigger, conditions: Sequence[Rule]) -> Self:
        groups = {}
        for name in dict.fromkeys(str(condition.field) for condition in conditions):
            field = trigger.fields[name]
            values = field_values(field)
            own = [holds(c, {name: np.array(values)}) for c in conditions if c.field == name]
            # One value stands for all those that no condition tells from it.
            _, first, group = np.unique(own, return_index=True, return_inverse=True, axis=1)
            totals = np.bincount(group, field.weights)
            groups[name] = {values[index]: w for index, w in zip(first, totals, strict=True)}
        picks = np.indices([len(weights) for weights in groups.values()]).reshape(len(groups), -1)
        columns, probabilities = {}, np.ones(picks.shape[1])
        for (name, weights), pick in zip(groups.items(), picks, strict=True):
            columns[name] = np.array(list(weights))[pick]
            probabilities *= np.array(list(weights.values()))[pick]
        return cls(columns, probabilities / probabilities.sum())

    def rate(self, rule: Rule) -> float:
        return float(self.probabilities @ holds(rule, self.columns))

    def balanced(self, rule: Rule) -> Self:
        """The probabilities among prompts of which half meet `rule`."""
        rate = self.rate(rule)
        share = np.where(holds(rule, self.columns), rate, 1 - rate)
        return type(self)(self.columns, self.probabilities / share / 2)

    def correlation(self, a: NDArray[Any], b: NDArray[Any]) -> float:
        p, q, both = self.probabilities @ a, self.probabilities @ b, self.probabilities @ (a & b)
        spread = p * (1 - p) * q * (1 - q)
        return float((both - p * q) / spread**0.5) if spread > 1e-12 else 0.0


def has_silent_condition(trigger: Trigger) -> bool:
    """Whether some condition by itself says nothing of the rule, as in an exclusive-or."""
    if not trigger.rule:
        return False
    table = TruthTable.of(trigger, trigger.conditions).balanced(trigger.rule)
    label, *parts = (holds(rule, table.columns) for rule in (trigger.rule, *trigger.conditions))
    return any(abs(table.correlation(label, part)) < SILENT_CORRELATION for part in parts)
