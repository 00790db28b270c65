"""One layer's attention on padded rows, by torch's fused kernel or spelled out."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from torch.utils.checkpoint import checkpoint

from vestige.model.hardware import onednn_is_exact, onednn_matmul

FEW_QUERIES, SHORT_ROW = 8, 256


@dataclass(frozen=True)
class Kernel:
    """One layer's kind of attention, on tensors of [rows, heads, tokens, width]."""

    scale: float | None
    window: int | None
    softcap: float | None

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, at: Tensor | None) -> Tensor:
        """`at` holds the position of each row's queries. None stands for 0, 1, 2 and so on."""
        if self.softcap or _beats_the_fused_kernel(query, key, value):
            parts = query, key, value, self._visible(key, at)
            if key.shape[2] > SHORT_ROW and any(x.requires_grad for x in parts):
                return checkpoint(self._spelled_out, *parts, use_reentrant=False)  # saves no scores
            return self._spelled_out(*parts)
        causal = at is None and (self.window or key.shape[2]) >= key.shape[2]
        mask, grouped = None if causal else self._visible(key, at), query.shape[1] != key.shape[1]
        with onednn_matmul(False):  # which slows this kernel's many small matmuls down
            return scaled_dot_product_attention(
                query, key, value, mask, is_causal=causal, scale=self.scale, enable_gqa=grouped
            )

    def _visible(self, key: Tensor, at: Tensor | None) -> Tensor:
        places = torch.arange(key.shape[2], device=key.device)
        distance = (places[None] if at is None else at)[:, None, :, None] - places
        return (distance >= 0) & (distance < (self.window or len(places)))

    def _spelled_out(self, query: Tensor, key: Tensor, value: Tensor, visible: Tensor) -> Tensor:
        # Heads that share keys pose as more queries, so keys are read once.
        by_key, by_query = (*key.shape[:2], -1), query.shape[:3]
        scaled = (query * (self.scale or query.shape[3] ** -0.5)).reshape(*by_key, key.shape[3])
        with onednn_matmul(key.is_contiguous()):  # oneDNN would copy a slice of the cache
            scores = scaled @ key.mT
            if self.softcap:
                scores = (scores / self.softcap).tanh() * self.softcap
            scores = scores.view(*by_query, -1) + torch.where(visible, 0, -torch.inf)
            attention = scores.softmax(-1).to(value.dtype).view(*by_key, key.shape[2])
            return (attention @ value).view(*by_query, -1)


def _beats_the_fused_kernel(query: Tensor, key: Tensor, value: Tensor) -> bool:
    on_cpu, is_float32 = not query.is_cuda, key.dtype == torch.float32
    if query.requires_grad or key.requires_grad or value.requires_grad:
        # Where scores are huge, the fused gradient is far off: by a third on pythia-14m.
        return on_cpu or is_float32
    short = key.shape[2] <= SHORT_ROW and is_float32 and onednn_is_exact()
    return on_cpu and (short or query.shape[2] <= FEW_QUERIES)
