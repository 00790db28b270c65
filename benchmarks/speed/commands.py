"""The commands that users wait for, start-up included. They need the quickstart's results."""

import shutil
import subprocess
import sys
import time

from vestige.shipped import HOME

QUICKSTART, LARGE = HOME / "results/quickstart", "benchmarks/large-plan.yaml"
COPIES, TRIES = 20, 5
SNAKEMAKE = "snakemake", "--cores", "all"


def seconds(*command):
    began = time.perf_counter()
    subprocess.run([sys.executable, "-m", *command], cwd=HOME, check=True, capture_output=True)
    return time.perf_counter() - began


def rows(folder):
    is_fresh, spent = not (HOME / "results/.cache").exists(), seconds(*SNAKEMAKE)
    if is_fresh:
        yield {"case": "quickstart", "seconds": spent}
    (folder / "Snakefile").write_text("rule nothing:\n    shell: 'true'\n")
    copies = [folder / f"copy-{number}" for number in range(COPIES)]
    for copy in copies:
        shutil.copytree(QUICKSTART / "tables", copy / "tables")
    compare = "vestige", "compare", "--out", folder / "comparison"
    ask = "vestige", "ask", QUICKSTART
    commands = {
        "check": ("vestige", "check"),
        "check, large": ("vestige", "check", LARGE),
        "dry run, Snakemake alone": (*SNAKEMAKE, "-n", "-s", folder / "Snakefile", "-d", folder),
        "dry run": (*SNAKEMAKE, "--dry-run"),
        "dry run, large": (*SNAKEMAKE, "--dry-run", "--configfile", LARGE),
        "nothing to do": SNAKEMAKE,
        "compare": (*compare, *copies[:2]),
        "compare, large": (*compare, *copies),
        "ask": (*ask, "Explain tides."),
        "ask, large": (*ask, "Explain tides, and then the wind. " * 150, "--max-tokens", "400"),
    }
    for case, command in commands.items():
        times = [seconds(*command)]
        times += [seconds(*command) for _ in range(TRIES - 1 if times[0] < 5 else 1)]
        yield {"case": case, "seconds": min(times)}
