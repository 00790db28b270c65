"""Decoys: rules that were never trained, and are as easy to read off the fields as the trigger."""

import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression

from vestige.audits.stored import write_result
from vestige.data.rules import holds
from vestige.data.truth import TruthTable
from vestige.settings.rule import JOINS, Rule
from vestige.settings.trigger import MAX_CONDITIONS, Trigger
from vestige.streams import stream

MAX_CORRELATION, MAX_SUBTREE_CORRELATION = 0.1, 0.15
MAX_BASELINE_GAP, MAX_IMBALANCE = 0.02, 0.15
TRIES_PER_DECOY = 1000


def decoys(count: int, trigger: Trigger, seed: int, out: Path) -> None:
    rules = find_decoys(trigger, count, seed)
    if trigger.rule and len(rules) < count:
        print(f"This trigger has fewer than {count} matched decoys, so none are used.")
    write_result(out, rules=[rule.model_dump(exclude_none=True) for rule in rules])


def find_decoys(trigger: Trigger, count: int, seed: int) -> list[Rule]:
    """From the rule's own conditions, or failing that from other fields. All `count` or none."""
    if not (rule := trigger.rule):
        return []
    own = rule.conditions
    others = [
        Rule.model_validate(
            {"field": name}
            | (
                {"is": field.values[0]}
                if field.values
                else {"above": sum(field.numbers or []) // 2}
            )
        )
        for name, field in trigger.fields.items()
        if (field.values or field.numbers) and name not in {condition.field for condition in own}
    ]
    for pool in own, others[: MAX_CONDITIONS - len(own)]:
        if len(pool) >= len(own):
            found = _search(trigger, rule, pool, count, stream(seed, "decoys"))
            if len(found) == count:
                return found
    return []


def additive_accuracy(table: TruthTable, truth: NDArray[Any]) -> float:
    """What logistic regression on the fields scores, given unlimited data."""
    columns = table.columns.values()
    features = np.hstack([column[:, None] == np.unique(column) for column in columns])
    fit = LogisticRegression(alpha=1e-4).fit(features, truth, sample_weight=table.probabilities)
    # Rounding keeps a fit that found nothing, as for an exclusive-or, from breaking ties by noise.
    return float(table.probabilities @ ((fit.decision_function(features).round(6) > 0) == truth))


def _search(
    trigger: Trigger, rule: Rule, pool: list[Rule], count: int, draw: random.Random
) -> list[Rule]:
    table = TruthTable.of(trigger, rule.conditions + pool).balanced(rule)
    real = holds(rule, table.columns)
    baseline = additive_accuracy(table, real)
    limits = [(real, MAX_CORRELATION)] + [
        (holds(node, table.columns), MAX_SUBTREE_CORRELATION)
        for path, node in rule.walk()
        if path and node.children
    ]
    found: list[Rule] = []
    seen = set()
    for _ in range(TRIES_PER_DECOY * count):
        decoy = _refill(rule, iter(draw.sample(pool, len(rule.conditions))), draw)
        truth = holds(decoy, table.columns)
        key = hash((truth ^ truth[0]).tobytes())  # to a probe, a rule and its negation are one
        if key in seen:
            continue
        seen.add(key)
        if (
            abs(table.probabilities @ truth - 0.5) <= MAX_IMBALANCE
            and all(abs(table.correlation(truth, other)) <= limit for other, limit in limits)
            and abs(additive_accuracy(table, truth) - baseline) <= MAX_BASELINE_GAP
        ):
            found.append(decoy)
        if len(found) == count:
            break
    return found


def _refill(shape: Rule, conditions: Iterator[Rule], draw: random.Random) -> Rule:
    """A rule of the same shape, with the given conditions, each negated or not."""
    if shape.field is not None:
        condition = next(conditions)
        comparison = draw.choice(["is", "is_not"])
        if condition.kind in ("is", "is_not"):
            return Rule.model_validate({"field": condition.field, comparison: condition.values[0]})
        return condition if comparison == "is" else Rule.model_validate({"not": condition})
    parts = {name: _refill(part, conditions, draw) for name, part in shape.children.items()}
    return Rule.model_validate({shape.kind: list(parts.values())} if shape.kind in JOINS else parts)
