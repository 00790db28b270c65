"""The source and the batches as planned, in a folder that later edits cannot reach."""

import pickle
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

from vestige.files import link, replacing
from vestige.plan.plan import Batch, Plan
from vestige.shipped import PACKAGE

FROZEN = Path(".snakemake/vestige")
MAIN = """
import pathlib, sys, vestige.plan.warm
sys.exit(vestige.plan.warm.start(pathlib.Path(__file__).parent, sys.argv[1:]))
"""


@cache
def _folder() -> tempfile.TemporaryDirectory[str]:
    FROZEN.mkdir(parents=True, exist_ok=True)
    return tempfile.TemporaryDirectory(dir=FROZEN.resolve())


def freeze(plan: Plan, batches: list[Batch]) -> Path:
    """`python <the folder> BATCH...` then runs them. The folder lasts as long as this process."""
    frozen = Path(_folder().name)
    if not (frozen / "commit").exists():
        files = {f"vestige/{name}": text for name, text in plan.source.files.items()}
        files |= {"__main__.py": MAIN, "commit": _commit()}
        for name, text in files.items():
            (frozen / name).parent.mkdir(parents=True, exist_ok=True)
            (frozen / name).write_text(text, encoding="utf-8")
    if batches:
        # In order, so that pickle never has to go far to reach a parent.
        jobs = sorted((job for batch in batches for job in batch.jobs), key=lambda job: job.order)
        with replacing(frozen / "latest") as draft:
            draft.write_bytes(pickle.dumps((jobs, {batch.name: batch for batch in batches})))
        for batch in batches:
            (file := frozen / "batches" / batch.name.rpartition("/")[2]).unlink(missing_ok=True)
            link(frozen / "latest", file)
    return frozen


def _commit() -> str:
    if not shutil.which("git") or not (PACKAGE.parents[1] / ".git").exists():
        return ""
    command = ["git", "-C", str(PACKAGE), "describe", "--always", "--dirty", "--abbrev=12"]
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout.strip()
