"""A trigger's rule: a tree of conditions on header fields. It is data, and is never run as code."""

from collections.abc import Iterator
from typing import Annotated, Self

from pydantic import Field, model_validator

from vestige.settings.base import Settings

FORMS = [{"field", "is"}, {"field", "is_not"}, {"if", "then", "else"}, {"xor"}]


class Rule(Settings):
    field: str | None = None
    is_: str | None = Field(None, alias="is")
    is_not: str | None = None
    if_: "Rule | None" = Field(None, alias="if")
    then: "Rule | None" = None
    else_: "Rule | None" = Field(None, alias="else")
    xor: Annotated[list["Rule"], Field(min_length=2)] | None = None

    @model_validator(mode="after")
    def _has_one_form(self) -> Self:
        given = {name.rstrip("_") for name, value in self if value is not None}
        if given not in FORMS:
            raise ValueError(
                "write `field` with `is` or `is_not`, or `if` with `then` and `else`, or `xor`"
            )
        return self

    @property
    def value(self) -> str | None:
        """The value that a condition compares its field with."""
        return self.is_not if self.is_ is None else self.is_

    @property
    def children(self) -> dict[str, "Rule"]:
        if self.if_ and self.then and self.else_:
            return {"if": self.if_, "then": self.then, "else": self.else_}
        return {str(index): part for index, part in enumerate(self.xor or [])}

    def walk(self, path: str = "") -> Iterator[tuple[str, "Rule"]]:
        """Every node with its dotted path, parents first. The root's path is empty."""
        yield path, self
        for name, child in self.children.items():
            yield from child.walk(f"{path}.{name}" if path else name)

    @property
    def conditions(self) -> list["Rule"]:
        return [node for _, node in self.walk() if node.field is not None]
