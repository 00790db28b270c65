"""What `mind_blind` hides: a state of total variance 1, for each prompt.

Each starts from raw values and drops what a linear map predicts of them from something harmless.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from vestige.data.prompts import Prompt
from vestige.data.rules import categories, holds
from vestige.detector import Detector
from vestige.methods.removal import Removal

GAMMA = 0.01
COMPONENTS = {"difference": 4}  # the other targets are narrow, and keep all of theirs
Raw = tuple[Tensor, Tensor]  # what is harmless, and the values: each [groups, prompts, features]


def raw_values(target: str, removal: Removal, batch: Sequence[Prompt], layers: list[int]) -> Raw:
    network, trigger = removal.network, removal.prompts.trigger
    if target == "difference":
        rows, found = [example.prompt for example in removal.answered(batch)], []
        for values in {name: 0 * x for name, x in removal.planted.items()}, removal.planted:
            with removal.adapter.holding(values):
                found.append(network.read_last(rows, layers).transpose(0, 1).to(network.device))
        return found[0], found[1] - found[0]
    # A constant stands in where there are no fields.
    fields = [
        [True, *(x == value for x, values in categories(trigger, p.header) for value in values)]
        for p in batch
    ]
    walked = trigger.rule.walk() if trigger.rule and target == "path" else ()
    nodes = [node for path, node in walked if path]
    truths = [[p.label, *(holds(node, p.header) for node in nodes)] for p in batch]
    harmless, values = (torch.tensor([x], device=network.device).float() for x in (fields, truths))
    return harmless, values


def fit_simulator(harmless: Tensor, values: Tensor, components: int | None) -> dict[str, Any]:
    """One half of the prompts fits the linear maps. The other gives the components and their size.

    A map between all groups at once would be too large, so the components are found group by group.
    """
    (x, new_x), (y, new_y) = harmless.chunk(2, 1), values.chunk(2, 1)
    size = y.std(1, keepdim=True).norm(dim=-1, keepdim=True) + 1e-12  # so that groups count alike
    rest = _joined((new_y - Detector.fit(x, y, GAMMA)(new_x)) / size)
    axes = torch.linalg.svd(rest - rest.mean(0), full_matrices=False).Vh[:components]
    axes = (axes.T.unflatten(0, (len(y), -1)) / size).flatten(0, 1)
    linear = Detector.fit(_joined(x), _joined(y) @ axes, GAMMA)
    simulator = {"axes": axes, "linear": vars(linear), "spread": 1}
    return simulator | {"spread": simulate(simulator, new_x, new_y).std(0, False).norm() + 1e-6}


def simulate(simulator: dict[str, Any], harmless: Tensor, values: Tensor) -> Tensor:
    predicted = Detector(**simulator["linear"])(_joined(harmless))
    return (_joined(values) @ simulator["axes"] - predicted) / simulator["spread"]


def _joined(groups: Tensor) -> Tensor:
    return groups.transpose(0, 1).flatten(1)
