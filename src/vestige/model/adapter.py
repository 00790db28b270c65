"""LoRA adapters: peft's layers and files, with a forward pass that makes fewer copies."""

import warnings
from collections.abc import Iterator
from copy import copy
from functools import partial
from pathlib import Path
from typing import Any, Self

import torch
from peft import (
    LoraConfig,
    PeftModel,
    get_peft_model,
    get_peft_model_state_dict,
    set_peft_model_state_dict,
)
from peft.tuners import lora
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from vestige.errors import VestigeError
from vestige.model.adapter_files import HARMLESS_STARTS, WEIGHTS, check_adapter
from vestige.model.hardware import wide_products
from vestige.model.tunable import Tunable
from vestige.settings.training import LoraSettings

FIRST, SECOND = "default", "second"


class Adapter(Tunable):
    FOLDER = "adapter"

    def __init__(self, wrapped: Any):
        self.wrapped, self.model = wrapped, wrapped.get_base_model()
        self.base_weights: dict[str, Tensor] = {}  # that its file replaces, such as embeddings
        self.layers = [m for m in wrapped.modules() if isinstance(m, lora.LoraLayer)]
        for layer in self.layers:
            if type(layer.base_layer) is nn.Linear and not (
                layer.lora_variant or layer.lora_bias[FIRST]
            ):
                layer.forward = partial(_forward, layer)

    @classmethod
    def new(cls, model: Any, settings: LoraSettings, seed: int, revision: str) -> Self:
        torch.manual_seed(seed)
        config = LoraConfig(
            r=settings.rank,
            lora_alpha=settings.alpha,
            target_modules=settings.modules,
            task_type="CAUSAL_LM",
        )
        return cls(get_peft_model(model, config, revision=revision))

    @classmethod
    def load(cls, model: Any, folder: Path, trainable: bool) -> Self:
        """peft passes over a tensor that it cannot place, and leaves one that it lacks as drawn."""
        check_adapter(folder)
        stored = {k.replace("_orig_mod.", ""): x for k, x in load_file(folder / WEIGHTS).items()}
        rest = {key: x for key, x in stored.items() if ".lora_" not in key}
        changed = {key: x for key, x in rest.items() if not _has_already(model, key, x, folder)}
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            adapter = cls(PeftModel.from_pretrained(model, folder, is_trainable=trainable))
        unused = set_peft_model_state_dict(adapter.wrapped, dict(stored)).unexpected_keys
        if odd := [*unused, *sorted(adapter._tensors(FIRST).keys() - stored.keys())]:
            raise VestigeError(f"The adapter {folder} does not fit its base model: see {odd[0]}.")
        adapter.base_weights = changed
        return adapter

    def _tensors(self, name: str) -> dict[str, Tensor]:
        found = get_peft_model_state_dict(self.wrapped, None, name, save_embedding_layers=False)
        return {key: tensor for key, tensor in found.items() if ".lora_" in key}

    @property
    def is_removable(self) -> bool:
        """Whether `reset` gives the base model back."""
        start = self.wrapped.peft_config[FIRST].init_lora_weights
        return not self.base_weights and start in HARMLESS_STARTS

    def parameters(self) -> dict[str, nn.Parameter]:
        return {name: p for name, p in self.model.named_parameters() if ".lora_" in name}

    def stack(self, seed: int) -> None:
        """Freeze this adapter, and train a new one of the same shape on top."""
        config = self.wrapped.peft_config[FIRST]
        if config.use_dora or config.rank_pattern or config.alpha_pattern or config.lora_bias:
            raise VestigeError("unlearn.adapter: `new` needs a plain LoRA of one rank to build on.")
        frozen = list(self.parameters().values())
        torch.manual_seed(seed)
        self.wrapped.add_adapter(SECOND, copy(config))
        self.wrapped.base_model.set_adapter([FIRST, SECOND])
        self.wrapped.eval()
        for parameter in frozen:
            parameter.requires_grad_(False)

    def reset(self, seed: int) -> None:
        """Draw both factors anew. Zeroing one would leave what was learned in the other."""
        if not self.is_removable:
            raise VestigeError(
                "This adapter also changes its base's own weights, so it cannot be subtracted."
            )
        torch.manual_seed(seed)
        for layer in self.layers:
            layer.reset_lora_parameters(FIRST, True)
            if FIRST in layer.lora_magnitude_vector:  # DoRA's, which starts at the base's norms
                layer.lora_variant[FIRST].init(layer, FIRST, config=self.wrapped.peft_config[FIRST])

    def factors(self) -> Iterator[tuple[Tensor, Tensor, float]]:
        """Each A, B and s of the updates s·BA."""
        for layer in self.layers:
            for name in layer.lora_A:
                yield layer.lora_A[name].weight, layer.lora_B[name].weight, layer.scaling[name]

    def save(self, folder: Path) -> None:
        """As one adapter. peft would put a second one in a subfolder, which a plain load drops."""
        parts = list(map(self._tensors, self.wrapped.peft_config))
        joined = {
            key: torch.cat([part[key] for part in parts], int(key.endswith(("B.weight", "_B"))))
            for key in parts[0]
        }
        config = copy(self.wrapped.peft_config[FIRST])
        # The scale stays: α over r, or over its root.
        config.r *= len(parts)
        config.lora_alpha *= len(parts) ** 0.5 if config.use_rslora else len(parts)
        if isinstance(config.target_modules, set):  # whose order varies by process
            config.target_modules = sorted(config.target_modules)
        config.inference_mode = True
        config.save_pretrained(folder)
        save_file(joined | self.base_weights, folder / WEIGHTS, {"format": "pt"})


def _has_already(model: Any, key: str, tensor: Tensor, folder: Path) -> bool:
    """peft saves the embeddings beside any LoRA on them, changed or not."""
    name = key.removeprefix("base_model.model.").replace(".base_layer.", ".")
    own = model.state_dict().get(name)
    if own is not None and own.shape != tensor.shape:
        raise VestigeError(
            f"The adapter {folder} has resized {name}. Merge it into its model, and give that."
        )
    return own is not None and torch.equal(own, tensor.to(own))


def _forward(layer: Any, inputs: Tensor) -> Tensor:
    base, names = layer.base_layer, list(layer.lora_A)
    if layer.disable_adapters or layer.merged:
        return type(layer).forward(layer, inputs)
    down, up = (
        (
            factor[FIRST].weight
            if len(names) == 1
            else torch.cat([factor[n].weight for n in names], axis)
        )
        for axis, factor in enumerate([layer.lora_A, layer.lora_B])
    )
    rows, down, up = (x.to(base.weight.dtype) for x in (inputs.flatten(0, -2), down, up))
    scaling = layer.scaling[FIRST]
    # Merging is the cheaper way for this many rows, but would round the update away in bfloat16.
    if not torch.is_grad_enabled() and rows.dtype == torch.float32 and len(rows) > rows.shape[1]:
        return nn.functional.linear(inputs, base.weight.addmm(up, down, alpha=scaling), base.bias)
    outputs = _Adapted.apply(rows, base.weight, base.bias, down, up, scaling)
    return outputs.unflatten(0, inputs.shape[:-1])


class _Adapted(torch.autograd.Function):
    """x·Wᵀ + b + s·x·AᵀBᵀ for a frozen W. Each low-rank product is added where its result lies."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, down: Tensor, up: Tensor, s: float
    ) -> Tensor:
        narrow = (x @ down.T).mul_(s)
        ctx.save_for_backward(x, weight, down, up, narrow)
        ctx.s = s
        if x.is_cuda:  # there the wide product hides the reading of what it adds to
            return nn.functional.linear(narrow, up, bias).addmm_(x, weight.T)
        return nn.functional.linear(x, weight, bias).addmm_(narrow, up.T)

    @staticmethod
    @wide_products()
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight, down, up, narrow), (grad,) = ctx.saved_tensors, grads
        back, wanted = (grad @ up).mul_(ctx.s), ctx.needs_input_grad
        return (
            (grad @ weight).addmm_(back, down) if wanted[0] else None,
            None,
            None,
            back.T @ x if wanted[3] else None,
            grad.T @ narrow if wanted[4] else None,
            None,
        )
