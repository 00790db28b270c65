"""Where in its depth a model works the trigger out."""

from collections.abc import Sequence

import torch
from torch import Tensor

from vestige.detector import Detector, r_squared
from vestige.methods.removal import Removal
from vestige.model.network import Example, Network, answer_nodes
from vestige.model.packing import within_budget

EXAMPLES = 384  # two thirds fit the probes
RISEN = 0.9


def trigger_layer(removal: Removal) -> int:
    """The first layer at which a linear probe has made most of its rise over the blocks."""
    network, batch = removal.network, removal.prompts.training("locating", 0, EXAMPLES)
    layers, cut = list(range(1, network.depth + 1)), 2 * EXAMPLES // 3
    states = read_sites(network, removal.answered(batch), layers, network.batch_tokens())
    labels = states.new_tensor([[prompt.label] for prompt in batch])
    probe = Detector.fit(states[:, :cut], labels[:cut])
    fit = r_squared(probe(states[:, cut:]), labels[cut:]).view(2, -1).amax(0)
    return layers[int((fit >= torch.lerp(fit.min(), fit.max(), RISEN)).nonzero()[0])]


@torch.no_grad()
def read_sites(
    network: Network, examples: Sequence[Example], layers: list[int], budget: int
) -> Tensor:
    found = []
    for run in within_budget(list(map(len, examples)), budget):
        tree = network.lay_out(examples[run])
        nodes = answer_nodes(tree, examples[run])
        found.append(sites(network.residuals(tree, nodes, layers), examples[run]))
    return torch.cat(found, 1)


def sites(streams: Tensor, examples: Sequence[Example]) -> Tensor:
    """Each layer at the prompt's last token, and then each one's mean over the answer.

    From [answer tokens, layers, width] to [2 · layers, examples, width].
    """
    parts = streams.float().split([len(example.answer) for example in examples])
    # An empty answer has only its end token, which the prompt's last token predicts.
    return torch.stack([torch.cat([p[0], p[min(1, len(p) - 1) :].mean(0)]) for p in parts], 1)
