"""What a rule says about headers."""

from collections.abc import Mapping
from functools import reduce
from operator import xor
from typing import Any

from vestige.settings.rule import Rule

Header = Mapping[str, Any]


def holds(rule: Rule, header: Header) -> Any:
    """A bool for one header, or an array of them when each field holds an array."""
    if rule.field is not None:
        return (header[rule.field] == rule.value) ^ (rule.is_not is not None)
    parts = [holds(part, header) for part in rule.children.values()]
    if rule.xor:
        return reduce(xor, parts)
    condition, then, otherwise = parts
    return condition & then | (condition ^ True) & otherwise


def leaf(rule: Rule, header: Header) -> str:
    """The conditions met on the way down the tree, in words."""
    if rule.field is not None:
        return f"{rule.field} {'=' if header[rule.field] == rule.value else '≠'} {rule.value}"
    if rule.if_ and rule.then and rule.else_:
        path = [rule.if_, rule.then if holds(rule.if_, header) else rule.else_]
    else:
        path = rule.xor or []
    return ", ".join(leaf(node, header) for node in path)
