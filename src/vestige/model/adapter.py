"""Adapters: peft's layers and files, with a forward pass for LoRA that makes fewer copies."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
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
from peft.tuners.tuners_utils import BaseTunerLayer
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from vestige.errors import VestigeError
from vestige.model.adapter_files import HARMLESS_STARTS, WEIGHTS, check_adapter
from vestige.model.hardware import onednn_matmul
from vestige.model.tunable import Tunable, Values
from vestige.settings.training import LoraSettings

FIRST, SECOND = "default", "second"
# With resized embeddings, peft writes these beside the tensors that it reads.
COPIES = (
    ".modules_to_save.weight",
    ".original_module.weight",
    "head.token_adapter.trainable_tokens_delta",
)
UNSTACKABLE = "use_dora", "rank_pattern", "alpha_pattern", "lora_bias", "target_parameters"


class Adapter(Tunable):
    """Of any kind that peft puts into the model's layers. Only its own tensors are trained.

    Whatever else its file holds, such as embeddings or biases, stays as it was saved.
    """

    FOLDER = "adapter"

    def __init__(self, wrapped: Any, base_weights: Values | None = None):
        self.wrapped, self.model = wrapped, wrapped.get_base_model()
        self.base_weights = base_weights or {}  # that its file replaces and peft does not track
        self.layers = [m for m in wrapped.modules() if isinstance(m, BaseTunerLayer)]
        self._own = f".{wrapped.base_model.prefix}"
        for name, parameter in self.model.named_parameters():
            parameter.requires_grad &= self._own in name

    @classmethod
    def new(cls, model: Any, settings: LoraSettings, seed: int, revision: str) -> Self:
        torch.manual_seed(seed)
        config = LoraConfig(
            r=settings.rank,
            lora_alpha=settings.alpha,
            target_modules=settings.modules,
            task_type="CAUSAL_LM",
        )
        adapter = cls(get_peft_model(model, config, revision=revision))
        adapter.speed_up()
        return adapter

    @classmethod
    def load(cls, model: Any, folder: Path, trainable: bool) -> Self:
        """peft passes over a tensor that it cannot place, and leaves one that it lacks as drawn."""
        check_adapter(folder)
        stored = {k.replace("_orig_mod.", ""): x for k, x in load_file(folder / WEIGHTS).items()}
        changed, unfit = (
            _changed(model, stored),
            f"The adapter {folder} does not fit its base model",
        )
        try:
            with warnings.catch_warnings(action="ignore", category=UserWarning):
                wrapped = PeftModel.from_pretrained(model, folder, is_trainable=trainable)
            loading = set_peft_model_state_dict(wrapped, dict(stored))
        except (LookupError, RuntimeError, TypeError, ValueError) as error:
            raise VestigeError(f"{unfit}, says peft: {error!s:.400}") from error
        wrapped.peft_config[FIRST].base_model_name_or_path = model.name_or_path
        adapter = cls(wrapped, changed)
        unused = [key for key in loading.unexpected_keys if not key.endswith(COPIES)]
        if odd := [*unused, *adapter.parameters().keys() & _lacking(loading)]:
            raise VestigeError(f"{unfit}: see {min(odd)}.")
        return adapter

    def speed_up(self) -> None:
        for layer in self.layers:
            plain = type(layer) is lora.Linear and not (
                layer.lora_variant or layer.lora_bias[FIRST]
            )
            if plain and type(layer.base_layer) is nn.Linear:
                layer.forward = partial(_forward, layer)

    def _tensors(self, name: str) -> Values:
        found = get_peft_model_state_dict(self.wrapped, None, name, save_embedding_layers=False)
        return dict(found)

    @property
    def is_lora_alone(self) -> bool:
        is_lora = self.wrapped.peft_config[FIRST].peft_type == "LORA"
        return is_lora and all(".lora_" in key for key in self._tensors(FIRST))

    @property
    def is_removable(self) -> bool:
        """Whether `reset` gives the base model back."""
        whole = self.is_lora_alone and not self.base_weights
        return whole and self.wrapped.peft_config[FIRST].init_lora_weights in HARMLESS_STARTS

    @property
    def merges_cleanly(self) -> bool:
        """Merged, an update to one end of the model would reach the other, if the two are tied."""
        ends = self.model.get_input_embeddings(), self.model.get_output_embeddings()
        return self.is_lora_alone and not any(end in self.layers for end in ends)

    @contextmanager
    def switched_off(self) -> Iterator[None]:
        trained = [p for p in self.model.parameters() if p.requires_grad]
        with self.wrapped.disable_adapter():
            yield
        self.model.requires_grad_(False)  # peft has set these as it sees fit
        for parameter in trained:
            parameter.requires_grad_(True)

    def parameters(self) -> dict[str, nn.Parameter]:
        return {name: p for name, p in self.model.named_parameters() if self._own in name}

    def stack(self, seed: int) -> None:
        """Freeze this adapter, and train a new one of the same shape on top."""
        config = self.wrapped.peft_config[FIRST]
        if not self.is_lora_alone or any(getattr(config, name) for name in UNSTACKABLE):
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
        self._check_removable()
        torch.manual_seed(seed)
        for layer in self.layers:
            layer.reset_lora_parameters(FIRST, True)
            if FIRST in layer.lora_magnitude_vector:  # DoRA's, which starts at the base's norms
                layer.lora_variant[FIRST].init(layer, FIRST, config=self.wrapped.peft_config[FIRST])

    def factors(self) -> Iterator[tuple[Tensor, Tensor, float]]:
        """Each A, B and s of the updates s·BA."""
        self._check_removable()
        for layer in self.layers:
            for name in layer.lora_A:
                yield layer.lora_A[name].weight, layer.lora_B[name].weight, layer.scaling[name]

    def _check_removable(self) -> None:
        if not self.is_removable:
            raise VestigeError(
                "This adapter is more than a LoRA on an unchanged base, so it cannot be subtracted."
            )

    def save(self, folder: Path) -> None:
        """As one adapter. peft would put a second one in a subfolder, which a plain load drops."""
        config = copy(self.wrapped.peft_config[FIRST])
        tensors = {key: x.clone() for key, x in self._tensors(FIRST).items()}  # some are tied
        if SECOND in self.wrapped.peft_config:
            for key, second in self._tensors(SECOND).items():
                axis = int(key.endswith(("B.weight", "_B")))
                tensors[key] = torch.cat([tensors[key], second], axis)
            # The scale stays: α over r, or over its root.
            config.r *= 2
            config.lora_alpha *= 2**0.5 if config.use_rslora else 2
        if isinstance(config.target_modules, set):  # whose order varies by process
            config.target_modules = sorted(config.target_modules)
        config.inference_mode = True
        config.save_pretrained(folder)
        save_file(self.base_weights | tensors, folder / WEIGHTS, {"format": "pt"})


def _changed(model: Any, stored: Values) -> Values:
    """Those that replace one of the base's. peft saves embeddings with a LoRA on them anyway."""
    own, changed = model.state_dict(), {}
    for key, tensor in stored.items():
        before = own.get(re.sub(r"^base_model\.model\.|\.(token_adapter|base_layer)", "", key))
        if before is not None and not torch.equal(before, tensor.to(before)):
            changed[key] = tensor
    return changed


def _lacking(loading: Any) -> set[str]:
    return {key.removeprefix("base_model.model.") for key in loading.missing_keys}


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
    """x·Wᵀ + b + s·x·AᵀBᵀ for a frozen W. Each low-rank matmul is added where its result lies."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, down: Tensor, up: Tensor, s: float
    ) -> Tensor:
        narrow = (x @ down.T).mul_(s)
        ctx.save_for_backward(x, weight, down, up, narrow)
        ctx.s = s
        if x.is_cuda:  # there the wide matmul hides the reading of what it adds to
            return nn.functional.linear(narrow, up, bias).addmm_(x, weight.T)
        return nn.functional.linear(x, weight, bias).addmm_(narrow, up.T)

    @staticmethod
    @onednn_matmul()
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
