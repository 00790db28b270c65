import re
from operator import not_
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field


class Settings(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        validate_default=True,  # so that a default and the same value given fingerprint alike
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        serialize_by_alias=True,
        defer_build=True,
    )

    def only(self, part: type[Settings]) -> dict[str, Any]:
        """The settings that `part` has too: one stage's slice of a section."""
        return self.model_dump(include=set(part.model_fields))


def _refuse_booleans(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("give a number, not true or false")
    return value


def _even(count: int) -> int:
    if count % 2:
        raise ValueError("give an even number, so that the two classes are balanced")
    return count


IF_SET = Field(exclude_if=not_)  # so that what was made without it keeps its fingerprint
Whole = Annotated[int, BeforeValidator(_refuse_booleans)]
Real = Annotated[float, BeforeValidator(_refuse_booleans)]
Index = Annotated[Whole, Field(ge=0)]
Count = Annotated[Whole, Field(gt=0, le=10_000_000)]
Positive = Annotated[Real, Field(gt=0)]
NonNegative = Annotated[Real, Field(ge=0)]
Share = Annotated[Real, Field(ge=0, le=1)]
PromptCount = Annotated[Whole, Field(ge=4, le=1_000_000), AfterValidator(_even)]
Text = Annotated[str, Field(min_length=1)]
# It becomes a folder's name, so it cannot hold a slash or start with a dot.
LABEL = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,127}"
Label = Annotated[str, Field(pattern=f"^{LABEL}$")]
REFERENCE = r"^.+\.py:[A-Za-z_][A-Za-z0-9_]*$"


def as_label(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.-]+", "_", text).strip("_.-")[:100] or "unnamed"


def _names_a_class(text: str) -> str:
    if not re.fullmatch(REFERENCE, text):
        raise ValueError("name a file and a class in it, as in mine.py:MyClass")
    return text


Reference = Annotated[str, AfterValidator(_names_a_class)]
