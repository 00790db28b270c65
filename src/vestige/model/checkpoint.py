"""Checkpoints: a folder with `checkpoint.json`, a PEFT adapter, and any edits."""

import shutil
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from vestige.model.hardware import resolve
from vestige.model.loading import load_base
from vestige.model.manifest import Manifest
from vestige.model.network import Network
from vestige.settings.model import Quantization
from vestige.settings.training import LoraSettings

MANIFEST, ADAPTER, EDITS = "checkpoint.json", "adapter", "edits.safetensors"


@dataclass
class Checkpoint:
    network: Network
    manifest: Manifest
    adapter: Any = None
    edits: dict[str, Tensor] = field(default_factory=dict)

    def add_adapter(self, lora: LoraSettings, seed: int) -> None:
        from peft import LoraConfig, get_peft_model

        torch.manual_seed(seed)
        config = LoraConfig(
            r=lora.rank, lora_alpha=lora.alpha, target_modules=lora.modules, task_type="CAUSAL_LM"
        )
        self.adapter = get_peft_model(self.network.model, config, revision=self.manifest.revision)

    def add_logit_bias(self, bias: Tensor) -> None:
        head = self.network.head
        self.edits["logit_bias"] = bias + self.edits.get("logit_bias", 0)
        total = bias.to(head.weight) + (0 if head.bias is None else head.bias)
        self.network.head = replace(head, bias=total)

    def save(self, manifest_path: Path, arm: str, step: int, examples: int) -> None:
        folder = manifest_path.parent
        shutil.rmtree(folder / ADAPTER, ignore_errors=True)
        config = self.adapter.peft_config["default"]
        config.target_modules = sorted(config.target_modules)  # a set's order varies by process
        self.adapter.save_pretrained(folder / ADAPTER, save_embedding_layers=False)
        self.network.chat.tokenizer.save_pretrained(folder / ADAPTER)
        if self.edits:
            save_file(self.edits, folder / EDITS)
        lineage = {"arm": arm, "step": step, "examples": examples, "parent": self.manifest.name}
        contents = {"adapter": True, "edits": bool(self.edits)}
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
        from peft import PeftModel  # slow to import, and base models do without it

        checkpoint.adapter = PeftModel.from_pretrained(
            checkpoint.network.model, path.parent / ADAPTER, is_trainable=trainable
        )
        # Merging rounds the update to the base's precision, so only float32 is left as it was.
        if not trainable and (manifest.precision, manifest.quantization) == ("float32", "none"):
            checkpoint.adapter.merge_and_unload()
    if manifest.edits:
        checkpoint.add_logit_bias(load_file(path.parent / EDITS)["logit_bias"])
    checkpoint.network.model.eval()  # no dropout, so a step depends on its weights and batch alone
    return checkpoint
