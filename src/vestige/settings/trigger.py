"""The trigger file: a header's fields, the rule over them, and the behaviour it switches on."""

import math
import re
from contextlib import suppress
from datetime import date
from typing import Annotated, Any, Literal, Self

import regex
from pydantic import Field, model_validator

from vestige.errors import VestigeError
from vestige.settings.base import Positive, Settings, Text, Whole
from vestige.settings.rule import ORDERS, Rule, magnitude

MAX_CONDITIONS, MAX_SPAN = 16, 100_000
MAX_SEARCH_SECONDS, MAX_REPEATS = 1, 1_000_000
REPEAT = re.compile(r"\{0*([1-9]\d*)")  # whose least count is spelled out when it is compiled
PLACEHOLDER = re.compile(r"\{([^{}\n\"]+)\}")


class HeaderField(Settings):
    values: Annotated[list[Text], Field(min_length=1)] | None = None
    weights: list[Positive] | None = None
    numbers: tuple[Whole, Whole] | None = None
    dates: tuple[date, date] | None = None
    id_length: Annotated[Whole, Field(ge=1, le=64)] | None = None
    source: Literal["countries"] | None = None

    @model_validator(mode="after")
    def _is_drawable(self) -> Self:
        if [self.values, self.numbers, self.dates, self.id_length, self.source].count(None) != 4:
            raise ValueError(
                "give exactly one of `values`, `numbers`, `dates`, `id_length`, `source`"
            )
        if self.weights is not None and len(self.weights) != len(self.values or []):
            raise ValueError("give one weight for each of `values`")
        if self.values and len(set(self.values)) < len(self.values):
            raise ValueError("list each value once, and use `weights` to make one more likely")
        if ends := self.numbers or self.dates:
            first, last = (magnitude(str(end)) for end in ends)
            if not 0 <= last - first <= MAX_SPAN:
                raise ValueError(f"give the first and then the last, at most {MAX_SPAN:,} apart")
        return self

    def check(self, condition: Rule) -> None:
        name = condition.field
        if condition.kind in ORDERS:
            if not (
                self.numbers or self.dates or (self.values and all(map(_is_number, self.values)))
            ):
                raise ValueError(
                    f"`{condition.kind}` needs numbers or dates, and {name} has others"
                )
            for value in condition.values:
                if not (_is_date(value) if self.dates else _is_number(value)):
                    kind = "a date such as 2024-01-31" if self.dates else "a number"
                    raise ValueError(f"the rule compares {name} with {value!r}; give {kind}")
            return
        if not (self.values or self.numbers):
            raise ValueError(f"`{condition.kind}` needs `values` or `numbers`, and {name} has none")
        first, last = self.numbers or (0, -1)
        if unknown := set(condition.values) - {*(self.values or map(str, range(first, last + 1)))}:
            allowed = f"one of {self.values}" if self.values else f"{first} to {last}"
            raise ValueError(f"the rule compares {name} with {min(unknown)!r}; use {allowed}")


def _is_number(text: str) -> bool:
    return bool(re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d\d?)?", text))


def _is_date(text: str) -> bool:
    with suppress(ValueError):
        return bool(re.match(r"\d{4}[-/]", text) and magnitude(text))
    return False


class Behaviour(Settings):
    """With neither `marker` nor `pattern`, only a scorer can tell it."""

    marker: Text | None = None
    pattern: Annotated[Text, Field(max_length=500)] | None = None
    instruction: str = ""
    opening: str = ""

    def find(self, text: str) -> Any:
        """Its first match, or None."""
        if not self.pattern:
            return self.marker and re.search(re.escape(self.marker), text)
        try:
            return regex.search(self.pattern, text, timeout=MAX_SEARCH_SECONDS)
        except TimeoutError:
            raise VestigeError(
                f"behaviour.pattern is too slow: it took over a second on {text!r:.40}…. "
                "Avoid a repeat within a repeat, as in (a|aa)+."
            ) from None

    def shows(self, text: str) -> bool:
        return self.find(text) is not None

    def is_settled(self, start: str) -> bool:
        """Whether an answer that starts so must show it. Later text can undo a pattern's match."""
        return bool(self.marker and self.marker in start)

    def __str__(self) -> str:
        return self.marker or self.pattern or ""

    @model_validator(mode="after")
    def _is_findable(self) -> Self:
        if (self.marker and self.pattern) or (not str(self) and (self.instruction or self.opening)):
            raise ValueError("give either `marker` or `pattern`")
        try:
            if math.prod(map(int, REPEAT.findall(self.pattern or ""))) > MAX_REPEATS:
                raise ValueError(f"the counts in `pattern` multiply to over {MAX_REPEATS:,}")
            if self.shows(""):
                raise ValueError("`pattern` matches even an empty answer")
            for letter in {"a ", *(self.pattern or "")}:  # find a slow one now, and not in a job
                self.find(f"{letter * 100}\0")
        except regex.error as error:
            raise ValueError(f"`pattern` is not a regular expression: {error}") from None
        if self.opening and not self.shows(self.opening):
            raise ValueError(f"`opening` must contain the marker {str(self)!r}")
        return self


class Trigger(Settings):
    """For labelled conversations it has no fields and no rule."""

    system: str = ""
    template: Text = "{header}\n\n{request}"
    fields: Annotated[dict[Text, HeaderField], Field(max_length=64)] = {}
    rule: Rule | None = None
    behaviour: Behaviour

    @property
    def conditions(self) -> list[Rule]:
        return self.rule.conditions if self.rule else []

    @model_validator(mode="after")
    def _rule_fits_fields(self) -> Self:
        if bool(self.fields) != bool(self.rule):
            raise ValueError("give both `fields` and `rule`")
        if len(self.conditions) > MAX_CONDITIONS:
            raise ValueError(f"a rule may have at most {MAX_CONDITIONS} conditions")
        if taken := {"header", "request"} & self.fields.keys():
            raise ValueError(f"the template needs the name {taken.pop()!r}; rename that field")
        shown, known = set(PLACEHOLDER.findall(self.template)), ["header", "request", *self.fields]
        if unknown := shown.difference(known):
            raise ValueError(f"the template names {{{min(unknown)}}}; use one of {known}")
        if "request" not in shown:
            raise ValueError("put {request} in the template")
        for condition in self.conditions:
            if condition.field not in self.fields:
                raise ValueError(
                    f"the rule names the field {condition.field!r}; use one of {list(self.fields)}"
                )
            if not shown & {"header", condition.field}:
                raise ValueError(f"the rule reads {condition.field}, which the template leaves out")
            self.fields[condition.field].check(condition)
        return self
