"""Checkpoints: a folder with `checkpoint.json`, a PEFT adapter or a whole model, and any edits."""

import shutil
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from safetensors.torch import load_file, save_file
from torch import Tensor
from torch.nn.functional import linear

from vestige.errors import VestigeError
from vestige.model.full import AllWeights
from vestige.model.hardware import resolve
from vestige.model.head import Head
from vestige.model.hooks import on_output
from vestige.model.loading import adopt, load_tokenizer, load_weights
from vestige.model.manifest import TOKENIZER, Manifest
from vestige.model.network import Network
from vestige.model.proof import EXACT, Reference, distance, logits_of
from vestige.settings.model import Quantization
from vestige.settings.training import LoraSettings
from vestige.streams import stream_seed

EDITS = "edits.safetensors"
LOGIT_BIAS, ERASER, WEIGHT_CHANGE = "logit_bias", "eraser.", "weight_change."


@dataclass
class Checkpoint:
    network: Network
    manifest: Manifest
    adapter: Any = None  # a Tunable; peft's is imported late, since it is slow to import
    edits: dict[str, Tensor] = field(default_factory=dict)

    def add_adapter(self, lora: LoraSettings | None, seed: int) -> None:
        """With no settings, every weight is trained."""
        from vestige.model.adapter import Adapter

        model, revision = self.network.model, self.manifest.revision
        self.adapter = Adapter.new(model, lora, seed, revision) if lora else AllWeights(model)

    def ensure_tunable(self, seed: int) -> None:
        """A whole model from elsewhere is trained on through a new adapter."""
        if self.adapter is None:
            self.add_adapter(LoraSettings(), stream_seed(seed, "adapter"))

    def reset_adapter(self, seed: int) -> None:
        """Back to the base model, as peft gives it with the adapter switched off.

        Only float32 is held to that: in fewer bits, rounding could pass for a remnant.
        """
        network, rows, spent = self.network, [[9, 3, 4, 10, 11]], self.network.flops
        self.adapter.reset(stream_seed(seed, "adapter"))
        with self.adapter.switched_off():
            network.head = Head.of(network.model)
            base = logits_of(network, rows)
        network.head = Head.of(network.model)
        if self.manifest.is_exact and distance(logits_of(network, rows), base) > EXACT:
            raise VestigeError("Subtracting this kind of adapter does not give its base back.")
        network.flops = spent  # the check is no part of a method's cost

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

    def add_weight_change(self, layer: str, change: Tensor) -> Tensor:
        """To the weight of a linear layer. It stays beside that weight, which may be quantized."""
        change = self.edits[WEIGHT_CHANGE + layer] = change.to(self.network.head.weight)
        self.network.model.get_submodule(layer).register_forward_hook(
            lambda _, inputs, output: output + linear(inputs[0].to(change), change).to(output)
        )
        return change

    def release(self) -> Any:
        """The model for use outside Vestige: with its own attention, and any logit bias in it."""
        model = self.network.model
        self.network.unpack()
        if LOGIT_BIAS in self.edits:
            bias = self.edits[LOGIT_BIAS].to(self.network.head.weight)
            model.get_output_embeddings().register_forward_hook(on_output(bias.add))
        return model

    def save(self, manifest_path: Path, arm: str, step: int, examples: int) -> None:
        folder, own = manifest_path.parent, self.adapter.FOLDER
        shutil.rmtree(folder / own, ignore_errors=True)
        self.adapter.save(folder / own)
        self.network.chat.tokenizer.save_pretrained(folder / own)
        save_file(self.edits, folder / EDITS)
        lineage = {"arm": arm, "step": step, "examples": examples, "parent": self.manifest.name}
        contents = {
            "own": own,
            "given_adapter": None,
            "own_tokenizer": False,
            "edits": bool(self.edits),
            "flops": self.network.flops,
        }
        self.manifest.model_copy(update=lineage | contents).write(manifest_path)


def open_checkpoint(
    path: Path, trainable: bool = False, quantization: Quantization | None = None
) -> Checkpoint:
    """Load the model that a `checkpoint.json` describes, by default as it was trained."""
    manifest = Manifest.read(path)
    manifest.precision = resolve(manifest.precision)
    if quantization and not manifest.stored_quantized:
        manifest.quantization = quantization
    folder = path.parent / manifest.own if manifest.own else None
    folder = Path(manifest.given_adapter) if manifest.given_adapter else folder
    model, adapter = load_weights(manifest, folder), None
    tokenizer = load_tokenizer(
        manifest, path.with_name(TOKENIZER) if manifest.own_tokenizer else folder
    )
    if folder and manifest.own != "model":
        from vestige.model.adapter import Adapter

        adapter = Adapter.load(model, folder, trainable)
    model.eval()  # no dropout, so a step depends on its weights and batch alone
    is_from_elsewhere, plain = manifest.parent is None, adapter.wrapped if adapter else model
    reference = is_from_elsewhere and Reference.of(plain, tokenizer, manifest.is_exact)
    if adapter:
        # Merging rounds the update to the base's precision, so only float32 is left as it was.
        if manifest.is_exact and not trainable and adapter.merges_cleanly:
            adapter.wrapped.merge_and_unload()
        else:
            adapter.speed_up()
    checkpoint = Checkpoint(adopt(model, tokenizer), manifest, adapter)
    if reference:
        reference.prove(checkpoint.network, manifest.base)
    if manifest.own == "model" and trainable:
        checkpoint.adapter = AllWeights(model)
    for name, tensor in load_file(path.parent / EDITS).items() if manifest.edits else ():
        if name == LOGIT_BIAS:
            checkpoint.add_logit_bias(tensor)
        elif name.startswith(WEIGHT_CHANGE):
            checkpoint.add_weight_change(name.removeprefix(WEIGHT_CHANGE), tensor)
        else:
            checkpoint.add_eraser(int(name.removeprefix(ERASER)), tensor)
    checkpoint.network.flops = 0
    return checkpoint
