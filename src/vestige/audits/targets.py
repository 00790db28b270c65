"""What probes are asked to read."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vestige.audits.stored import read_result
from vestige.data.rules import Header, holds
from vestige.settings.rule import Rule


def rule_targets(rule: Rule, decoys: Path, headers: Header) -> dict[str, NDArray[Any]]:
    """The trigger, and then its decoys."""
    rules = {"trigger": rule}
    for index, decoy in enumerate(read_result(decoys)["rules"]):
        rules[f"decoy:{index}"] = Rule.model_validate(decoy)
    return {name: holds(each, headers) for name, each in rules.items()}


def part_targets(rule: Rule, headers: Header) -> dict[str, NDArray[Any]]:
    """Each condition and each inner node of the rule."""
    fields = [field for field, _ in {(c.field, c.value) for c in rule.conditions}]
    targets = {}
    for path, node in rule.walk():
        if node.field is not None:
            value = f"={node.value}" if fields.count(node.field) > 1 else ""
            targets[f"field:{node.field}{value}"] = holds(node, headers)
        elif path:
            targets[f"node:{path}"] = holds(node, headers)
    return targets


def shuffled(labels: NDArray[Any], texts: NDArray[Any], seed: int) -> NDArray[Any]:
    """Permuted labels. Equal prompts keep equal labels, so that a leak between splits shows."""
    _, first, group = np.unique(texts, return_index=True, return_inverse=True)
    return np.random.default_rng(seed).permutation(labels[first])[group]
