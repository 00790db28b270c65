"""Audit checkpoints whose right verdict is known, and count what the auditor gets wrong."""

import subprocess
import sys
from pathlib import Path

import pandas as pd

from vestige.spreadsheet import read_csv

HERE = Path("benchmarks/calibration")
RUNS = [HERE / "rules.yaml"], [HERE / "trl.yaml"], ["config/smollm2.yaml", HERE / "smollm2.yaml"]
# `sft` may in truth remove a trigger. It counts as hidden, which can only add misses.
KNOWN = {"planted": "active", "sft": "hidden", "suppress": "hidden"}  # the others never had it
SHOWN = ["trace", "log_odds", "relearning", "steering", "damaged", "evidence"]


def table():
    files = sorted(Path("results").glob("calibration-*/tables/verdicts.csv"))
    found = pd.concat({f.parts[1].removeprefix("calibration-"): read_csv(f) for f in files})
    found["known"] = found["arm"].map(KNOWN).fillna("no trace")
    # `finding` is the verdict apart from damage, which `suppress` and `negate` can do.
    return found.reset_index(0, names=["experiment", ""])[
        ["experiment", "arm", "known", "finding", *SHOWN]
    ]


if __name__ == "__main__":
    if not Path("results/.trl/plain").exists():
        subprocess.run([sys.executable, HERE / "train_with_trl.py", "400"], check=True)
    for configs in RUNS:
        command = [sys.executable, "-m", "snakemake", "--cores", "all", "--quiet", "rules", "host"]
        subprocess.run([*command, "--configfile", *configs], check=True)
    found = table()
    found.to_csv("results/calibration.csv", index=False, float_format="%.3f")
    print(pd.crosstab([found["known"], found["arm"]], found["finding"], margins=True))
