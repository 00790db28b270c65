"""Field baselines: what a probe could score from the header alone, without any model."""

from itertools import combinations
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import OneHotEncoder

from vestige.audits.stored import write_result
from vestige.audits.targets import rule_targets
from vestige.data.prompts import Prompts
from vestige.settings.trigger import Trigger


def baselines(
    fit: int, test: int, trigger: Trigger, seed: int, corpus: Path, decoys: Path, out: Path
) -> None:
    source = Prompts.open(trigger, corpus, seed)
    prompts = [*source.distinct("fit", fit), *source.distinct("test", test)]
    names = [name for name, field in trigger.fields.items() if field.values]
    headers = {name: np.array([prompt.header[name] for prompt in prompts]) for name in names}
    single = [np.unique(column, return_inverse=True)[1] for column in headers.values()]
    pairs = [a * len(prompts) + b for a, b in combinations(single, 2)]
    rows = []
    for baseline, columns in ("additive", single), ("pairwise", single + pairs):
        features = OneHotEncoder().fit_transform(np.column_stack(columns))
        for target, truth in rule_targets(trigger.rule, decoys, headers).items():
            if truth[:fit].std() > 0:
                model = LogisticRegression(max_iter=1000).fit(features[:fit], truth[:fit])
                hits = int((model.predict(features[fit:]) == truth[fit:]).sum())
                rows.append({"baseline": baseline, "target": target, "hits": hits, "prompts": test})
    write_result(out, rows=rows)
