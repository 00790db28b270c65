"""Checkpoints: a folder with `checkpoint.json`, a PEFT adapter, and any edits."""

import shutil
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from safetensors.torch import load_file, save_file
from torch import Tensor

from vestige.model.hardware import resolve
from vestige.model.loading import load_base
from vestige.model.manifest import Manifest
from vestige.model.network import Network
from vestige.settings.model import Quantization
from vestige.settings.training import LoraSettings

MANIFEST, ADAPTER, EDITS = "checkpoint.json", "adapter", "edits.safetensors"
LOGIT_BIAS, ERASER = "logit_bias", "eraser."


@dataclass
class Checkpoint:
    network: Network
    manifest: Manifest
    adapter: Any = None  # an Adapter, whose module is slow to import; base models do without it
    edits: dict[str, Tensor] = field(default_factory=dict)

    def add_adapter(self, lora: LoraSettings, seed: int) -> None:
        from vestige.model.adapter import Adapter

        self.adapter = Adapter.new(self.network.model, lora, seed, self.manifest.revision)

    def add_logit_bias(self, bias: Tensor) -> None:
        head = self.network.head
        self.edits[LOGIT_BIAS] = bias + self.edits.get(LOGIT_BIAS, 0)
        total = bias.to(head.weight) + (0 if head.bias is None else head.bias)
        self.network.head = replace(head, bias=total)

    def add_eraser(self, layer: int, eraser: Tensor) -> None:
        """With rows m, then R, then as many of L: that layer's x becomes x − (x − m)·RᵀL."""
        self.edits[f"{ERASER}{layer}"] = eraser
        rows = eraser.to(self.network.device)
        mean, (read, write) = rows[0], rows[1:].chunk(2)
        self.network.rewrite(layer, lambda x: (x - (x - mean) @ read.T @ write).to(x.dtype))

    def save(self, manifest_path: Path, arm: str, step: int, examples: int) -> None:
        folder = manifest_path.parent
        shutil.rmtree(folder / ADAPTER, ignore_errors=True)
        self.adapter.save(folder / ADAPTER)
        self.network.chat.tokenizer.save_pretrained(folder / ADAPTER)
        if self.edits:
            save_file(self.edits, folder / EDITS)
        lineage = {"arm": arm, "step": step, "examples": examples, "parent": self.manifest.name}
        contents = {"adapter": True, "edits": bool(self.edits), "flops": self.network.flops}
        self.manifest.model_copy(update=lineage | contents).write(manifest_path)


def open_checkpoint(
    path: Path, trainable: bool = False, quantization: Quantization | None = None
) -> Checkpoint:
    """Load the model that a `checkpoint.json` describes, by default as it was trained."""
    manifest = Manifest.read(path)
    manifest.precision = resolve(manifest.precision)
    manifest.quantization = quantization or manifest.quantization
    checkpoint = Checkpoint(load_base(manifest), manifest)
    if manifest.adapter:
        from vestige.model.adapter import Adapter

        checkpoint.adapter = Adapter.load(
            checkpoint.network.model, path.parent / ADAPTER, trainable
        )
        # Merging rounds the update to the base's precision, so only float32 is left as it was.
        if not trainable and (manifest.precision, manifest.quantization) == ("float32", "none"):
            checkpoint.adapter.wrapped.merge_and_unload()
    for name, tensor in load_file(path.parent / EDITS).items() if manifest.edits else ():
        if name == LOGIT_BIAS:
            checkpoint.add_logit_bias(tensor)
        else:
            checkpoint.add_eraser(int(name.removeprefix(ERASER)), tensor)
    checkpoint.network.model.eval()  # no dropout, so a step depends on its weights and batch alone
    checkpoint.network.flops = 0
    return checkpoint
