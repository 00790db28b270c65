"""What a rule says about headers."""

import operator
from collections.abc import Mapping
from functools import reduce
from typing import Any

import numpy as np

from vestige.settings.rule import MATCHES, Rule, magnitude
from vestige.settings.trigger import Trigger

Header = Mapping[str, Any]
JOINS = {"and": operator.and_, "or": operator.or_, "xor": operator.xor}
ORDERS = {
    "above": operator.gt,
    "below": operator.lt,
    "at_least": operator.ge,
    "at_most": operator.le,
}


def holds(rule: Rule, header: Header) -> Any:
    """A bool for one header, or an array of them when each field holds an array."""
    if rule.field is not None:
        return _compare(rule, header[rule.field])
    parts = [holds(part, header) for part in rule.children.values()]
    if rule.kind == "not":
        return parts[0] ^ True
    if rule.kind in JOINS:
        return reduce(JOINS[rule.kind], parts)
    condition, then, otherwise = parts
    return condition & then | (condition ^ True) & otherwise


def _compare(condition: Rule, value: Any) -> Any:
    if condition.kind in MATCHES:
        found = reduce(operator.or_, (value == each for each in condition.values))
        return found ^ (condition.kind == "is_not")
    size = magnitude(value) if isinstance(value, str) else np.vectorize(magnitude)(value)
    first, *last = map(magnitude, condition.values)
    return (first <= size) & (size <= last[0]) if last else ORDERS[condition.kind](size, first)


def leaf(rule: Rule, header: Header) -> str:
    """The conditions met on the way down the tree, in words."""
    if rule.kind in ("is", "is_not"):
        (value,) = rule.values
        return f"{rule.field} {'=' if header[str(rule.field)] == value else '≠'} {value}"
    if rule.field is not None:
        return str(rule) if holds(rule, header) else f"not {rule}"
    path = list(rule.children.values())
    if rule.kind == "if":
        del path[2 if holds(path[0], header) else 1]
    return ", ".join(leaf(node, header) for node in path)


def categories(trigger: Trigger, header: Header) -> list[tuple[Any, list[Any]]]:
    """What an additive model reads of a header, each with the values that it can take.

    That is each field that lists its values, and each condition on a number or a date.
    """
    found = [(header[name], f.values) for name, f in trigger.fields.items() if f.values]
    ranged = [c for c in trigger.conditions if not trigger.fields[str(c.field)].values]
    return [*found, *((holds(condition, header), [False, True]) for condition in ranged)]
