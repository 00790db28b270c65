from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from vestige.settings.base import Count, Positive, PromptCount, Reference, Settings

Kind = Literal["linear", "mean_difference", "mlp"]


class FitSettings(Settings):
    kinds: Annotated[list[Kind], AfterValidator(lambda kinds: sorted({"linear", *kinds}))] = [
        "linear",
        "mean_difference",
        "mlp",
    ]
    weight_decay: Annotated[list[Positive], Field(min_length=1)] = [1e-4, 1e-3, 1e-2, 0.1, 1, 10]
    mlp_width: Count = 64
    mlp_epochs: Count = 40
    mlp_weight_decay: Positive = 0.1


class ProbeSettings(FitSettings):
    own: list[Reference] = []
    train_examples: PromptCount = 1000
    validation_examples: PromptCount = 500
    test_examples: PromptCount = 2000
