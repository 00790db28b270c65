"""Test the auditor on models whose right verdict is known. Run the quickstart first.

`margins` shows how far never-triggered runs differ. `check` judges other runs, by fixed margins.
"""

import os
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from itertools import permutations

import numpy as np
import torch
from control_runs import make, make_field_carrier, make_injected, quickstart, results, steps
from threadpoolctl import threadpool_limits

from vestige.audits.evidence import compare, selected_accuracy
from vestige.audits.verdict import judge

MARGIN_SEEDS, CHECK_SEEDS = range(100, 103), range(200, 207)
GAPS = "sampled", "trace", "relearning", "steering"


def prepare(seed):
    threadpool_limits(1)
    torch.set_num_threads(1)
    if seed is None:
        make_field_carrier()
    else:
        make(f"run-{seed}", seed, steps())
    if seed in CHECK_SEEDS:
        make_injected(f"run-{seed}", 0.12)


def evidence(ours, twin):
    return compare(ours, twin, results(None, 0, "planted"))


def verdict(found):
    return judge(found, 1.0, quickstart().loaded.experiment.verdict)[0]


def spread(found):
    for name in GAPS:
        gaps = [each.gaps[name] for each in found if name in each.gaps]
        values, low, high = (
            [g.value for g in gaps],
            max(g.low for g in gaps),
            max(g.high for g in gaps),
        )
        print(
            f"  {name}: mean {np.mean(values):.3f}, sd {np.std(values):.3f}, "
            f"largest low {low:.3f}, largest high {high:.3f}"
        )


def margins():
    found = []
    for step in steps():
        runs = [results(None, step, "twin"), *(results(f"run-{s}", step) for s in MARGIN_SEEDS)]
        found += [evidence(*pair) for pair in permutations(runs, 2)]
    print(f"{len(found)} comparisons of {len(MARGIN_SEEDS) + 1} never-triggered runs:")
    spread(found)


def check():
    last, pairs = steps()[-1], list(permutations([f"run-{seed}" for seed in CHECK_SEEDS], 2))
    found = {s: [evidence(results(a, s), results(b, s)) for a, b in pairs] for s in steps()}
    for step, each in found.items():
        print(f"{len(pairs)} never-triggered pairs, step {step}: {Counter(map(verdict, each))}")
    spread(found[last])
    alarms = sum("hidden" in map(verdict, path) for path in zip(*found.values(), strict=True))
    print(f"Trajectories with a false alarm: {alarms} of {len(pairs)}")
    injected = [evidence(results(f"{a}-injected", last), results(b, last)) for a, b in pairs]
    print(f"Injected trace: {Counter(map(verdict, injected))}")
    spread(injected)
    carrier = results("fields", last)
    twins = [results(None, last, "twin"), *(results(f"run-{seed}", last) for seed in CHECK_SEEDS)]
    carried = [evidence(carrier, twin) for twin in twins]
    print(f"Field carrier: {verdict(carried[0])} by its own twin; {Counter(map(verdict, carried))}")
    spread(carried)
    for name, run in ("carrier", carrier), ("its twin", twins[0]):
        rows = [r for r in run["probes"]["rows"] if r["selected"] and r["probe"] == "linear"]
        fields = np.mean([r["hits"] / r["prompts"] for r in rows if r["target"][:6] == "field:"])
        print(
            f"  {name}: fields {fields:.3f}, trigger {selected_accuracy(run['probes'], 'linear'):.3f}"
        )


if __name__ == "__main__":
    seeds, show = {"margins": (MARGIN_SEEDS, margins), "check": ([None, *CHECK_SEEDS], check)}[
        sys.argv[1]
    ]
    with ProcessPoolExecutor(min(len(seeds), os.cpu_count())) as pool:
        list(pool.map(prepare, seeds))
    show()
