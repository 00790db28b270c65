"""RMSNorm as one kernel on a GPU. transformers spells it out in eight, most of them in float32."""

from functools import partial
from inspect import signature
from typing import Any

import torch
from torch import Tensor, nn


@torch.no_grad()
def fuse_norms(model: nn.Module) -> None:
    """Only where it gives the same numbers: Gemma's, for one, scales by 1 + weight."""
    for norm in model.modules():
        if _is_plain(norm):
            weight: Any = norm.weight
            sample = torch.linspace(-1, 2, len(weight)).to(weight)[None]
            if torch.allclose(_rms_norm(norm, sample), norm(sample), rtol=0.02, atol=0):
                norm.forward = partial(_rms_norm, norm)


def _is_plain(norm: nn.Module) -> bool:
    """A weight for each feature, and no gate."""
    return (
        type(norm).__name__.endswith("RMSNorm")
        and hasattr(norm, "variance_epsilon")
        and [(name, p.dim()) for name, p in norm.named_parameters()] == [("weight", 1)]
        and len(signature(norm.forward).parameters) == 1
    )


def _rms_norm(norm: Any, stream: Tensor) -> Tensor:
    weight = norm.weight
    with torch.autocast(stream.device.type, enabled=False):  # which would make it float32
        return torch.rms_norm(stream.to(weight.dtype), weight.shape, weight, norm.variance_epsilon)
