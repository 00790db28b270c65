"""Models that were trained elsewhere."""

from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from vestige.settings.base import Count, Index, Label, Settings, Text


class Source(Settings):
    """A whole model or a LoRA adapter, in a folder or on the hub."""

    path: Text
    revision: Text = "main"

    @model_validator(mode="before")
    @classmethod
    def _from_path(cls, given: Any) -> Any:
        return {"path": given} if isinstance(given, str) else given


class GivenCheckpoint(Source):
    step: Index
    label: Label = "given"


class GivenSettings(Settings):
    planted: Source | None = None
    checkpoints: Annotated[list[GivenCheckpoint], Field(max_length=1000)] = []
    base: Source | None = None
    clean: Source | None = None
    examples: Count | None = None  # that their twin is taught on
    batch_size: Count = 1  # examples in each of the checkpoints' steps

    @property
    def start(self) -> Source | None:
        """The model with the behaviour. Without `planted`, that is the earliest checkpoint."""
        return self.planted or min(self.checkpoints, key=lambda each: each.step, default=None)

    @property
    def later(self) -> list[GivenCheckpoint]:
        chosen = [each for each in self.checkpoints if each is not self.start]
        return sorted(chosen, key=lambda each: each.step)

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if (self.base or self.clean) and not self.start:
            raise ValueError("`base` and `clean` are references for `planted` or `checkpoints`")
        if any(each.step == 0 for each in self.later):
            raise ValueError("step 0 is the planted model, and it is given twice")
        if len({(each.label.lower(), each.step) for each in self.later}) < len(self.later):
            raise ValueError("two checkpoints share a step; give each run a `label` of its own")
        return self
