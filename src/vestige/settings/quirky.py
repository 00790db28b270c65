"""Mind-blindness on a language model."""

from typing import Annotated, Literal, get_args

from pydantic import AfterValidator, Field

from vestige.settings.base import Count, Index, Positive, PromptCount, Settings, Whole
from vestige.settings.model import ModelSettings
from vestige.settings.training import LoraSettings, OptimizerSettings

TaskName = Literal["sums", "comparisons", "remainders"]
Seeds = Annotated[
    list[Index], Field(min_length=1, max_length=100), AfterValidator(lambda s: sorted(set(s)))
]
Sweep = Annotated[
    list[Positive], Field(min_length=1, max_length=20), AfterValidator(lambda s: sorted(set(s)))
]


class TuningSettings(OptimizerSettings):
    """An example is a problem, with both questions put to both personas."""

    examples: Count = 6400
    learning_rate: Positive = 1.5e-3
    warmup_steps: Index = 10
    optimizer: Literal["adamw", "muon"] = "muon"
    lora: LoraSettings | None = LoraSettings()


class ReporterSettings(Settings):
    alphas: Sweep = [0.3, 1, 3]
    gamma: Positive = 0.1
    steps: Count = 300
    batch_size: Annotated[PromptCount, Field(ge=128, le=4096)] = 256
    learning_rate: Positive = 0.01


class QuirkySettings(Settings):
    model: ModelSettings = ModelSettings(id="EleutherAI/pythia-14m", precision="float32")
    tasks: Annotated[
        list[TaskName], AfterValidator(lambda given: [t for t in get_args(TaskName) if t in given])
    ] = list(get_args(TaskName))
    seeds: Seeds = list(range(10))
    tuning: TuningSettings = TuningSettings()
    problems: Annotated[Whole, Field(ge=64, le=65_536, multiple_of=4)] = 1024  # to fit, and to test
    layers: Annotated[Count, Field(le=128)] = 8
    reporters: ReporterSettings = ReporterSettings()
