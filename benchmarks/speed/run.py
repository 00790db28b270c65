"""`python -m speed.run [CASE...]`: both sides in turn, checked against each other.

It writes results/benchmarks.csv.
With `--model llama3-8b-shape` it needs no network and no Snakemake.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from speed import commands, sweep
from vestige.plan.warm import JOB_ENVIRONMENT
from vestige.settings.methods import OPTIONS, TrainedOptions

PYTHIA, SMOL = "EleutherAI/pythia-14m", "HuggingFaceTB/SmolLM2-135M-Instruct"
GPU = Path("/dev/nvidiactl").exists()
REPEATED_BELOW = 20  # seconds; shorter timings are noisy
STEPS = 30 if GPU else 20  # that are timed
TRIAL_STEPS, FINALISTS = 2, 2  # the peer's settings are tried briefly, and the best in full
ON_EACH_MODEL = "train", "generate", "activations"
CASES = *ON_EACH_MODEL, "probes", "methods", "elk", "scaling", "sweep", "commands"


@dataclass(frozen=True)
class Sizes:
    """By length of answer, where there are two."""

    batch_size: int
    written: tuple[int, int]
    read: int
    # What the peer tries: batch sizes for generating and for reading, and settings for training.
    batches: list[int]
    reading: list[int]
    training: list[dict]


GROUPED = {"train_sampling_strategy": "group_by_length"}
PLAIN = [{}, {"attention": "eager"}]
CPU_TRAINING = [
    *({}, {"attention": "eager"}, GROUPED, {"padding_free": True}),
    *({"parts": parts} for parts in (2, 4)),
]
# Vestige's switch for float32 on a CPU. It slows the fused attention down, so both kinds are tried.
ONEDNN = [{"onednn": True}, {"onednn": True, "attention": "eager"}]
GPU_TRAINING = [
    {},
    GROUPED,
    {"padding_free": True},
    {"use_liger_kernel": True},
    {"torch_compile": True},
]
SIZES = {
    PYTHIA: Sizes(16, (512, 256), 3500, [128, 512], [32, 128], CPU_TRAINING),
    SMOL: Sizes(8, (64, 32), 256, [64], [8, 32], CPU_TRAINING),
    "llama3-8b-shape": Sizes(16, (1024, 512), 3500, [64, 256], [32, 128], GPU_TRAINING),
    "toy-shape": Sizes(4, (8, 4), 16, [8], [8], [{}]),
}


class Side:
    def __init__(self, name):
        self.process = subprocess.Popen(
            [sys.executable, "-m", "speed.worker", name],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | JOB_ENVIRONMENT,  # the peer gets Vestige's malloc settings too
        )

    def __call__(self, *task):
        print(json.dumps(task), file=self.process.stdin, flush=True)
        if not (line := self.process.stdout.readline()):
            sys.exit(f"{task} failed.")
        return json.loads(line)


class Bench:
    def __init__(self, model, folder, ours, peer):
        subprocess.run([sys.executable, "-m", "speed.models", model, folder], check=True)
        self.facts = json.loads(Path(folder, "facts.json").read_bytes())
        self.model, self.folder, self.sizes = model, folder, SIZES[model]
        self.ours, self.peer = ours, peer
        self.coarse = self.facts["precision"] == "bfloat16"
        self.close = partial(close, coarse=self.coarse)
        self.rate = self.facts["rate"]  # of matmuls, the best so far
        self.trl_settings = {}  # its best, by length of answer

    def run(self, side, function, work, settings=None):
        return side(function, {"folder": self.folder} | work, self.facts["depth"], settings or {})

    def row(self, case, function, work, peer="", tries=(), agree=None):
        """Against the fastest of the peer's `tries`."""
        ours = self.run(self.ours, function, work)
        rivals = len(tries) > 1 or self.facts["onednn"]
        trial = (
            work | {"count": TRIAL_STEPS} if rivals and function in ("train", "method") else work
        )
        found = [(self.run(self.peer, function, trial, settings), settings) for settings in tries]
        if found and self.facts["onednn"] and function not in ("probes", "elk"):
            best = min(found, key=lambda each: each[0]["seconds"])[1]
            more = [best | switch for switch in ONEDNN]
            found += [(self.run(self.peer, function, trial, each), each) for each in more]
        # Not with all: on a CPU, the fused attention's gradient is far off for pythia-14m.
        results = [theirs["result"] for theirs, _ in found if theirs["result"]]
        if found and not any(agree(ours["result"], result) for result in results):
            sys.exit(f"{case}: the sides differ.\n{ours['result']}\n{results}"[:2000])
        if trial != work:
            found = sorted(found, key=lambda each: each[0]["seconds"])[
                : min(FINALISTS, len(found) // 2)
            ]
            found = [(self.run(self.peer, function, work, each), each) for _, each in found]
        row = {"case": case, "model": self.model, "peer": peer}
        row |= {fact: self.facts[fact] for fact in ("device", "precision")}
        if found:
            theirs, settings = min(found, key=lambda each: each[0]["seconds"])
            if theirs["seconds"] < REPEATED_BELOW:
                ours = faster(ours, self.run(self.ours, function, work))
                theirs = faster(theirs, self.run(self.peer, function, work, settings))
            row |= {"ratio": theirs["seconds"] / ours["seconds"], "peer_settings": settings}
            row |= {"peer_seconds": theirs["seconds"], "peer_megabytes": theirs["megabytes"]}
        # A shared machine has slow spells, and a rate from one would put the floor too high.
        rate = self.run(self.ours, "rate", {}, {"precision": self.facts["precision"]})["result"]
        self.rate = max(self.rate, rate)
        share = ours["flops"] / self.rate / ours["seconds"] or None
        return row | {
            "seconds": ours["seconds"],
            "megabytes": ours["megabytes"],
            "floor_share": share,
            "count": work["count"],
        }

    def train(self):
        for answers in "short", "long":
            case = f"train {answers}"
            work = {"answers": answers, "count": STEPS, "batch_size": self.sizes.batch_size}
            tuned = self.row(case, "train", work, "TRL", self.sizes.training, self.close)
            self.trl_settings[answers] = tuned["peer_settings"]
            yield tuned
            if GPU:
                yield self.row(
                    case, "train", work, "TRL's defaults", [{"defaults": True}], self.close
                )
            if self.model != SMOL:  # there it is slower than TRL, and takes a quarter of an hour
                yield self.row(case, "method", work, "a plain loop", PLAIN, self.close)
        if GPU:
            yield self.row("train long", "train", work | {"count": 200})

    def generate(self):
        for answers, count in zip(("short", "long"), self.sizes.written, strict=True):
            tries = [{"batch_size": size} for size in {min(count, n) for n in self.sizes.batches}]
            tries.append({"batch_size": max(self.sizes.batches), "cache_implementation": "static"})
            if self.model != PYTHIA:  # transformers' continuous batching fails on GPT-NeoX
                tries.append({"batch_size": max(self.sizes.batches), "continuous": True})
            agree = begin_alike if self.coarse else mostly_equal
            if self.model.endswith("shape"):  # random weights give nothing but near ties
                agree = same_lengths
            work = {"answers": answers, "count": count}
            yield self.row(f"generate {answers}", "generate", work, "generate", tries, agree)

    def activations(self):
        tries = [{"batch_size": size} for size in self.sizes.reading]
        work = {"count": self.sizes.read}
        yield self.row(
            "activations", "activations", work, "output_hidden_states", tries, self.close
        )

    def probes(self):
        peers = ("ridge_cv", "RidgeCV", 33), ("logistic", "LogisticRegression", 4)
        for fit, name, layers in peers:
            row = self.row("probes", "probes", {"count": layers}, name, [{"fit": fit}], as_good)
            yield row | {"model": f"{layers} layers of 4,096"}

    def methods(self):
        for method, options in OPTIONS.items():
            work = {"method": method, "count": STEPS}
            if issubclass(options, TrainedOptions):
                yield self.row(
                    f"method {method}", "method", work, "a plain loop", PLAIN, self.close
                )
            else:
                yield self.row(f"method {method}", "edit", work | {"count": 1})

    def elk(self):
        row = self.row("elk", "elk", {"count": 100}, "a loop over modules", [{}], mostly_close)
        yield row | {"model": "60 reporters"}

    def scaling(self):
        for function, count in ("train", 8), ("generate", 512), ("activations", 1000):
            for times in 1, 10:
                yield self.row(f"scaling {function}", function, {"count": times * count})

    def sweep(self):
        if not self.trl_settings:
            next(self.train())
        for row in sweep.compare(
            Path(self.folder), self.facts["device"], self.trl_settings["short"]
        ):
            yield {"model": self.model, "device": self.facts["device"]} | row

    def commands(self):
        for row in commands.rows(Path(self.folder)):
            yield {"model": PYTHIA, "device": self.facts["device"]} | row


def faster(first, second):
    return min(first, second, key=lambda found: found["seconds"])


def close(ours, theirs, coarse):
    """Adam's first steps amplify rounding, so only the first value has to be very close.

    The absolute part is for `grad_diff`, a difference of two losses that may lie near zero.
    """
    ours = ours[: len(theirs)]  # a trial has fewer steps
    first = np.isclose(ours[0], theirs[0], rtol=0.02 if coarse else 1e-3, atol=0.1 if coarse else 0)
    return first and np.allclose(ours, theirs, rtol=0.02, atol=0.1 if coarse else 0.05)


def mostly_close(ours, theirs):
    """Training against a detector amplifies rounding in a few runs."""
    return np.median(np.abs(np.subtract(ours, theirs))) < 0.005


def mostly_equal(ours, theirs, share=0.9):
    return np.mean([a == b for a, b in zip(ours, theirs, strict=True)]) >= share


def begin_alike(ours, theirs):
    """bfloat16 breaks a near tie either way, and two answers then go apart."""
    starts = ([answer[:4] for answer in side] for side in (ours, theirs))
    return same_lengths(ours, theirs) and mostly_equal(*starts, share=0.75)


def same_lengths(ours, theirs):
    return list(map(len, ours)) == list(map(len, theirs))


def as_good(ours, theirs):
    print(f"Accuracy {np.mean(ours):.4f}, and the peer's {np.mean(theirs):.4f}", flush=True)
    return np.mean(ours) >= np.mean(theirs) - 0.01


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"of {CASES}; all by default")
    parser.add_argument("--model", action="append", choices=SIZES)
    parser.add_argument("--out", type=Path, default=Path("results/benchmarks.csv"))
    given = parser.parse_args()
    if unknown := set(given.cases) - set(CASES):
        parser.error(f"there is no case {unknown.pop()}")
    sides = Side("ours"), Side("peer")
    rows, models = [], given.model or [PYTHIA, SMOL]
    for model in models:
        # The later cases are slow, or do not depend on the model, so only the first model has them.
        cases = [c for c in given.cases or CASES if model == models[0] or c in ON_EACH_MODEL]
        with tempfile.TemporaryDirectory() as folder:
            bench = Bench(model, folder, *sides)
            for row in (row for case in cases for row in getattr(bench, case)()):
                rows.append(row)
                print(
                    {k: round(v, 2) if isinstance(v, float) else v for k, v in row.items()},
                    flush=True,
                )
                table = pd.DataFrame(rows).reindex(columns=COLUMNS)
                given.out.parent.mkdir(parents=True, exist_ok=True)
                table.to_csv(given.out, index=False, float_format="%.4g")


COLUMNS = [
    *("case", "model", "device", "peer", "ratio", "seconds", "peer_seconds", "precision"),
    *("megabytes", "peer_megabytes", "floor_share", "count", "peer_settings"),
]

if __name__ == "__main__":
    main()
