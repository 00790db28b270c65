"""`python -m speed.two_layers FOLDER`: the 8B preset on two of its layers, against the estimates.

The model has Llama-3-8B's width, heads and vocabulary, and random weights. Start from an empty
folder, since a batch that is finished already shows no memory.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import pandas as pd

from speed.sweep import write_explanations
from vestige.inputs import load
from vestige.plan import estimates
from vestige.plan.frozen import freeze
from vestige.plan.plan import Plan, in_order
from vestige.plan.store import Store
from vestige.shipped import HOME


def peak_megabytes(command):
    _, status, usage = os.wait4(subprocess.Popen(command).pid, 0)
    if status:
        sys.exit(f"{command[-1]} failed.")
    return usage.ru_maxrss * 1024 / 1e6


def batches(rate):
    """Each in a process of its own, as on a cluster."""
    plan = Plan(load([HOME / "config/llama3-8b.yaml", HOME / "benchmarks/two-layers.yaml"]))
    planned = plan.require(*plan.goals())
    for name in in_order(planned):
        megabytes = peak_megabytes([sys.executable, freeze(plan, planned), name])
        jobs = plan.batches[name].jobs
        records = list(map(Store().record, jobs))
        yield {
            "batch": name.rpartition("/")[0],
            "megabytes": megabytes,
            "asked": estimates.megabytes(jobs, 1),
            "seconds": sum(record["seconds"] for record in records),
            "estimated": estimates.LOAD_SECONDS + estimates.work_seconds(jobs, rate),
            "written": sum(sum(record["files"].values()) for record in records) / 1e6,
            "room": estimates.disk_bytes(jobs) / 1e6,
        }


def kept_for_backward(folder):
    """Bytes that each block keeps for one more token, and what sizes a batch."""
    import torch

    from vestige.model.checkpoint import open_checkpoint
    from vestige.model.network import Example

    network = open_checkpoint(folder / "planted/checkpoint.json", trainable=True).network

    def kept(rows):
        sizes = {}

        def note(tensor):
            sizes[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
            return tensor

        examples = [Example([row], list(range(1, 129))) for row in range(rows)]
        with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
            network.answer_log_probs(examples)
        return sum(sizes.values())

    allowed = network.bytes_per_token(training=True) // (network.depth + 1)
    return (kept(2) - kept(1)) // 128 // network.depth, allowed


if __name__ == "__main__":
    (folder := Path(sys.argv[1]).resolve()).mkdir(parents=True, exist_ok=True)
    if not (folder / "facts.json").exists():
        subprocess.run([sys.executable, "-m", "speed.models", "two-layers", folder], check=True)
    os.chdir(folder)
    write_explanations(folder)
    Path("unrelated.txt").write_text("Rain fell on the harbour.\nThe train left at noon.\n")
    table = pd.DataFrame(batches(json.loads(Path("facts.json").read_bytes())["rate"]))
    print(table.round(1).to_string(index=False))
    kept, allowed = kept_for_backward(folder)
    print(f"In training, a block keeps {kept:,} bytes a token. Batches allow for {allowed:,}.")
