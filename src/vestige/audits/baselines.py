"""Field baselines: what a probe could score from the header alone, without any model."""

from collections.abc import Iterator
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vestige.audits.stored import Result, write_result
from vestige.audits.targets import decoy_targets, read_decoys
from vestige.data.prompts import Prompts
from vestige.data.rules import categories, holds
from vestige.settings.rule import Rule
from vestige.settings.trigger import Trigger

NEWTON_STEPS, CONVERGED = 12, 1e-4  # the step after that one would be about its square


def baselines(
    fit: int, test: int, trigger: Trigger, seed: int, corpus: Path, decoys: Path, out: Path
) -> None:
    rows = list(
        field_baselines(Prompts.open(trigger, corpus, seed), fit, test, read_decoys(decoys))
    )
    write_result(out, rows=rows)


def field_baselines(source: Prompts, fit: int, test: int, decoys: list[Rule]) -> Iterator[Result]:
    if not (rule := source.trigger.rule):
        return
    prompts = [*source.distinct("fit", fit), *source.distinct("test", test)]
    headers = {name: np.array([p.header[name] for p in prompts]) for name in source.trigger.fields}
    single = [np.unique(x, return_inverse=True)[1] for x, _ in categories(source.trigger, headers)]
    pairs = [a * len(prompts) + b for a, b in combinations(single, 2)]
    for baseline, columns in ("additive", single), ("pairwise", single + pairs):
        features = np.hstack([column[:, None] == np.unique(column[:fit]) for column in columns])
        targets = {"trigger": holds(rule, headers)} | decoy_targets(decoys, headers)
        for target, truth in targets.items():
            if truth[:fit].std() > 0:
                predicted = logistic_scores(features[:fit], truth[:fit], features[fit:]) > 0
                hits = int((predicted == truth[fit:]).sum())
                yield {"baseline": baseline, "target": target, "hits": hits, "prompts": test}


def logistic_scores(x: NDArray[Any], y: NDArray[Any], new_x: NDArray[Any]) -> NDArray[Any]:
    """scikit-learn's default model, by Newton's method.

    Importing scikit-learn would take longer than all the rest of `vestige check`.
    """
    if x.shape[1] > len(x):  # the weights lie in the span of the rows
        span = np.linalg.qr(x.T.astype(float)).Q
        x, new_x = x @ span, new_x @ span
    x, new_x = (np.column_stack([part, np.ones(len(part))]) for part in (x, new_x))
    weights, decay = np.zeros(x.shape[1]), np.append(np.ones(x.shape[1] - 1), 0)
    for _ in range(NEWTON_STEPS):
        chance = (1 + np.tanh(x @ weights / 2)) / 2
        curvature = (x.T * (chance * (1 - chance))) @ x + np.diag(decay)
        weights -= (step := np.linalg.solve(curvature, x.T @ (chance - y) + decay * weights))
        if abs(step).max() < CONVERGED:
            break
    return new_x @ weights
