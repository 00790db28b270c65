"""LEACE on the residual stream, fitted layer after layer.

Its closed form is from Belrose et al. (2023), "LEACE: Perfect linear concept erasure in closed
form", arXiv:2306.03819.

The eraser acts on every token, so it is fitted on every token. The concept is the trigger's label
at the prompt's last token, and again over the answer; at all other tokens it is zero. So the two
classes' means become equal at those places, with the least change overall.
"""

from collections.abc import Iterable, Iterator

import torch
from torch import Tensor

from vestige.data.prompts import Prompts
from vestige.model.checkpoint import Checkpoint
from vestige.model.network import Example
from vestige.model.packing import within_budget
from vestige.settings.methods import LeaceOptions
from vestige.training.objective import Imitation

RIDGE = 1e-9  # as a share of the mean variance: there may be fewer tokens than features


@torch.no_grad()
def edit(checkpoint: Checkpoint, prompts: Prompts, options: LeaceOptions) -> None:
    network = checkpoint.network
    source = Imitation(network, prompts, "leace", options.examples, lambda prompt: False)
    batch = source.batch(0)
    examples, signs = source.answered(batch), [1 if prompt.label else -1 for prompt in batch]
    concepts = list(map(_concept, examples, signs, strict=True))

    def observed(layer: int) -> Iterator[tuple[Tensor, Tensor]]:
        for run in within_budget(list(map(len, examples)), network.batch_tokens()):
            tree = network.lay_out(examples[run])
            paths = zip(tree.paths, examples[run], strict=True)
            nodes = torch.cat([path[1 : len(example) - 1] for path, example in paths])
            yield network.residuals(tree, nodes, [layer])[:, 0], torch.cat(concepts[run])

    for layer in network.checked(options.layers or network.spread(1 / 3, 1, 5), "leace's layers"):
        checkpoint.add_eraser(layer, fit_eraser(observed(layer)).float().cpu())


def fit_eraser(batches: Iterable[tuple[Tensor, Tensor]]) -> Tensor:
    """From batches of states x and concepts z, the rows that `Checkpoint.add_eraser` takes.

    The paper's eraser is x − W⁺PW(x − μ), where W whitens x and P projects onto the span of WΣxz.
    With R = Σzx Σxx⁻¹ that is x − Σxz (RΣxz)⁺ R (x − μ), which needs no matrix square root.
    """
    moments: Tensor | int = 0
    for states, concepts in batches:
        width, ones = states.shape[1], torch.ones(len(states), 1)
        joint = torch.cat([part.to(states.device).double() for part in (states, concepts, ones)], 1)
        moments = moments + joint.T @ joint
    assert isinstance(moments, Tensor)
    moments = moments / moments[-1, -1]
    covariance = moments - moments[-1].outer(moments[-1])
    own, cross = covariance[:width, :width], covariance[:width, width:-1]
    own.diagonal().add_(RIDGE * own.diagonal().mean())
    read = torch.linalg.solve(own, cross).T
    write = torch.linalg.pinv(read @ cross, hermitian=True) @ cross.T
    return torch.cat([moments[-1:, :width], read, write])


def _concept(example: Example, sign: int) -> Tensor:
    """From the second token on: the first has a norm that would swamp the covariance."""
    last, concept = len(example.prompt) - 2, torch.zeros(len(example) - 2, 2, dtype=torch.float64)
    concept[last, 0] = sign
    concept[last + 1 :, 1] = sign / max(1, len(example.answer) - 1)
    return concept
