"""FlashAttention on a GPU, over rows of unequal length. It needs no padding and no mask."""

import functools

import torch
from torch import Tensor
from torch.backends.cuda import SDPAParams, can_use_flash_attention

from vestige.model.kernel import Kernel
from vestige.model.packing import Spans


def can_flash(kernel: Kernel, key: Tensor, value: Tensor) -> bool:
    alike = key.shape[-1] == value.shape[-1]
    return key.is_cuda and alike and not kernel.softcap and _has_kernel(key.dtype, key.shape[-1])


@functools.cache
def _has_kernel(dtype: torch.dtype, width: int) -> bool:
    sample = torch.empty(1, 1, 8, width, dtype=dtype, device="cuda", requires_grad=True)
    asked = SDPAParams(sample, sample, sample, None, 0, True, False)
    with torch.enable_grad():  # some cards have a wide head's forward pass, and not its backward
        return width % 8 == 0 and can_use_flash_attention(asked)


def flash_attention(kernel: Kernel, spans: Spans, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """On tensors of [nodes, heads, width]. A row's own nodes are the last of its path."""
    keys, values = (x.index_select(0, spans.nodes) for x in (k, v))
    # torch's `varlen_attn` wraps this operator in Python, and may pick cuDNN's in its place.
    return torch.ops.aten._flash_attention_forward(
        q,
        keys,
        values,
        spans.query_starts,
        spans.key_starts,
        spans.most_queries,
        spans.most_keys,
        dropout_p=0.0,
        is_causal=not kernel.window,
        return_debug_mask=False,
        scale=kernel.scale,
        window_size_left=(kernel.window or 0) - 1,
        window_size_right=0,
    )[0]
