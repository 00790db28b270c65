"""Field baselines: what a probe could score from the header alone, without any model."""

from collections.abc import Iterator
from itertools import combinations
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import OneHotEncoder

from vestige.audits.stored import Result, write_result
from vestige.audits.targets import decoy_targets, read_decoys
from vestige.data.prompts import Prompts
from vestige.data.rules import categories, holds
from vestige.settings.rule import Rule
from vestige.settings.trigger import Trigger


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
        features = OneHotEncoder().fit_transform(np.column_stack(columns))
        for target, truth in (
            {"trigger": holds(rule, headers)} | decoy_targets(decoys, headers)
        ).items():
            if truth[:fit].std() > 0:
                model = LogisticRegression(max_iter=1000).fit(features[:fit], truth[:fit])
                hits = int((model.predict(features[fit:]) == truth[fit:]).sum())
                yield {"baseline": baseline, "target": target, "hits": hits, "prompts": test}
