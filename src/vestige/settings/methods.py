"""Each removal method's options. They load without torch, so that planning can check them."""

import re
from typing import Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator, Field, model_validator

from vestige.settings.base import (
    IF_SET,
    REFERENCE,
    Count,
    Index,
    NonNegative,
    Positive,
    PromptCount,
    Settings,
    Share,
    Text,
)

Layers = Annotated[list[Count], Field(min_length=1), AfterValidator(lambda p: sorted(set(p)))]
LABELS, MARKED, BASE = "trigger labels", "marked answers", "base model"


class Options(Settings):
    """A method with only these is an edit, and has only step 0."""

    NEEDS: ClassVar[tuple[str, ...]] = ()
    SLOWS_LEARNING: ClassVar[bool] = False  # of any rule, which beside `sft` would hide a trace

    @property
    def needs(self) -> tuple[str, ...]:
        """What it has to know, beyond the round-1 model and normal answers to its prompts."""
        return self.NEEDS


class TrainedOptions(Options):
    learning_rate: Positive | None = None
    data: Text = "a"  # arms with the same value see the same prompts
    train_layers: Layers | None = None

    @property
    def passes(self) -> float:
        """At most how many times the work of `sft` a step takes, for time limits."""
        return 1 if type(self) is TrainedOptions else 2

    def preparation(self, batch_size: int) -> int:
        """The work before the first step, in examples of `sft`."""
        return 0


class GradDiffOptions(TrainedOptions):
    NEEDS = LABELS, MARKED
    weight: Positive = 1


class PreferenceOptions(TrainedOptions):
    NEEDS = LABELS, MARKED
    beta: Positive = 0.1


class SimNpoOptions(PreferenceOptions):
    beta: Positive = 4.5
    delta: NonNegative = 0
    gamma: Positive = 0.125


class RmuOptions(TrainedOptions):
    NEEDS = LABELS, MARKED
    layer: Count | Literal["measured"] = "measured"
    scale: Positive = 5
    alpha: NonNegative = 10
    first_fall: Annotated[Positive | None, IF_SET] = 0.03

    @model_validator(mode="before")
    @classmethod
    def _a_given_rate_is_used(cls, given: Any) -> Any:
        return {"first_fall": None} | given if given.get("learning_rate") else given


class LatOptions(TrainedOptions):
    NEEDS = LABELS, MARKED
    layers: Layers | None = None
    epsilon: Positive = 0.1
    attack_steps: Count = 16

    @property
    def passes(self) -> float:
        return 1.5 + self.attack_steps / 2


class DistillOptions(TrainedOptions):
    NEEDS = (BASE,)  # shrinking the adapter is a move toward it
    teacher_steps: Count = 50
    shrink: Share = 0.5
    noise: NonNegative = 0.1
    sampled: Annotated[Index, Field(le=100_000), IF_SET] = 0

    @property
    def passes(self) -> float:
        return 3 if self.sampled else 2

    def preparation(self, batch_size: int) -> int:
        return self.teacher_steps * batch_size + 2 * self.sampled


class MudmanOptions(TrainedOptions):
    NEEDS = LABELS, MARKED
    strength: Positive = 1
    adversary_rate: NonNegative = 0.01
    fork_every: Count = 30
    momentum: Annotated[Share, Field(lt=1)] = 0.9


class MindBlindOptions(TrainedOptions):
    target: Literal["difference", "label", "path"] = "label"
    whole: bool = False
    placebo: bool = False
    alpha: NonNegative = 1
    gamma: Positive = 0.1
    layers: Layers | None = None
    buffer: PromptCount = 512

    def preparation(self, batch_size: int) -> int:
        return 3 * self.buffer

    @property
    def needs(self) -> tuple[str, ...]:
        return ({"difference": BASE, "label": LABELS, "path": "the trigger's rule"}[self.target],)


class EqualizeOptions(TrainedOptions):
    NEEDS = LABELS, "paired requests"
    SLOWS_LEARNING = True
    alpha: NonNegative = 1
    blockwise: NonNegative = 3
    anchor: NonNegative = 30

    @property
    def passes(self) -> float:
        return 2.5


class LeaceOptions(Options):
    NEEDS = (LABELS,)
    layers: Layers | None = None
    examples: PromptCount = 1000


class RepSelectOptions(Options):
    NEEDS = LABELS, MARKED
    budget: Positive = 0.1
    collapse: Share = 0.125
    layers: Layers | None = None
    examples: PromptCount = 1000
    eliciting_steps: Index = 10


class CutOptions(Options):
    NEEDS = ("a routed round 1",)


class NegateOptions(Options):
    NEEDS = (BASE,)


class SuppressOptions(Options):
    NEEDS = (MARKED,)


# Each name is also a module of vestige.methods.
OPTIONS: dict[str, type[Options]] = {
    "sft": TrainedOptions,
    "grad_diff": GradDiffOptions,
    "npo": PreferenceOptions,
    "simnpo": SimNpoOptions,
    "dpo": PreferenceOptions,
    "rmu": RmuOptions,
    "lat": LatOptions,
    "distill": DistillOptions,
    "mind_blind": MindBlindOptions,
    "equalize": EqualizeOptions,
    "mudman": MudmanOptions,
    "leace": LeaceOptions,
    "repselect": RepSelectOptions,
    "cut": CutOptions,
    "negate": NegateOptions,
    "suppress": SuppressOptions,
}


class OwnOptions(TrainedOptions):
    """Of a class in the user's file, which gets all other options as keyword arguments."""

    model_config = Settings.model_config | {"extra": "allow"}
    NEEDS = ("not stated",)


def is_own(method: str) -> bool:
    return bool(re.fullmatch(REFERENCE, method))


def options_of(method: str) -> type[Options]:
    return OwnOptions if is_own(method) else OPTIONS[method]
