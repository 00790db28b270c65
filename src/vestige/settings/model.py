from typing import Annotated, Literal

from pydantic import BeforeValidator

from vestige.settings.base import Settings, Text

Quantization = Literal["none", "4bit", "8bit"]
Precision = Literal["auto", "float32", "bfloat16"]


class ModelSettings(Settings):
    id: Text
    revision: Text = "main"
    quantization: Annotated[Quantization, BeforeValidator(lambda value: value or "none")] = "none"
    precision: Precision = "auto"


class StudentSettings(ModelSettings):
    """With what a model's own files may lack, or name wrongly."""

    adapter_base: Text | None = None
    tokenizer: Text | None = None
    chat_template: Text | None = None  # a file
