"""Full fine-tuning: every weight stands where an adapter's would."""

from pathlib import Path
from typing import Any

from torch import nn

from vestige.model.tunable import Tunable


class AllWeights(Tunable):
    FOLDER = "model"

    def __init__(self, model: Any):
        self.model = model.requires_grad_(True)
        self.layers = [module for module in model.modules() if isinstance(module, nn.Linear)]

    def parameters(self) -> dict[str, nn.Parameter]:
        return dict(self.model.named_parameters())

    def save(self, folder: Path) -> None:
        self.model.save_pretrained(folder)
