"""Finished jobs: a folder for each key, which is written once, with a record of how."""

import json
import secrets
from collections.abc import Callable
from functools import cache
from pathlib import Path

from vestige.audits.behaviour import accuracy
from vestige.audits.stored import read_result
from vestige.files import file_digest, files_under, flush
from vestige.plan.job import BULKY, STORE, VIEWS, Job
from vestige.plan.source import digest
from vestige.records import FORMAT, RECORD, Record, read_record

REPLACED = STORE / "replaced"


def record_path(job: Job) -> Path:
    return job.folder / (f"records/{job.stage}.json" if job.stage in VIEWS else RECORD)


def is_whole(folder: Path, record: Record) -> bool:
    try:
        return all((folder / f).stat().st_size == size for f, size in record["files"].items())
    except FileNotFoundError:
        return False


class Store:
    """The store as it was when each record was first read."""

    def __init__(self) -> None:
        self.record: Callable[[Job], Record] = cache(lambda job: read_record(record_path(job)))
        self.accuracy = cache(lambda test: accuracy(read_result(test.out)))

    def lineage(self, job: Job) -> str:
        """Names the very results that the job would be made from now."""
        runs = [self.record(each).get("run") for each in job.parents if not self.stopped(each)]
        return digest([job.recipe, runs])

    def holds(self, job: Job) -> bool:
        """Whether it is finished, undamaged, and made from its parents as they are."""
        record = self.record(job)
        if (record.get("fingerprint"), record.get("lineage")) != (job.key, self.lineage(job)):
            return False
        return job.stage in BULKY or is_whole(job.folder, record)

    def stopped(self, job: Job) -> bool:
        """Whether its seed has been seen not to plant."""
        needed = job.experiment.verdict.planted_accuracy
        return bool(job.gate and self.holds(job.gate) and self.accuracy(job.gate) < needed)


def run_name(job: Job, lineage: str, files: list[Path]) -> str:
    """By content, so that a job which gives the same again outdates nothing."""
    return digest([lineage, [] if job.stage in BULKY else sorted(map(file_digest, files))])


def commit(job: Job, draft: Path, record: Record, absent: bool = False) -> None:
    """Give the finished `draft` its record and its place. A bulky output may be `absent`."""
    (draft / RECORD).unlink(missing_ok=True)
    files = files_under(draft)
    sizes = {name: path.stat().st_size for name, path in files.items()}
    run = run_name(job, record["lineage"], list(files.values()))
    whole = record | identity(job) | {"run": run, "files": record["files"] if absent else sizes}
    (draft / RECORD).write_text(json.dumps(whole, indent=1), encoding="utf-8")
    flush(draft)
    replace(job.folder, draft)


def identity(job: Job) -> Record:
    return {
        "format": FORMAT,
        "fingerprint": job.key,
        "recipe": job.recipe,
        "settings": job.settings,
        "parents": {parent.name: parent.key for parent in job.parents},
        "code": job.modules,
    }


def replace(folder: Path, draft: Path) -> None:
    """What was there is set aside for `vestige clean`, since a run deletes nothing."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    if folder.exists():
        REPLACED.mkdir(exist_ok=True)
        folder.rename(REPLACED / f"{folder.name}-{secrets.token_hex(4)}")
    draft.rename(folder)
