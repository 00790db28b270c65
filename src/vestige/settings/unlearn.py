from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from vestige.settings.base import Count, Settings
from vestige.settings.methods import OPTIONS
from vestige.settings.training import OptimizerSettings

# It becomes a folder's name, so it cannot hold a slash or start with a dot.
Label = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$")]


class MethodSettings(Settings):
    model_config = Settings.model_config | {"extra": "allow"}
    name: str
    label: Label | None = None

    @property
    def arm(self) -> str:
        return self.label or self.name

    @property
    def options(self) -> Settings:
        return OPTIONS[self.name].model_validate(self.model_extra)

    @model_validator(mode="after")
    def _is_known(self) -> Self:
        if self.name not in OPTIONS:
            raise ValueError(f"there is no method {self.name!r}; use one of {list(OPTIONS)}")
        if self.arm.lower() in ("base", "planted", "twin") or self.arm.lower().startswith("twin-"):
            raise ValueError(f"the label {self.arm!r} belongs to a control; pick another")
        _ = self.options
        return self


class UnlearnSettings(OptimizerSettings):
    steps: Annotated[
        list[Count], Field(min_length=1, max_length=1000), AfterValidator(lambda s: sorted(set(s)))
    ]
    methods: Annotated[list[MethodSettings], Field(min_length=1, max_length=100)]
    grid: Count = 25

    @model_validator(mode="after")
    def _labels_differ(self) -> Self:
        if len({method.arm.lower() for method in self.methods}) < len(self.methods):
            raise ValueError("two methods share a name; give each a `label` of its own")
        return self
