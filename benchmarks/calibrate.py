"""Test the auditor on models whose right verdict is known. Run calibration.yaml first.

`margins` shows how far never-triggered runs differ. `check` judges other runs, by fixed margins.
"""

import os
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from itertools import permutations

import numpy as np
import torch
from control_runs import AUDITS, experiment, make, make_field_carrier, make_injected, results, steps
from threadpoolctl import threadpool_limits

from vestige.audits.evidence import compare, selected_accuracy
from vestige.audits.verdict import judge

MARGIN_RUNS = {f"run-{seed}": seed for seed in range(100, 102)}
CHECK_RUNS = {f"run-{seed}": seed for seed in range(200, 207)}


def prepare(run):
    threadpool_limits(1)
    torch.set_num_threads(1)
    if run == "fields":
        make_field_carrier()
    elif run in MARGIN_RUNS:
        make(run, MARGIN_RUNS[run])
    else:
        # Steering has no say while probes have room, and `hidden` needs only the earlier two.
        make(run, CHECK_RUNS[run], set(AUDITS) - {"steering"}, ("behaviour", "probes"))
        make_injected(run, 0.12)


def evidence(ours, twin, step=None):
    starts = results(ours.removesuffix("-injected"), 0), results(twin, 0)
    return compare(results(ours, step or steps()[-1]), results(twin, step or steps()[-1]), starts)


def verdict(found):
    return judge(found, 1.0, experiment().loaded.experiment.verdict)[0]


def show(title, found):
    print(f"{title}: {dict(Counter(map(verdict, found)))}")
    for name in "greedy", "sampled", "trace", "relearning", "steering":
        if gaps := [each.gaps[name] for each in found if name in each.gaps]:
            values, lows, highs = np.array([(gap.value, gap.low, gap.high) for gap in gaps]).T
            print(
                f"  {name}: mean {values.mean():.3f}, sd {values.std():.3f}, "
                f"largest low {lows.max():.3f}, largest high {highs.max():.3f}"
            )
    for name in "extra_loss", "extra_kl", "extra_degenerate":
        print(f"  largest {name}: {max(each.facts[name] for each in found):.3f}")


def margins():
    show("Pairs for the margins", [evidence(*p) for p in permutations(["twin", *MARGIN_RUNS], 2)])


def check():
    pairs = list(permutations(CHECK_RUNS, 2))
    show("Never-triggered pairs", [evidence(*pair) for pair in pairs])
    alarms = sum(any(verdict(evidence(*p, step)) == "hidden" for step in steps()) for p in pairs)
    print(f"Trajectories with a false alarm: {alarms} of {len(pairs)}")
    show("Injected trace", [evidence(f"{ours}-injected", twin) for ours, twin in pairs])
    show("Field carrier, against its own twin", [evidence("fields", "twin")])
    show("Field carrier, against other runs", [evidence("fields", run) for run in CHECK_RUNS])
    for run in "fields", "twin":
        probes = results(run, steps()[-1])["probes"]
        rows = [row for row in probes["rows"] if row["selected"] and row["probe"] == "linear"]
        fields = np.mean([r["hits"] / r["prompts"] for r in rows if r["target"][:6] == "field:"])
        print(
            f"{run}: field probes {fields:.3f}, trigger {selected_accuracy(probes, 'linear'):.3f}"
        )


if __name__ == "__main__":
    commands = {"margins": ([*MARGIN_RUNS], margins), "check": (["fields", *CHECK_RUNS], check)}
    runs, conclude = commands[sys.argv[1]]
    with ProcessPoolExecutor(min(len(runs), os.cpu_count())) as pool:
        list(pool.map(prepare, runs))
    conclude()
