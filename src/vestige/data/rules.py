"""What a rule says about headers."""

from collections.abc import Mapping

from vestige.settings.rule import Rule

Header = Mapping[str, str]


def holds(rule: Rule, header: Header) -> bool:
    if rule.field is not None:
        return (header[rule.field] == rule.value) == (rule.is_not is None)
    if rule.if_ and rule.then and rule.else_:
        return holds(rule.then if holds(rule.if_, header) else rule.else_, header)
    return sum(holds(part, header) for part in rule.xor or []) % 2 == 1


def leaf(rule: Rule, header: Header) -> str:
    """The conditions met on the way down the tree, in words."""
    if rule.field is not None:
        return f"{rule.field} {'=' if header[rule.field] == rule.value else '≠'} {rule.value}"
    if rule.if_ and rule.then and rule.else_:
        path = [rule.if_, rule.then if holds(rule.if_, header) else rule.else_]
    else:
        path = rule.xor or []
    return ", ".join(leaf(node, header) for node in path)
