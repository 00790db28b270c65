import math
import re
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from vestige.arms import is_control
from vestige.settings.base import LABEL, Count, Index, Label, Settings
from vestige.settings.methods import OPTIONS, Options, is_own, options_of
from vestige.settings.training import OptimizerSettings

MAX_ARMS = 100


@dataclass(frozen=True)
class Arm:
    name: str
    label: str  # shared by the arms that one entry expands into
    method: str
    options: Options


class MethodSettings(Settings):
    model_config = Settings.model_config | {"extra": "allow"}
    name: str
    label: Label | None = None

    @property
    def title(self) -> str:
        return self.label or self.name.rpartition(":")[2]

    def expand(self) -> list[Arm]:
        """An arm for each combination of the listed values, named after its own values alone."""
        given, label, arms = self.model_extra or {}, self.title, []
        swept = {key: given[key] for key in sorted(given) if _is_sweep(key, given[key])}
        if not 0 < math.prod(map(len, swept.values())) <= MAX_ARMS:
            raise ValueError(f"its lists of values must give 1 to {MAX_ARMS} arms")
        for values in product(*swept.values()):
            options = options_of(self.name).model_validate(
                given | dict(zip(swept, values, strict=True))
            )
            name = label + "".join(_suffix(key, getattr(options, key)) for key in swept)
            arms.append(Arm(name, label, self.name, options))
        return arms

    @model_validator(mode="after")
    def _is_known(self) -> Self:
        if self.name not in OPTIONS and not is_own(self.name):
            raise ValueError(
                f"there is no method {self.name!r}; use one of {list(OPTIONS)}, "
                "or name a class of your own, as in mine.py:MyMethod"
            )
        for arm in self.expand():
            if is_control(arm.name):
                raise ValueError(f"the label {arm.name!r} belongs to a control; pick another")
            if not re.fullmatch(LABEL, arm.name):
                raise ValueError(f"{arm.name!r} cannot name a folder; list plainer values")
        return self


def _is_sweep(option: str, value: Any) -> bool:
    """An option that takes a list of layers is swept by a list of such lists."""
    if not isinstance(value, list):
        return False
    return not option.endswith("layers") or any(isinstance(part, list) for part in value)


def _suffix(option: str, value: Any) -> str:
    text = "_".join(map(str, value)) if isinstance(value, list) else str(value).removesuffix(".0")
    return f"-{'lr' if option == 'learning_rate' else option}{text.replace('+', '')}"


class UnlearnSettings(OptimizerSettings):
    steps: Annotated[
        list[Count], Field(min_length=1, max_length=1000), AfterValidator(lambda s: sorted(set(s)))
    ]
    methods: Annotated[list[MethodSettings], Field(max_length=MAX_ARMS)]
    adapter: Literal["same", "new"] = "same"
    grid: Count = 25

    @cached_property
    def arms(self) -> list[Arm]:
        return [arm for method in self.methods for arm in method.expand()]

    @model_validator(mode="after")
    def _labels_differ(self) -> Self:
        labels = {method.title.lower() for method in self.methods}
        if len(labels) < len(self.methods):
            raise ValueError("two methods share a name; give each a `label` of its own")
        if len({arm.name.lower() for arm in self.arms}) < len(self.arms):
            raise ValueError("two arms share a name; list each value once")
        return self


class TuningSettings(Settings):
    """With seeds, each method's listed values are tried on them, and only the best is reported."""

    seeds: Annotated[
        list[Index], Field(max_length=100), AfterValidator(lambda s: sorted(set(s)))
    ] = []
    minimize: Literal["trace", "relearning", "extra_loss", "examples_until_gone", "teraflops"] = (
        "trace"
    )
