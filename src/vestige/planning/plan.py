"""An experiment's jobs, which of them have to run and why, and their frozen copy."""

import json
import os
import shutil
import subprocess
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from functools import cached_property
from pathlib import Path

from vestige.jobs.job import Job, lineage, read_record, record_path
from vestige.planning.estimates import Estimates
from vestige.planning.source import Source, digest
from vestige.planning.wiring import RESULTS, wire
from vestige.settings.loader import Loaded, flatten
from vestige.shipped import PACKAGE

FINAL = "tables", "figures", "report"
FROZEN = Path(".snakemake/vestige")
JOB_ENVIRONMENT = {
    # glibc hands large blocks back at once, and the page faults then cost more than the arithmetic.
    "MALLOC_MMAP_THRESHOLD_": str(1 << 28),
    "MALLOC_TRIM_THRESHOLD_": str(1 << 29),
    # Libraries ask the hub for kernels as they are imported. Only `fetch` goes online.
    "HF_HUB_OFFLINE": "1",
    "VESTIGE_FETCH_OFFLINE": os.environ.get("HF_HUB_OFFLINE", "0"),
    "TOKENIZERS_PARALLELISM": "false",
}


class Plan:
    def __init__(self, loaded: Loaded):
        self.loaded, self.source = loaded, Source()
        self.root = RESULTS / loaded.experiment.name
        self.jobs = wire(loaded, self.source)
        self.estimates = Estimates(loaded.experiment, self.root)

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

    @cached_property
    def pending(self) -> dict[str, str]:
        """The jobs that have to run, in an order that works, and why."""
        children: dict[str, list[str]] = {key: [] for key in self.jobs}
        for job in self.jobs.values():
            for parent in job.sources:
                children[parent].append(job.key)
        reasons: dict[str, str] = {}
        # Weights and activations are made only for the sake of an audit's result.
        queue = [*self._outdated(), *self._missing([*self.jobs["tables"].parents, *FINAL])]
        for key, reason in queue:
            if key not in reasons:
                reasons[key] = reason
                queue += self._missing(p for p in self.jobs[key].parents if p not in reasons)
                queue += [(child, "an input is made again") for child in children[key]]
        return {key: reasons[key] for key in self.jobs if key in reasons}

    def _missing(self, keys: Iterable[str]) -> list[tuple[str, str]]:
        return [
            (key, "its output is missing")
            for key in keys
            if not all(
                os.path.exists(f"{self.root}/{path}")
                for path in (record_path(key), *self.jobs[key].outputs)
            )
        ]

    def describe(self) -> str:
        lines = [f"  {key}: {json.dumps(value)}" for key, value in self.loaded.inherited.items()]
        lines = ["Inherited from config/config.yaml:", *lines] if lines else []
        pending = self.pending
        lines.append(f"{self.root}: {len(pending)} of {len(self.jobs)} jobs have to run.")
        if pending:
            counts = Counter((self.jobs[key].stage, reason) for key, reason in pending.items())
            lines += [f"  {n:>5} {stage:<13}{reason}" for (stage, reason), n in counts.items()]
            hours = sum(self.estimates.gpu_seconds(self.jobs[key]) for key in pending) / 3600
            disk = sum(self.estimates.disk_bytes(self.jobs[key]) for key in pending) / 1e9
            guessed = (
                "" if self.estimates.size().known else ", guessing the model's size by its name"
            )
            lines.append(f"Roughly {hours:.2f} GPU hours and {disk:.2f} GB of results{guessed}.")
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

    def conclusion(self) -> str:
        report = self.jobs["report"]
        if self._missing(["report"]) or any(self._outdated()):
            return "The report is not up to date yet. Run the whole workflow to finish it."
        answer = (self.root / report.output("answer")).read_text(encoding="utf-8")
        return f"\n{answer}\nReport: {(self.root / report.output()).resolve()}"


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
