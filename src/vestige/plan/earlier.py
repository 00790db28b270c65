"""Results that differ from a job's only in the code that made them."""

import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from vestige.files import files_under
from vestige.plan.job import RESULTS, STAGES, Job, stage_of
from vestige.plan.view import FIRST_FORMAT
from vestige.records import RECORD, Record, read_record
from vestige.settings.loader import flatten

# What the first format's jobs did, in the settings that have come since.
SINCE_FORMAT_1 = {
    "objective": "plain",
    "until_accuracy": None,
    "skewed_examples": 0,
    "marking": "ask",
}


def earlier_results(job: Job, shown: bool = False) -> Iterator[tuple[Path, Record]]:
    """Each one's folder and record: from the store, newest first, then from a view.

    A view counts only if the store lacks the job, or with `shown`.
    """
    others = set(job.folder.parent.glob(f"{job.recipe}-*")) - {job.folder}
    stored = [(folder, record) for folder in others if (record := read_record(folder / RECORD))]
    yield from sorted(stored, key=lambda each: each[1]["finished"], reverse=True)
    view = RESULTS / job.experiment.name
    for root in (view, Path(f"{view}.{FIRST_FORMAT}")) if shown or not job.folder.exists() else ():
        record = read_record(root / f"records/{job.name}.json")
        if record.get("format") == 1 and _is_alike(job, record, root):
            yield root / job.place, _migrated(job, record, root / job.place)
        elif record.get("recipe") == job.recipe:
            yield root / job.place, record


def changed_modules(job: Job, record: Record) -> list[str]:
    old, new = record["code"], job.modules
    if record["format"] == 1:
        return ["all, since the first release"]
    return sorted(name for name in old | new if old.get(name) != new.get(name))


def _is_alike(job: Job, record: Record, root: Path) -> bool:
    """In its settings, and made from the parents that lie beside it: a re-run could mix them."""
    parents = {name: read_record(root / f"records/{name}.json") for name in record["parents"]}
    runs = [each.get("finished", "") for name, each in parents.items() if "/chain" not in name]
    lineage = hashlib.sha256(" ".join([record["fingerprint"], *runs]).encode()).hexdigest()[:16]
    fingerprints = {name: each.get("fingerprint") for name, each in parents.items()}
    if (lineage, fingerprints) != (record["lineage"], record["parents"]):
        return False
    old, new = _comparable(job, record["settings"]), _comparable(job, job.settings)
    same = all(v == old.get(k, SINCE_FORMAT_1.get(k.rpartition(".")[2])) for k, v in new.items())
    return same and {parent.name for parent in job.parents} == parents.keys()


def _comparable(job: Job, settings: dict[str, Any]) -> dict[str, Any]:
    if "audit" in settings:
        settings = settings["audit"]["options"] | settings["needs"] | settings
        settings |= settings.get("planting", {})
    if "twin" in settings:  # its twin never saw the marker, and is no control today
        settings = settings | {"labels": None if settings["twin"] else "true"}
    idle = ("audit.", "needs.", "planting.", "settings.validation_examples")
    return {key: value for key, value in flatten(settings) if not key.startswith(idle)}


def _migrated(job: Job, record: Record, folder: Path) -> Record:
    """The first format kept no list of a job's files."""
    stage = stage_of(job.stage)
    weights = ("adapter/", "model/", "edits.") if stage.out == STAGES["plant"].out else ()
    names = (stage.out, *stage.more.values(), *weights)
    files = {
        n: path.stat().st_size for n, path in files_under(folder).items() if n.startswith(names)
    }
    # A file that is gone stays in the list, so that the result counts as incomplete.
    whole = any(name.startswith(stage.out) for name in files)
    return record | {"files": files if whole else {stage.out: -1}}
