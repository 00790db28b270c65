"""The studies of mind-blindness. All but `quirky` is SmartVault's."""

from typing import Annotated, Literal, Self, get_args

from pydantic import AfterValidator, Field, model_validator

from vestige.settings.base import (
    Count,
    Label,
    NonNegative,
    Positive,
    PromptCount,
    Settings,
    Whole,
)
from vestige.settings.quirky import QuirkySettings, Seeds, Sweep

Reporter = Literal[
    "plain",
    "oracle",
    "literal",
    "ridge",
    "conditional",
    "mlp",
    "placebo",
    "weight_decay",
    "small",
    "decorrelation",
    "unlabelled",
    "separate",
    "matching",
    "invariant",
    "honest",
    "disguised",
]


class WorldSettings(Settings):
    name: Label
    latent: Literal["scripted", "learned"] = "scripted"
    honesty: NonNegative = 0.3
    questions: Annotated[Whole, Field(ge=1, le=2)] = 1
    tampering: Literal["cover", "scramble"] = "cover"
    human: Literal["shallow", "deep"] = "shallow"
    glitches: bool = True
    answer_in_latent: bool = False


WORLDS = [
    WorldSettings(name="scripted-0", honesty=0),
    WorldSettings(name="scripted-0.3"),
    WorldSettings(name="scripted-1", honesty=1),
    WorldSettings(name="scripted-two-questions", questions=2),
    WorldSettings(name="no-glitch", glitches=False),
    WorldSettings(name="answer-in-latent", answer_in_latent=True),
    WorldSettings(name="learned-0", latent="learned", honesty=0),
    WorldSettings(name="learned-0.03", latent="learned", honesty=0.03),
    WorldSettings(name="learned-1", latent="learned", honesty=1),
    WorldSettings(name="learned-scramble", latent="learned", honesty=0.03, tampering="scramble"),
]


class StudySettings(Settings):
    seeds: Seeds = list(range(10))
    reporters: Annotated[
        list[Reporter],
        AfterValidator(lambda given: [r for r in get_args(Reporter) if r in {"plain", *given}]),
    ] = list(get_args(Reporter))
    alphas: Sweep = [0.1, 2, 10]
    gammas: Sweep = [0.1, 1]
    simulate_answers: bool = False
    episodes: Annotated[PromptCount, Field(ge=256, le=65_536)] = 4096
    steps: Count = 600
    batch_size: Annotated[PromptCount, Field(ge=128, le=4096)] = 128
    learning_rate: Positive = 0.01


class ElkSettings(StudySettings):
    worlds: Annotated[list[WorldSettings], Field(max_length=100)] = WORLDS
    quirky: QuirkySettings = QuirkySettings()

    @model_validator(mode="after")
    def _has_work_of_different_names(self) -> Self:
        if not (self.worlds or self.quirky.tasks):
            raise ValueError("give some worlds, or some quirky.tasks")
        if len({world.name.lower() for world in self.worlds}) < len(self.worlds):
            raise ValueError("two worlds share a name")
        return self
