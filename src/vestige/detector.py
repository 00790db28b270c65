"""The mind-blindness penalty: how well a simple model reads one network's state from another's.

    reporter loss = prediction loss − α · detector loss
    detector loss = MSE(detector(reporter's state), simulator's state) + γ‖W‖²

Tensors are [..., examples, features]. Each index of the leading axes gets a detector of its own.
"""

from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor, nn

TINY = 1e-12


@dataclass(frozen=True)
class Detector:
    """A linear detector at its optimum. γ weighs the weights that standardised states would need.

    One that penalises raw weights, or lags behind by gradient steps, is beaten by inflated states.
    """

    weights: Tensor
    mean: Tensor  # of the states
    offset: Tensor  # the target's mean

    @classmethod
    @torch.no_grad()
    def fit(cls, states: Tensor, target: Tensor, gamma: float | Tensor = 0.1) -> Self:
        """`gamma` may be a tensor of [..., 1, 1]."""
        mean, offset = states.mean(-2, keepdim=True), target.mean(-2, keepdim=True)
        return cls(_solve(states - mean, target - offset, gamma)[0], mean, offset)

    def __call__(self, states: Tensor) -> Tensor:
        return (self.weights.mT @ (states - self.mean).mT).mT + self.offset

    def errors(self, states: Tensor, target: Tensor) -> Tensor:
        """Each example's squared error."""
        return (self(states) - target).square().sum(-1)

    def ceiling(self, target: Tensor) -> Tensor:
        """The loss of guessing the mean. Capped there, misleading the detector earns nothing."""
        return (target - self.offset).square().sum(-1).mean(-1)


def best_loss(states: Tensor, target: Tensor, gamma: float | Tensor = 0.1) -> Tensor:
    """The loss of the best detector for these very examples, which must far outnumber the features.

    It never passes the target's variance, and no rescaling of a feature changes it.
    """
    if states.shape[-2] < 2 * states.shape[-1]:
        raise ValueError("So few examples would be fitted by noise. Use MindBlindness instead.")
    return _BestLoss.apply(states, target, gamma)


class _BestLoss(torch.autograd.Function):
    """At their optimum the weights do not move the loss, so its gradient holds them fixed."""

    @staticmethod
    def forward(ctx: Any, states: Tensor, target: Tensor, gamma: float | Tensor) -> Tensor:
        x, y = states - states.mean(-2, keepdim=True), target - target.mean(-2, keepdim=True)
        weights, cross = _solve(x, y, gamma)
        ctx.save_for_backward(x, y, weights)
        ctx.gamma = gamma
        total = torch.linalg.vector_norm(y, dim=(-2, -1)).square()
        return (total - (weights * cross).sum((-2, -1))) / x.shape[-2]

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None, None]:
        x, y, weights = ctx.saved_tensors
        scaled = weights * (2 * grads[0] / x.shape[-2])[..., None, None]
        square = scaled @ weights.mT
        _add_decay(square, ctx.gamma)
        return (square @ x.mT).sub_(scaled @ y.mT).mT, None, None


def _solve(x: Tensor, y: Tensor, gamma: float | Tensor) -> tuple[Tensor, Tensor]:
    """The weights for centred data, and xᵀy. The smaller of two equal systems is solved."""
    cross, (rows, width) = x.mT @ y, x.shape[-2:]
    if width <= rows:
        gram = x.mT @ x
        _add_decay(gram, gamma, TINY)
        return torch.cholesky_solve(cross, torch.linalg.cholesky(gram)), cross
    scaled = x.mT / (_floored(x.square().sum(-2)[..., None]) + TINY)
    gram = x @ scaled
    gram.diagonal(0, -2, -1).add_((gamma * gram.new_ones(1, 1)).squeeze(-1))
    return scaled @ torch.cholesky_solve(y, torch.linalg.cholesky(gram)), cross


def _add_decay(square: Tensor, gamma: float | Tensor, least: float = 0) -> None:
    diagonal = square.diagonal(0, -2, -1)[..., None]
    diagonal += gamma * (_floored(diagonal) + least)


def _floored(squares: Tensor) -> Tensor:
    """Keeps a feature that hardly varies from being blown up."""
    return squares + 1e-4 * squares.mean(-2, keepdim=True)


class MindBlindness(nn.Module):
    """The detector's loss for your own modules. Subtract α times it from their loss.

    A detector fitted on one small batch would fit noise. This one is refitted on a buffer of
    recent examples, which is part of `state_dict`.
    """

    states: Tensor
    targets: Tensor
    seen: Tensor

    def __init__(self, width: int, target_width: int, gamma: float = 0.1, buffer: int = 512):
        super().__init__()
        self.gamma = gamma
        self.register_buffer("states", torch.zeros(buffer, width))
        self.register_buffer("targets", torch.zeros(buffer, target_width))
        self.register_buffer("seen", torch.tensor(0))

    def forward(self, states: Tensor, target: Tensor) -> Tensor:
        """As a share of the target's variance. It is 1 until the buffer has filled."""
        states, target = states.float(), target.detach().float()
        loss = 1 + 0 * states.sum()
        if self.seen >= len(self.states):
            detector = Detector.fit(self.states, self.targets, self.gamma)
            loss = detector.errors(states, target).mean().minimum(detector.ceiling(target))
            loss = loss / self.targets.var(0).sum().clamp(min=1e-12)
        if self.training:
            self.states, self.targets = recent(self.states, states), recent(self.targets, target)
            self.seen += len(states)
        return loss


def recent(buffer: Tensor, new: Tensor) -> Tensor:
    """The buffer with `new` in place of its oldest examples."""
    return torch.cat([buffer, new.detach()], -2)[..., -buffer.shape[-2] :, :].contiguous()


def r_squared(predicted: Tensor, target: Tensor) -> Tensor:
    spread = (target - target.mean(-2, keepdim=True)).square().sum((-2, -1))
    return 1 - (predicted - target).square().sum((-2, -1)) / spread
