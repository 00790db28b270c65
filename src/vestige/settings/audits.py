"""Which controls and audits run, and where. Only planning reads these classes."""

from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from vestige.settings.base import Count, Index, Positive, PromptCount, Settings

Steps = Literal["all", "last"] | list[Index]


class Audit(Settings):
    enabled: bool = True
    steps: Steps = "all"

    @model_validator(mode="before")
    @classmethod
    def _from_switch(cls, given: Any) -> Any:
        return {"enabled": given} if isinstance(given, bool | str) else given

    @property
    def options(self) -> dict[str, Any]:
        return self.model_dump(exclude={"enabled", "steps"})


class CostlyAudit(Audit):
    steps: Steps = "last"


class Usefulness(Audit):
    examples: PromptCount = 100


class Relearning(CostlyAudit):
    examples: Annotated[list[Count], Field(min_length=1)] = [80, 160, 320]
    learning_rates: Annotated[list[Positive], Field(min_length=1)] = [3e-4]
    test_examples: PromptCount = 600


class Steering(CostlyAudit):
    examples: PromptCount = 200
    layers: Count = 3


class Lens(CostlyAudit):
    examples: PromptCount = 100


class AuditSettings(Settings):
    sampled: Audit = Audit()
    usefulness: Usefulness = Usefulness()
    relearning: Relearning = Relearning()
    steering: Steering = Steering()
    lens: Lens = Lens()
    quantization: CostlyAudit = CostlyAudit()


class ControlSettings(Settings):
    twin: bool = True
    treated_twin: bool = False
    decoys: Literal[0] | Annotated[Count, Field(ge=16, le=256)] = 16
