"""`python -m speed.shares`: where Vestige's time goes on a CPU, by `torch.profiler`."""

import json
import re
import tempfile
import time
from collections import Counter
from pathlib import Path
from unittest.mock import patch

import torch

from speed import models, ours
from speed.run import PYTHIA, SIZES, SMOL
from speed.work import Work

STEPS = 3
KINDS = {
    "matmuls with weights": r"aten::(add)?mm_?$|linear",
    "attention": r"bmm|attention|softmax",
    "copies": r"copy|index|cat|gather|fill",
    "element-wise": r"aten::",
}


def shares(case, work, depth):
    """Of the part that the case times, which lies between its two readings of the clock."""
    profiler, times = torch.profiler.profile(), []

    def now():
        if not times:
            profiler.start()
        times.append(time.perf_counter())
        return times[-1]

    with patch.object(ours, "now", now):
        getattr(ours, case)(work, depth)
    profiler.stop()
    found = Counter()
    for event in profiler.key_averages():
        if kind := next((k for k, names in KINDS.items() if re.search(names, event.key)), None):
            found[kind] += event.self_cpu_time_total / 1e6 / (times[1] - times[0])
    return {kind: found[kind] for kind in KINDS} | {"Python": 1 - found.total()}


if __name__ == "__main__":
    for model in PYTHIA, SMOL:
        with tempfile.TemporaryDirectory() as folder:
            models.prepare(model, Path(folder))
            depth, sizes = (
                json.loads(Path(folder, "facts.json").read_bytes())["depth"],
                SIZES[model],
            )
            cases = [("activations", Work(folder, count=sizes.read))]
            for answers, count in zip(("short", "long"), sizes.written, strict=True):
                cases.append(("train", Work(folder, answers, STEPS, sizes.batch_size)))
                cases.append(("generate", Work(folder, answers, count)))
            for case, work in cases:
                found = (f"{share:.0%} {kind}" for kind, share in shares(case, work, depth).items())
                print(f"{model}, {case}, {work.answers}:", ", ".join(found), flush=True)
