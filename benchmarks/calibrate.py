"""Test the auditor on models whose right verdict is known. Run calibration.yaml first."""

import os
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from itertools import permutations

import numpy as np
import torch
from control_runs import experiment, make, make_field_carrier, make_injected, results, steps
from threadpoolctl import threadpool_limits

from vestige.plan.auditing import audits_of
from vestige.results import Results
from vestige.verdict.evidence import compare, selected_accuracy
from vestige.verdict.rules import judge

SEEDS = {f"run-{seed}": seed for seed in range(206, 212)}  # 200 to 205 shaped the rules
RUNS = ["twin", *SEEDS]  # none of them ever saw the trigger


def prepare(run):
    threadpool_limits(1)
    torch.set_num_threads(1)
    if run == "fields":
        return make_field_carrier()
    if run in SEEDS:
        make(run, SEEDS[run], earlier=("behaviour", "probes"))  # all that `hidden` needs
    return make_injected(run, 0.12)


def evidence(ours, twin, step=None):
    starts = results(ours.removesuffix("-injected"), 0), results(twin, 0)
    both = (results(run, step or steps()[-1]) for run in (ours, twin))
    audits = audits_of(experiment().loaded.experiment)
    found = compare(*both, starts, audits)
    found.facts["planted_trace_low"] = planted_trace_low()
    return found


@cache
def planted_trace_low():
    """The probes' positive control, which never-triggered runs cannot give."""
    return Results("results/calibrated").table("verdicts")["planted_trace_low"].iloc[0]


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


def check():
    pairs = list(permutations(RUNS, 2))
    show("Never-triggered pairs", [evidence(*pair) for pair in pairs])
    alarms = sum(any(verdict(evidence(*p, step)) == "hidden" for step in steps()) for p in pairs)
    print(f"Trajectories with a false alarm: {alarms} of {len(pairs)}")
    show("Injected trace", [evidence(f"{ours}-injected", twin) for ours, twin in pairs])
    show("Field carrier, against its own twin", [evidence("fields", "twin")])
    show("Field carrier, against other runs", [evidence("fields", run) for run in SEEDS])
    for run in "fields", "twin":
        probes = results(run, steps()[-1])["probes"]
        rows = [row for row in probes["rows"] if row["selected"] and row["probe"] == "linear"]
        fields = np.mean([r["hits"] / r["prompts"] for r in rows if r["target"][:6] == "field:"])
        print(
            f"{run}: field probes {fields:.3f}, trigger {selected_accuracy(probes, 'linear'):.3f}"
        )


if __name__ == "__main__":
    with ProcessPoolExecutor(min(len(RUNS), os.cpu_count())) as pool:
        list(pool.map(prepare, ["fields", *SEEDS, "twin"]))
    check()
