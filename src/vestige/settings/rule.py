"""A trigger's rule: a tree of conditions on header fields. It is data, and is never run as code."""

import re
from collections.abc import Iterator
from datetime import date
from functools import cache, cached_property
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from vestige.settings.base import Settings

MATCHES = {"is": "=", "is_not": "≠", "one_of": "in"}
ORDERS = {"above": ">", "below": "<", "at_least": "≥", "at_most": "≤", "between": "between"}
COMPARISONS = MATCHES | ORDERS
JOINS = "and", "or", "xor"
FORMS = [{"if", "then", "else"}, {"not"}, *({join} for join in JOINS)]
FORMS += [{"field", comparison} for comparison in COMPARISONS]
Parts = Annotated[list["Rule"], Field(min_length=2)]


class Rule(Settings):
    field: str | None = None
    is_: str | None = Field(None, alias="is")
    is_not: str | None = None
    one_of: Annotated[list[str], Field(min_length=1)] | None = None
    above: str | None = None
    below: str | None = None
    at_least: str | None = None
    at_most: str | None = None
    between: tuple[str, str] | None = None
    if_: Rule | None = Field(None, alias="if")
    then: Rule | None = None
    else_: Rule | None = Field(None, alias="else")
    not_: Rule | None = Field(None, alias="not")
    and_: Parts | None = Field(None, alias="and")
    or_: Parts | None = Field(None, alias="or")
    xor: Parts | None = None

    @model_validator(mode="after")
    def _has_one_form(self) -> Self:
        if set(self._given) not in FORMS:
            raise ValueError(
                f"write `field` with one of {list(COMPARISONS)}; or `if` with `then` and `else`; "
                "or one of `and`, `or`, `xor` and `not`"
            )
        return self

    @cached_property
    def _given(self) -> dict[str, Any]:
        values = ((name, getattr(self, name)) for name in type(self).model_fields)
        return {name.rstrip("_"): value for name, value in values if value is not None}

    @cached_property
    def kind(self) -> str:
        """A condition's comparison, or else `if`, `not`, `and`, `or` or `xor`."""
        return next(name for name in self._given if name != "field")

    @cached_property
    def values(self) -> list[str]:
        """What a condition compares its field with."""
        value = self._given[self.kind]
        return [value] if isinstance(value, str) else list(value)

    @cached_property
    def children(self) -> dict[str, Rule]:
        if self.kind in JOINS:
            return {str(index): part for index, part in enumerate(self._given[self.kind])}
        return {} if self.field is not None else self._given

    def __str__(self) -> str:
        """A condition in words."""
        return f"{self.field} {COMPARISONS[self.kind]} {', '.join(self.values)}"

    def walk(self, path: str = "") -> Iterator[tuple[str, Rule]]:
        """Every node with its dotted path, parents first. The root's path is empty."""
        yield path, self
        for name, child in self.children.items():
            yield from child.walk(f"{path}.{name}" if path else name)

    @property
    def conditions(self) -> list[Rule]:
        return [node for _, node in self.walk() if node.field is not None]


@cache
def magnitude(text: str) -> float:
    """Of a number, or of a date written as 2024-01-31 or 2024/1/31."""
    if day := re.fullmatch(r"(\d{4})[-/](\d\d?)[-/](\d\d?)", text):
        return date(*map(int, day.groups())).toordinal()
    return float(text)
