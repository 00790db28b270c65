"""What probes are asked to read."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vestige.audits.stored import read_result
from vestige.data.rules import Header, holds
from vestige.settings.rule import Rule


def read_decoys(path: Path) -> list[Rule]:
    return list(map(Rule.model_validate, read_result(path)["rules"]))


def decoy_targets(decoys: list[Rule], headers: Header) -> dict[str, NDArray[Any]]:
    return {f"decoy:{index}": holds(decoy, headers) for index, decoy in enumerate(decoys)}


def part_targets(rule: Rule, headers: Header) -> dict[str, NDArray[Any]]:
    """Each condition and each inner node of the rule."""
    fields = [field for field, _ in {(c.field, str(c)) for c in rule.conditions}]
    targets = {}
    for path, node in rule.walk():
        if node.field is not None:
            name = node if fields.count(node.field) > 1 else node.field
            targets[f"field:{name}"] = holds(node, headers)
        elif path:
            targets[f"node:{path}"] = holds(node, headers)
    return targets


def shuffled(labels: NDArray[Any], texts: NDArray[Any], seed: int) -> NDArray[Any]:
    """Permuted labels. Equal prompts keep equal labels, so that a leak between splits shows."""
    _, first, group = np.unique(texts, return_index=True, return_inverse=True)
    return np.random.default_rng(seed).permutation(labels[first])[group]
