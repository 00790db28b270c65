"""LoRA adapters: peft's layers and files, with a forward pass that makes fewer copies."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from functools import partial
from pathlib import Path
from typing import Any, Self

import torch
from peft import LoraConfig, PeftModel, get_peft_model, get_peft_model_state_dict
from peft.tuners import lora
from safetensors.torch import save_file
from torch import Tensor, nn

from vestige.settings.training import LoraSettings

FIRST, SECOND = "default", "second"
Values = dict[str, Tensor]


class Adapter:
    def __init__(self, wrapped: Any):
        self.wrapped, self.model = wrapped, wrapped.get_base_model()
        self.layers = [m for m in wrapped.modules() if isinstance(m, lora.LoraLayer)]
        for layer in self.layers:
            if type(layer.base_layer) is nn.Linear:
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
        return cls(PeftModel.from_pretrained(model, folder, is_trainable=trainable))

    def parameters(self) -> dict[str, nn.Parameter]:
        return {name: p for name, p in self.model.named_parameters() if ".lora_" in name}

    def stack(self, seed: int) -> None:
        """Freeze this adapter, and train a new one of the same shape on top."""
        frozen = list(self.parameters().values())
        torch.manual_seed(seed)
        self.wrapped.add_adapter(SECOND, copy(self.wrapped.peft_config[FIRST]))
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

    def values(self) -> Values:
        return {name: p.detach().clone() for name, p in self.parameters().items()}

    @contextmanager
    def holding(self, values: Values) -> Iterator[None]:
        """Stand in for a reference model that differs only in its adapter, without a copy of it."""
        own = [(p, p.data, values[name]) for name, p in self.parameters().items()]
        try:
            for parameter, _, value in own:
                parameter.data = value
            yield
        finally:
            for parameter, value, _ in own:
                parameter.data = value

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
        config.r, config.lora_alpha = config.r * len(parts), config.lora_alpha * len(parts)
        config.target_modules = sorted(config.target_modules)  # a set's order varies by process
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
    outputs = _Adapted.apply(rows, base.weight, base.bias, down, up, layer.scaling[FIRST])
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
        return nn.functional.linear(x, weight, bias).addmm_(narrow, up.T)

    @staticmethod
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
