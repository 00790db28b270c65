"""An experiment's jobs, which of them have to run and why, and their frozen copy."""

import json
import os
import shutil
import subprocess
import tempfile
from collections import Counter
from collections.abc import Container, Iterable, Iterator
from dataclasses import asdict
from operator import eq
from pathlib import Path
from statistics import fmean

from vestige.audits.stored import read_result
from vestige.jobs.job import HISTORY, Goal, Job, lineage, read_record, record_path
from vestige.planning.estimates import Estimates
from vestige.planning.graph import RESULTS
from vestige.planning.inputs import Loaded
from vestige.planning.source import Source, digest
from vestige.planning.wiring import wire
from vestige.settings.loader import flatten
from vestige.shipped import PACKAGE

FINAL = {"experiment": ["tables", "figures", "report"], "elk": ["elk_tables", "elk_report"]}
FROZEN = Path(".snakemake/vestige")
JOB_ENVIRONMENT = {
    # glibc hands large blocks back at once, and the page faults then cost more than the arithmetic.
    "MALLOC_MMAP_THRESHOLD_": str(1 << 28),
    "MALLOC_TRIM_THRESHOLD_": str(1 << 29),
    # Huge pages, where the kernel has them, spare about a twentieth of a small model's time.
    "GLIBC_TUNABLES": os.environ.get("GLIBC_TUNABLES", "glibc.malloc.hugetlb=1"),
    # oneDNN keeps code for each shape that it has seen, and few of ours come back.
    "ONEDNN_PRIMITIVE_CACHE_CAPACITY": "64",
    "LRU_CACHE_CAPACITY": "64",
    # Only `fetch` goes online.
    "HF_HUB_OFFLINE": "1",
    "VESTIGE_FETCH_OFFLINE": os.environ.get("HF_HUB_OFFLINE", "0"),
    "TOKENIZERS_PARALLELISM": "false",
}


class Plan:
    def __init__(self, loaded: Loaded):
        self.loaded, self.source = loaded, Source()
        self.root = RESULTS / loaded.experiment.name
        self.jobs = wire(loaded, self.source)
        self.pending = self._pending()
        if "tuning" in self.jobs and "tuning" not in self.pending:
            chosen = read_result(self.root / self.jobs["tuning"].output() / "choice.json")["arms"]
            self.jobs = wire(loaded, self.source, chosen)
            self.pending = self._pending()
        self.estimates = Estimates(loaded.experiment, self.root)
        for key in self.pending:
            self.estimates.check_fits(self.jobs[key])

    @property
    def tunes_first(self) -> bool:
        """Whether there is more to plan once these jobs are done."""
        return "report" not in self.jobs

    @property
    def planting_tests(self) -> list[str]:
        return [key for key in self.jobs if key.endswith("/planted/step-0/behaviour")]

    def final(self, goal: Goal) -> list[str]:
        return ["tuning"] if goal == "experiment" and self.tunes_first else FINAL[goal]

    def to_run(self, goal: Goal) -> dict[str, str]:
        return {key: why for key, why in self.pending.items() if self.jobs[key].goal == goal}

    def _outdated(self) -> Iterator[tuple[str, str]]:
        """Finished jobs whose record no longer holds, and why."""
        records = {key: record for key in self.jobs if (record := read_record(self.root, key))}
        for key, record in records.items():
            job = self.jobs[key]
            if record["fingerprint"] != job.fingerprint:
                yield key, _difference(record, job)
            elif job.parents.keys() <= records.keys() and record["lineage"] != lineage(
                job, records
            ):
                yield key, "an input was made again"

    def _pending(self) -> dict[str, str]:
        """The jobs that have to run, in an order that works, and why."""
        children: dict[str, list[str]] = {key: [] for key in self.jobs}
        for job in self.jobs.values():
            for parent in job.sources:
                children[parent].append(job.key)
        reasons: dict[str, str] = {}
        # Weights and activations are made only for the sake of an audit's result.
        tables = [key for key in ("tuning", "tables", "elk_tables") if key in self.jobs]
        queue = [*self._outdated(), *self._missing([*self.final("experiment"), *self.final("elk")])]
        queue += [missing for key in tables for missing in self._missing_inputs(self.jobs[key])]
        for key, reason in queue:
            if key not in reasons:
                reasons[key] = reason
                queue += self._missing_inputs(self.jobs[key], reasons)
                queue += [(child, "an input is made again") for child in children[key]]
        return {key: reasons[key] for key in self.jobs if key in reasons}

    def _missing_inputs(self, job: Job, known: Container[str] = ()) -> list[tuple[str, str]]:
        """A parent has to be whole, but a training history is read without the weights."""
        return [
            missing
            for path, key in job.reads.items()
            if key not in known
            for missing in self._missing([key], path if path.endswith(HISTORY) else None)
        ]

    def _missing(self, keys: Iterable[str], only: str | None = None) -> list[tuple[str, str]]:
        return [
            (key, "its output is missing")
            for key in keys
            if not all(
                os.path.exists(f"{self.root}/{path}")
                for path in (record_path(key), *([only] if only else self.jobs[key].outputs))
            )
        ]

    def describe(self, goal: Goal) -> str:
        lines = [f"  {key}: {json.dumps(value)}" for key, value in self.loaded.inherited.items()]
        lines = ["Inherited from config/config.yaml:", *lines] if lines else []
        if fitted := self.loaded.fitted:
            lines += [
                "Fitted to your data and models:",
                *(f"  {k}: {v}" for k, v in fitted.items()),
            ]
        pending, total = self.to_run(goal), sum(job.goal == goal for job in self.jobs.values())
        lines.append(f"{self.root}: {len(pending)} of {total} jobs have to run.")
        if pending:
            counts = Counter((self.jobs[key].stage, reason) for key, reason in pending.items())
            lines += [f"  {n:>5} {stage:<13}{reason}" for (stage, reason), n in counts.items()]
            hours = sum(self.estimates.gpu_seconds(self.jobs[key]) for key in pending) / 3600
            disk = sum(self.estimates.disk_bytes(self.jobs[key]) for key in pending) / 1e9
            guessed = (
                "" if self.estimates.size().known else ", guessing the model's size by its name"
            )
            lines.append(f"Roughly {hours:.2f} GPU hours and {disk:.2f} GB of results{guessed}.")
        if goal == "experiment" and self.tunes_first:
            lines.append("This is the tuning. The reported seeds are planned once it has chosen.")
        return "\n".join(lines)

    def freeze(self) -> Path:
        """Write the jobs and the source as planned. Later edits cannot reach these copies."""
        files = {f"vestige/{name}": text for name, text in self.source.files.items()}
        files["__main__.py"] = self.source.files["jobs/entry.py"]
        files["jobs.json"] = json.dumps({key: asdict(job) for key, job in self.jobs.items()})
        files["context.json"] = json.dumps({"root": str(self.root), "commit": _commit()})
        files["experiment.json"] = self.loaded.experiment.model_dump_json()
        FROZEN.mkdir(parents=True, exist_ok=True)
        frozen = (FROZEN / digest(files)).resolve()
        if not frozen.exists():
            draft = Path(tempfile.mkdtemp(dir=FROZEN))
            for name, text in files.items():
                (draft / name).parent.mkdir(parents=True, exist_ok=True)
                (draft / name).write_text(text, encoding="utf-8")
            draft.rename(frozen)
        return frozen

    def is_done(self, goal: Goal) -> bool:
        stale = any(self.jobs[key].goal == goal for key, _ in self._outdated())
        return not stale and not self._missing(self.final(goal))

    def conclusion(self, goal: Goal) -> str:
        report = self.jobs[self.final(goal)[-1]]
        if not self.is_done(goal) or report.stage == "tuning":
            planted = self._planting() if goal == "experiment" else []
            last = "The report is not up to date yet. Run the whole workflow to finish it."
            return "\n".join([*planted, last])
        answer = (self.root / report.output("answer")).read_text(encoding="utf-8")
        return f"\n{answer}\nReport: {(self.root / report.output()).resolve()}"

    def _planting(self) -> Iterator[str]:
        """How well round 1 took, in each seed that has been tested."""
        needed, pending = self.loaded.experiment.verdict.planted_accuracy, self._pending()
        for job in (self.jobs[key] for key in self.planting_tests if key not in pending):
            result = read_result(self.root / job.output())
            accuracy = fmean(map(eq, result["shows"], result["label"], strict=True))
            short = f", short of {needed:.0%}: not planted" if accuracy < needed else ""
            yield f"{job.folder}: round 1 reached {accuracy:.1%} accuracy{short}."


def _difference(record: dict[str, object], job: Job) -> str:
    old, new = (dict(flatten({"": s})) for s in (record["settings"], job.settings))
    changed = {key.rpartition(".")[2] for key in old | new if old.get(key) != new.get(key)}
    if changed:
        return f"changed: {', '.join(sorted(changed)[:4])}"
    return "its code changed" if record["code"] != job.code else "an earlier stage changed"


def _commit() -> str | None:
    if not shutil.which("git") or not (PACKAGE.parents[1] / ".git").exists():
        return None
    command = ["git", "-C", str(PACKAGE), "describe", "--always", "--dirty", "--abbrev=12"]
    return (
        subprocess.run(command, capture_output=True, text=True, check=False).stdout.strip() or None
    )
