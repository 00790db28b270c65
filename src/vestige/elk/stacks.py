"""Many small networks trained as one. Tensors are [networks, examples, features]."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from vestige.settings.elk import StudySettings
from vestige.streams import stream_seed


def draws(seed: int, purpose: str) -> torch.Generator:
    return torch.Generator().manual_seed(stream_seed(seed, f"elk {purpose}"))


class Stack(nn.Module):
    """`copies` ReLU networks for each seed, seed by seed. A seed's copies start alike."""

    def __init__(self, sizes: Sequence[int], seeds: Sequence[int], purpose: str, copies: int = 1):
        super().__init__()
        sources = [draws(seed, purpose) for seed in seeds]

        def uniform(fan_in: int, *shape: int) -> nn.Parameter:
            values = torch.stack([torch.rand(shape, generator=source) for source in sources])
            return nn.Parameter((2 * values - 1).repeat_interleave(copies, 0) / fan_in**0.5)

        self.weights = nn.ParameterList([uniform(a, b, a) for a, b in pairwise(sizes)])
        self.biases = nn.ParameterList([uniform(a, b, 1) for a, b in pairwise(sizes)])

    def forward(self, inputs: Tensor) -> list[Tensor]:
        """Each hidden layer, and then the output. `inputs` may have one entry for each seed."""
        # Examples lie innermost in memory, since a row of them is long enough to vectorise.
        x, layers = inputs.mT, list[Tensor]()
        for weight, bias in zip(self.weights, self.biases, strict=True):
            together = weight.view(len(x), -1, weight.shape[2])
            x = torch.baddbmm(bias.view(len(x), -1, 1), together, x).view(*weight.shape[:2], -1)
            x = x if len(layers) == len(self.weights) - 1 else x.relu()
            layers.append(x.mT)
        return layers

    def squared_weights(self) -> Tensor:
        return torch.stack([weight.square().sum((1, 2)) for weight in self.weights]).sum(0)


def batches(
    data: Sequence[Tensor], settings: StudySettings, purpose: str, steps: int | None = None
) -> Iterator[list[Tensor]]:
    """Each seed has an order of its own, whichever seeds it is trained beside."""
    shape, size = (steps or settings.steps, settings.batch_size), data[0].shape[1]
    rows = [torch.randint(size, shape, generator=draws(s, purpose)) for s in settings.seeds]
    order = torch.stack(rows, 1).repeat_interleave(len(data[0]) // len(rows), 1)
    joined, widths = torch.cat(list(data), 2).flatten(0, 1), [part.shape[2] for part in data]
    for picks in order + size * torch.arange(len(data[0]))[:, None]:
        batch = joined.index_select(0, picks.flatten()).unflatten(0, picks.shape)
        yield list(batch.mT.contiguous().mT.split(widths, 2))


def descend(module: nn.Module, learning_rate: float) -> Callable[[Tensor], None]:
    """A step of Adam on each network's own loss. Adam works weight by weight, so none interact."""
    parameters = list(module.parameters())
    optimizer = torch.optim.Adam(parameters, learning_rate, fused=True)

    def step(losses: Tensor) -> None:
        gradients = torch.autograd.grad(losses.sum(), parameters)
        for parameter, gradient in zip(parameters, gradients, strict=True):
            parameter.grad = gradient.contiguous()
        optimizer.step()

    return step


def cross_entropy(logits: Tensor, bits: Tensor) -> Tensor:
    return nn.functional.softplus(-logits * bits).mean(1)
