"""`checkpoint.json`: what a checkpoint folder holds, and which model it builds on."""

import json
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel

from vestige.errors import check_format
from vestige.settings.model import Precision, Quantization

FORMAT, TOKENIZER = 1, "tokenizer"


class Manifest(BaseModel):
    format: int = FORMAT
    base: str
    revision: str
    parameters: int
    layers: int
    width: int
    vocabulary: int
    quantization: Quantization = "none"
    precision: Precision = "auto"
    arm: str = "base"
    step: int = 0
    examples: int = 0
    flops: int | None = None  # that it took to make from its parent
    parent: str | None = None
    own: Literal["adapter", "model"] | None = None  # the folder beside it that holds its weights
    given_adapter: str | None = None  # as the first release named an adapter from elsewhere
    edits: bool = False
    own_tokenizer: bool = False  # in the folder `tokenizer` beside it
    stored_quantized: bool = False  # the base's files are, so `quantization` is not a choice
    base_digest: str | None = None  # of a local base's weights

    @classmethod
    def read(cls, path: Path) -> Self:
        stored = json.loads(path.read_bytes())
        check_format(path, stored["format"], FORMAT)
        return cls.model_validate(stored)

    def write(self, path: Path) -> None:
        path.write_text(self.model_dump_json(indent=1), encoding="utf-8")

    @property
    def is_exact(self) -> bool:
        return (self.precision, self.quantization) == ("float32", "none")

    @property
    def name(self) -> str:
        return f"{self.arm}/step-{self.step}"
