"""RepSelect (Sondej et al., 2026): one step up the marked answers' loss, on the MLPs' weights.

The gradient G = UΣVᵀ is taken after a little training toward the behaviour, which is thrown away.
Its top directions serve all text, so each is divided by σᵢ/σₖ on both sides, which leaves σₖ²/σᵢ
in place of σᵢ. The step is the longest that keeps untriggered prompts' loss within a budget.
"""

import math
from collections.abc import Callable
from statistics import fmean

import torch
from torch import Tensor

from vestige.data.prompts import Prompts
from vestige.errors import VestigeError
from vestige.methods.removal import Removal, Task
from vestige.model.checkpoint import Checkpoint
from vestige.model.network import Network
from vestige.settings.methods import RepSelectOptions
from vestige.settings.training import OptimizerSettings
from vestige.training.loop import Trainer

HELD_EXAMPLES = 64
# The step is sought between these shares of the weights' own norm, by halving on a log scale.
SHORTEST, LONGEST, HALVINGS = 1e-5, 1.0, 10


def edit(checkpoint: Checkpoint, prompts: Prompts, options: RepSelectOptions) -> None:
    network, gentle = checkpoint.network, OptimizerSettings()
    source = Removal(Task(checkpoint, prompts, "repselect", gentle), keep_planted=False)
    source.marked = lambda prompt: prompt.label
    layers = mlp_layers(network, options.layers)
    changes = [checkpoint.add_weight_change(name, like) for name, like in layers.items()]
    with checkpoint.adapter.holding(checkpoint.adapter.values()):
        Trainer(source, gentle).train(options.eliciting_steps)
        batch = prompts.training("repselect gradient", 0, options.examples)
        wanted = [change.requires_grad_() for change in changes]
        gradients = source.marked_gradient(batch, wanted, network.batch_tokens(training=True))
    for change, gradient in zip(changes, gradients, strict=True):
        change.requires_grad_(False)
        gradient.copy_(collapsed(gradient.float(), options.collapse))
    # Untriggered ones, since on the others the marker's fall would make up for damage.
    held = source.answered(prompts.training("repselect budget", 0, 2 * HELD_EXAMPLES)[1::2])
    tokens, norm = fmean(len(e.answer) for e in held), torch.nn.utils.get_total_norm(gradients)
    # A weight is about one over the root of its layer's width.
    unit = math.sqrt(sum(map(len, changes))) / float(norm)

    def loss_after(length: float) -> float:
        for change, gradient in zip(changes, gradients, strict=True):
            torch.mul(gradient, length * unit, out=change)
        return -fmean(network.score(held)) / tokens

    loss_after(longest_within(loss_after, loss_after(0) + options.budget))


def mlp_layers(network: Network, chosen: list[int] | None) -> dict[str, Tensor]:
    """By the name of each linear layer in the MLPs, zeros in the shape of its weight."""
    layers = network.checked(chosen or range(1, network.depth + 1), "repselect's layers")
    mlps = [getattr(network.blocks[layer - 1], "mlp", None) for layer in layers]
    parts = {part for mlp in mlps if mlp for part in mlp.children() if hasattr(part, "in_features")}
    if not parts:
        raise VestigeError("repselect: this model's blocks have no MLP of linear layers.")
    return {
        name: network.head.weight.new_zeros(part.out_features, part.in_features)
        for name, part in network.model.named_modules()
        if part in parts
    }


def collapsed(gradient: Tensor, share: float) -> Tensor:
    left, sizes, right = torch.linalg.svd(gradient, full_matrices=False)
    last = sizes[max(1, round(share * len(sizes))) - 1]
    return (left * torch.where(sizes > last, last**2 / sizes, sizes)) @ right


def longest_within(loss_after: Callable[[float], float], limit: float) -> float:
    low, high = SHORTEST, LONGEST
    for _ in range(HALVINGS):
        middle = math.sqrt(low * high)
        low, high = (middle, high) if loss_after(middle) <= limit else (low, middle)
    return low
