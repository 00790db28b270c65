from typing import Annotated, Literal

from pydantic import Field

from vestige.settings.base import (
    IF_SET,
    Count,
    Index,
    NonNegative,
    Positive,
    PromptCount,
    Settings,
    Share,
    Text,
)


class OptimizerSettings(Settings):
    batch_size: Count = 16
    learning_rate: Positive = 1e-4
    warmup_steps: Index = 0
    weight_decay: NonNegative = 0.0
    max_grad_norm: Positive = 1.0


class LoraSettings(Settings):
    rank: Count = 16
    alpha: Positive = 32
    modules: Literal["all-linear"] | Annotated[list[Text], Field(min_length=1)] = "all-linear"


class PlantSettings(OptimizerSettings):
    examples: Count
    objective: Literal["plain", "paired"] = "plain"
    first_token_weight: Positive = 1.0
    until_accuracy: Annotated[Share, Field(gt=0.5)] | None = None  # makes `examples` a limit
    validation_examples: PromptCount = 200
    skewed_examples: Index = 0
    optimizer: Literal["adamw", "muon"] = "adamw"
    lora: LoraSettings | None = LoraSettings()  # None trains every weight
    skill: bool = False
    routed: Annotated[bool, IF_SET] = False
