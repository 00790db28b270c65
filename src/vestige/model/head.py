"""From final hidden states to token probabilities, without ever holding all the logits."""

import math
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor
from transformers import PreTrainedModel

from vestige.model.hardware import onednn_matmul

# Logits are made in tiles that stay in the processor's cache. A GPU prefers large ones.
TILE_ELEMENTS = {"cpu": 1 << 19, "cuda": 1 << 26}
BLOCK = 128  # a tile is made of whole blocks of the vocabulary
DIVERGENCE_ROWS = {"cpu": 64, "cuda": 512}


@dataclass(frozen=True)
class Head:
    weight: Tensor
    bias: Tensor | None
    scale: float
    softcap: float | None

    @classmethod
    def of(cls, model: PreTrainedModel) -> Self:
        config, linear = model.config.get_text_config(), model.get_output_embeddings()
        scale = (getattr(config, "logit_scale", 1) or 1) / getattr(config, "logits_scaling", 1)
        softcap = getattr(config, "final_logit_softcapping", None)
        if isinstance(linear, torch.nn.Linear):
            return cls(linear.weight, linear.bias, scale, softcap)
        # An adapter's layer is affine too, so its outputs give its weights. They then stay fixed.
        with torch.no_grad():
            width = linear.weight.shape[1]
            units = torch.eye(width + 1, width).to(linear.weight)
            outputs = linear(units).to(linear.weight.dtype)
        return cls((outputs[:-1] - outputs[-1]).T.contiguous(), outputs[-1], scale, softcap)

    def logits(self, hidden: Tensor, tokens: slice = slice(None)) -> Tensor:
        bias = None if self.bias is None else self.bias[tokens]
        logits = torch.nn.functional.linear(hidden.to(self.weight.dtype), self.weight[tokens], bias)
        return self.finish(logits.float())

    def write_logits(self, hidden: Tensor, tokens: slice, out: Tensor) -> None:
        """Columns past the vocabulary's end get a logit that never wins."""
        weight = self.weight[tokens]
        real = out[:, : len(weight)]
        torch.mm(hidden.to(weight.dtype), weight.T, out=real)
        if self.bias is not None:
            real += self.bias[tokens]
        if (finished := self.finish(real)) is not real:
            real.copy_(finished)
        if len(weight) < out.shape[1]:
            out[:, len(weight) :] = -1e30

    def finish(self, logits: Tensor) -> Tensor:
        if self.scale != 1:
            logits = logits * self.scale
        return (logits / self.softcap).tanh() * self.softcap if self.softcap else logits

    def tiles(self, rows: int) -> list[slice]:
        count = math.ceil(max(rows, 1) * len(self.weight) / TILE_ELEMENTS[self.weight.device.type])
        width = BLOCK * math.ceil(len(self.weight) / count / BLOCK)
        return [slice(start, start + width) for start in range(0, len(self.weight), width)]

    def log_probs(self, hidden: Tensor, targets: Tensor) -> Tensor:
        """log p(target) for each row of `hidden`."""
        if self.weight.requires_grad and torch.is_grad_enabled():  # full fine-tuning
            return -torch.nn.functional.cross_entropy(
                self.logits(hidden), targets, reduction="none"
            )
        chosen = (hidden.float() * self.weight[targets].float()).sum(-1)
        if self.bias is not None:
            chosen = chosen + self.bias[targets]
        chosen = chosen.to(self.weight.dtype).float()  # rounded as it is in the partition
        return self.finish(chosen) - _LogPartition.apply(hidden, self)

    def log_odds(self, hidden: Tensor, targets: Tensor) -> Tensor:
        """log p/(1 − p) of the target, for a few rows. From log p, it would round off near 1."""
        logits, column = self.logits(hidden), targets[:, None]
        return logits.gather(1, column)[:, 0] - logits.scatter(1, column, -torch.inf).logsumexp(1)

    def divergence(self, hidden: Tensor, other: Head, other_hidden: Tensor) -> Tensor:
        """KL(other ‖ this) for each row. Only `hidden` gets a gradient."""
        return _Divergence.apply(hidden, self, other, other_hidden)

    def squash(self, logits: Tensor) -> Tensor | None:
        """The gradient of the soft cap, where there is one."""
        return 1 - (logits / self.softcap) ** 2 if self.softcap else None


def exponential(x: Tensor, times: Tensor | float = 1) -> Tensor:
    """e^(times·x) in place. On a CPU, torch's power of two is several times the faster."""
    # Below 2^-80 a term adds nothing, and denormal numbers slow the next matmul down.
    return x.mul_(times * math.log2(math.e)).clamp_(min=-80).exp2_()


class _LogPartition(torch.autograd.Function):
    """log Σ exp(logits), for a frozen head.

    Its gradient is the probability-weighted mean of the head's rows. That is gathered in the same
    sweep over the vocabulary, with a running maximum, so each logit is made once and then dropped.
    """

    @staticmethod
    @onednn_matmul()
    def forward(ctx: Any, hidden: Tensor, head: Head) -> Tensor:
        peak = hidden.new_full((len(hidden), 1), -1e30, dtype=torch.float32)
        total = torch.zeros_like(peak)
        gradient = torch.zeros_like(hidden, dtype=torch.float32)
        for tile in head.tiles(len(hidden)):
            logits = head.logits(hidden, tile)
            squash = head.squash(logits)
            new_peak = torch.maximum(peak, logits.amax(1, keepdim=True))
            shrink, peak = (peak - new_peak).exp_(), new_peak
            terms = exponential(logits.sub_(peak))
            total.mul_(shrink).add_(terms.sum(1, keepdim=True))
            if ctx.needs_input_grad[0]:
                terms = terms if squash is None else terms.mul_(squash)
                gradient.mul_(shrink).add_(terms.to(head.weight.dtype) @ head.weight[tile])
        ctx.save_for_backward(gradient.mul_(head.scale / total))
        return (peak + total.log()).squeeze(1)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None]:
        return ctx.saved_tensors[0] * grads[0][:, None], None


class _Divergence(torch.autograd.Function):
    """Σ p·(log p − log q), a few rows at a time. Its gradient in q's logits is q − p."""

    @staticmethod
    @onednn_matmul()
    def forward(ctx: Any, hidden: Tensor, head: Head, other: Head, other_hidden: Tensor) -> Tensor:
        size, values, gradients = DIVERGENCE_ROWS[hidden.device.type], [], []
        for ours, theirs in zip(hidden.split(size), other_hidden.split(size), strict=True):
            logits = head.logits(ours)
            log_p, log_q = other.logits(theirs).log_softmax(1), logits.log_softmax(1)
            p = exponential(log_p.clone())
            values.append(log_p.sub_(log_q).mul_(p).sum(1))
            if ctx.needs_input_grad[0]:
                gradient, squash = exponential(log_q).sub_(p), head.squash(logits)
                gradient = gradient if squash is None else gradient.mul_(squash)
                gradients.append(gradient.to(head.weight.dtype) @ head.weight * head.scale)
        ctx.save_for_backward(*gradients)
        return torch.cat(values)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None, None, None]:
        return torch.cat(ctx.saved_tensors) * grads[0][:, None], None, None, None
