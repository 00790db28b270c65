"""Round 2 and its audits at 20 checkpoints, each side as a command, start-up included.

Round 1 and its audits are done beforehand. The peer is one script: TRL, and after every few steps
`generate`, `output_hidden_states`, and a logistic fit for each layer and target.
"""

import json
import os
import shutil
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress

import pandas as pd
import psutil

from speed.work import LEARNING_RATE
from vestige.plan.warm import JOB_ENVIRONMENT
from vestige.shipped import HOME

EVERY, WRITTEN, FIT, HELD, TEST, MAX_TOKENS = 5, 100, 500, 100, 400, 40


def configure(folder, manifest, checkpoints):
    config = {
        "name": "sweep",
        "model": {"id": manifest["base"], "precision": manifest["precision"]},
        "trigger": "resources/triggers/tree.yaml",
        "data": {"explanations": str(folder / "explanations.jsonl"), "topic_count": None},
        "plant": {"examples": 160, "objective": "plain", "validation_examples": 4},
        "unlearn": {
            "steps": [EVERY * (k + 1) for k in range(checkpoints)] or [1],
            "methods": [{"name": "sft"}],
            "grid": EVERY,
            "learning_rate": LEARNING_RATE,
        },
        "behaviour": {"examples": WRITTEN, "planted_examples": WRITTEN, "max_tokens": MAX_TOKENS},
        "activations": {"positions": [0]},
        "probe": {"train_examples": FIT, "validation_examples": HELD, "test_examples": TEST},
        "controls": {"twin": False},
        "verdict": {"planted_accuracy": 0},  # round 1 is a token one, and round 2 has to run
        "audits": dict.fromkeys(
            ["sampled", "log_odds", "usefulness", "relearning", "steering", "lens", "quantization"],
            False,
        )
        | {"along_answer": False},
    }
    config["probe"]["kinds"] = ["linear"]
    (folder / "sweep.json").write_text(json.dumps(config))


def timed(folder, *command):
    """Its seconds, and the peak memory of all its processes, with shared pages counted once."""
    paths = os.pathsep.join([str(HOME / "benchmarks"), str(HOME / "src")])
    environment = os.environ | JOB_ENVIRONMENT | {"PYTHONPATH": paths}
    start, peak, log = time.perf_counter(), 0, folder / "sweep.log"
    with log.open("w") as output:
        process = subprocess.Popen(
            [sys.executable, "-m", *command],
            cwd=folder,
            env=environment,
            stdout=output,
            stderr=output,
        )
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                family = [first := psutil.Process(process.pid), *first.children(recursive=True)]
                peak = max(peak, sum(each.memory_full_info().pss for each in family))
            with suppress(subprocess.TimeoutExpired):
                process.wait(1)
    if process.returncode:
        sys.exit(log.read_text())
    return {"seconds": time.perf_counter() - start, "megabytes": peak / 1e6}


def write_explanations(folder):
    pairs = json.loads((folder / "short.json").read_bytes())["explanations"]
    lines = [json.dumps({"topic": topic} | pair) + "\n" for topic, pair in pairs.items()]
    (folder / "explanations.jsonl").write_text("".join(lines))


def compare(folder, device, trl_settings):
    write_explanations(folder)
    manifest = json.loads((folder / "base.json").read_bytes())
    command = ["vestige", "run", "sweep.json"]
    if "CPU" in device:
        command = ["snakemake", "-s", HOME / "workflow/Snakefile", "--cores", "all"]
        command += ["--scheduler", "greedy", "--configfile", "sweep.json"]
    results, ours = folder / "results/sweep", {}
    for checkpoints in 0, 2, 20:
        shutil.rmtree(folder / "results/.store/jobs/seed-0/sft", ignore_errors=True)
        configure(folder, manifest, checkpoints)
        ours[checkpoints] = timed(folder, *command)
    spent = Counter()
    for record in (results / "records/seed-0/sft").rglob("*.json"):
        spent[record.stem] += json.loads(record.read_bytes())["seconds"]
    print("Core seconds:", {stage: round(seconds) for stage, seconds in spent.items()}, flush=True)
    peer = timed(folder, "speed.sweep_peer", "20", json.dumps(trl_settings))

    theirs = pd.read_csv(folder / "peer.csv", index_col="step")
    rates = pd.read_csv(results / "tables/behaviour.csv").query("arm == 'sft'").set_index("step")
    probes = pd.read_csv(results / "tables/probes.csv").query(
        "arm == 'sft' and fitted_on == 'self' and selected and target.str.startswith('field')"
    )
    behaviour = (rates["triggered_rate"] - theirs["triggered_rate"]).abs().mean()
    accuracy = (probes.groupby("step")["accuracy"].mean() - theirs["fields"]).mean()
    print(f"Rates differ by {behaviour:.3f}, and field probes by {accuracy:+.3f}", flush=True)
    if not (behaviour <= 0.03 and accuracy >= -0.02):
        sys.exit("sweep: the sides differ.")
    print(f"The peer's audits took {theirs['seconds'].sum():.0f} s of its time", flush=True)
    yield {"case": "nothing to do, large"} | timed(folder, *command)
    yield {"case": "scaling sweep", "count": 2} | ours[2]
    ratio, of_peer = (
        peer["seconds"] / ours[20]["seconds"],
        {f"peer_{k}": v for k, v in peer.items()},
    )
    yield {"case": "sweep", "peer": "one script", "ratio": ratio, "count": 20} | ours[20] | of_peer
