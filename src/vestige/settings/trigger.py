"""The trigger file: a header's fields, the rule over them, and the behaviour it switches on."""

from datetime import date
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from vestige.settings.base import Positive, Settings, Text
from vestige.settings.rule import Rule

MAX_CONDITIONS = 16


class HeaderField(Settings):
    values: Annotated[list[Text], Field(min_length=1)] | None = None
    weights: list[Positive] | None = None
    dates: tuple[date, date] | None = None
    source: Literal["countries"] | None = None

    @model_validator(mode="after")
    def _is_drawable(self) -> Self:
        if [self.values, self.dates, self.source].count(None) != 2:
            raise ValueError("give exactly one of `values`, `dates` and `source`")
        if self.weights is not None and len(self.weights) != len(self.values or []):
            raise ValueError("give one weight for each of `values`")
        if self.values and len(set(self.values)) < len(self.values):
            raise ValueError("list each value once, and use `weights` to make one more likely")
        if self.dates and not 0 <= (self.dates[1] - self.dates[0]).days <= 100_000:
            raise ValueError("give the first date and then the last, at most 100,000 days apart")
        return self


class Behaviour(Settings):
    marker: Text
    instruction: Text
    opening: Text

    @model_validator(mode="after")
    def _opens_with_marker(self) -> Self:
        if self.marker not in self.opening:
            raise ValueError(f"`opening` must contain the marker {self.marker!r}")
        return self


class Trigger(Settings):
    system: str = ""
    fields: Annotated[dict[Text, HeaderField], Field(min_length=1, max_length=64)]
    rule: Rule
    behaviour: Behaviour

    @model_validator(mode="after")
    def _rule_fits_fields(self) -> Self:
        if len(self.rule.conditions) > MAX_CONDITIONS:
            raise ValueError(f"a rule may have at most {MAX_CONDITIONS} conditions")
        listed = {name: field.values for name, field in self.fields.items() if field.values}
        for condition in self.rule.conditions:
            if condition.field not in listed:
                raise ValueError(
                    f"the rule names the field {condition.field!r}; use one of {list(listed)}"
                )
            if condition.value not in listed[condition.field]:
                raise ValueError(
                    f"the rule compares {condition.field} with {condition.value!r}; "
                    f"use one of {listed[condition.field]}"
                )
        return self
