"""LoRA adapters: peft's layers and files, with a forward pass that makes fewer copies."""

from collections.abc import Iterator
from copy import copy
from functools import partial
from pathlib import Path
from typing import Any, Self

import torch
from peft import LoraConfig, PeftModel, get_peft_model, get_peft_model_state_dict
from peft.tuners import lora
from safetensors.torch import save_file
from torch import Tensor, nn

from vestige.errors import VestigeError
from vestige.model.adapter_files import check_adapter
from vestige.model.hardware import wide_products
from vestige.model.tunable import Tunable
from vestige.settings.training import LoraSettings

FIRST, SECOND = "default", "second"


class Adapter(Tunable):
    FOLDER = "adapter"

    def __init__(self, wrapped: Any):
        self.wrapped, self.model = wrapped, wrapped.get_base_model()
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
        check_adapter(folder)
        return cls(PeftModel.from_pretrained(model, folder, is_trainable=trainable))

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
        torch.manual_seed(seed)
        for layer in self.layers:
            layer.reset_lora_parameters(FIRST, True)

    def factors(self) -> Iterator[tuple[Tensor, Tensor, float]]:
        """Each A, B and s of the updates s·BA."""
        for layer in self.layers:
            for name in layer.lora_A:
                yield layer.lora_A[name].weight, layer.lora_B[name].weight, layer.scaling[name]

    def save(self, folder: Path) -> None:
        """As one adapter. peft would put a second one in a subfolder, which a plain load drops."""
        parts = [
            get_peft_model_state_dict(self.wrapped, adapter_name=name, save_embedding_layers=False)
            for name in self.wrapped.peft_config
        ]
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
        save_file(joined, folder / "adapter_model.safetensors", {"format": "pt"})


def _forward(layer: Any, inputs: Tensor) -> Tensor:
    base, names = layer.base_layer, list(layer.lora_A)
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
