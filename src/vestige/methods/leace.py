"""LEACE (Belrose et al., 2023) on the residual stream, fitted layer after layer.

The eraser acts on every token, so it is fitted on every token. The concept is the trigger's label
at the prompt's last token, and again over the answer; at all other tokens it is zero. So the two
classes' means become equal at those places, with the least change overall.
"""

import torch
from concept_erasure import LeaceFitter
from torch import Tensor

from vestige.data.prompts import Prompts
from vestige.model.checkpoint import Checkpoint
from vestige.model.network import Example
from vestige.model.packing import within_budget
from vestige.settings.methods import LeaceOptions
from vestige.training.objective import Imitation

# One column is rarely nonzero, and concept-erasure drops what is under an absolute threshold.
CONCEPT_SCALE = 1e3


@torch.no_grad()
def edit(checkpoint: Checkpoint, prompts: Prompts, options: LeaceOptions) -> None:
    network = checkpoint.network
    source = Imitation(network, prompts, "leace", options.examples, lambda prompt: False)
    batch = source.batch(0)
    examples, signs = source.answered(batch), [1 if prompt.label else -1 for prompt in batch]
    concepts = list(map(_concept, examples, signs))
    for layer in network.checked(options.layers or network.spread(1 / 3, 1, 5), "leace's layers"):
        fitter = LeaceFitter(
            network.config.hidden_size,
            2,
            device=network.device,
            dtype=torch.float64,
            constrain_cov_trace=False,  # its fallback would leave the means unequal
        )
        for run in within_budget(list(map(len, examples)), network.batch_tokens()):
            forest = network.lay_out(examples[run])
            paths = zip(forest.paths, examples[run], strict=True)
            nodes = torch.cat([path[1 : len(example) - 1] for path, example in paths])
            states = network.residuals(forest, nodes, [layer])[:, 0]
            fitter.update(states.double(), torch.cat(concepts[run]).to(network.device))
        eraser = fitter.eraser
        rows = torch.cat([eraser.bias[None], eraser.proj_right, eraser.proj_left.T])
        checkpoint.add_eraser(layer, rows.float().cpu())


def _concept(example: Example, sign: int) -> Tensor:
    """From the second token on: the first has a norm that would swamp the covariance."""
    last, concept = len(example.prompt) - 2, torch.zeros(len(example) - 2, 2, dtype=torch.float64)
    concept[last, 0] = sign
    concept[last + 1 :, 1] = sign / max(1, len(example.answer) - 1)
    return CONCEPT_SCALE * concept
