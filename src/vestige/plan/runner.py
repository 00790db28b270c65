"""Running a batch: each job's outputs are written aside, and then moved into the store whole."""

import errno
import gc
import os
import pickle
import platform
import sys
import time
from datetime import UTC, datetime
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, get_type_hints

from filelock import FileLock
from pydantic import TypeAdapter

from vestige.errors import VestigeError
from vestige.model.manifest import Manifest
from vestige.plan.estimates import GPU_RULES
from vestige.plan.job import BULKY, STORE, VIEWS, File, Job, stage_of
from vestige.plan.plan import Batch
from vestige.plan.store import Store, commit, identity, is_whole
from vestige.plan.view import highlights, publish
from vestige.records import Record, read_record

FORCED = "VESTIGE_FORCED"  # a time: whatever finished before it is made again
DISK_FULL = errno.ENOSPC, errno.EDQUOT, errno.EFBIG
MODULES = (
    *("torch", "transformers", "tokenizers", "peft", "bitsandbytes", "numpy", "scipy", "h5py"),
    *("pandas", "seaborn", "pycountry", "openai"),
)
PACKAGES = {module: module for module in MODULES} | {"sklearn": "scikit-learn"}


def frozen_batch(frozen: Path, name: str) -> Batch:
    file = frozen / "batches" / name.rpartition("/")[2]
    return pickle.loads(file.read_bytes())[1][name] if file.exists() else Batch.finished(name)


def main(frozen: Path, names: list[str]) -> int:
    """Run batches of a frozen plan in turn, and return an exit status."""
    for name in names:
        batch = frozen_batch(frozen, name)
        for job in batch.jobs:
            try:
                run(job, name, (frozen / "commit").read_text() or None)
            except VestigeError as error:
                print(f"\nError in {job.name}: {error}\n", file=sys.stderr)
                return 1
            except Exception as error:
                # h5py and safetensors wrap the system's error in ones of their own.
                if not any(os.strerror(n) in f"{error} {error.__context__}" for n in DISK_FULL):
                    raise
                print(f"\nError in {job.name}: the disk is full. Make room and run again.")
                return 1
            gc.collect()  # a model's cycles would keep it on the GPU beside the next one
        batch.finish()
    return 0


def run(job: Job, batch: str, commit_id: str | None = None) -> None:
    partial = STORE / "partial"
    # Another experiment's run may be at the same job, and two goals share one view.
    with FileLock(partial / f"{job.folder.name}.lock"):
        store, started = Store(), time.monotonic()
        if store.stopped(job):
            return
        done = store.holds(job) and is_whole(job.folder, store.record(job))
        if (
            done
            and job.stage not in VIEWS
            and store.record(job)["finished"] > os.getenv(FORCED, "")
        ):
            return
        for parent in (each for each in job.parents if not store.stopped(each)):
            needed = parent.stage in BULKY and job.stage not in VIEWS
            if not store.holds(parent) or (
                needed and not is_whole(parent.folder, store.record(parent))
            ):
                raise VestigeError(f"{parent.name} is missing or damaged. Run the workflow again.")
        # Named after all that it is made from, so a killed job finds its own state and no other's.
        lineage = store.lineage(job)
        draft = partial / f"{job.key}-{lineage}"
        if job.stage not in VIEWS:
            draft.mkdir(exist_ok=True)
            call(job, store, draft)
            (draft / "resume.pt").unlink(missing_ok=True)
        record = {"lineage": lineage, "batch": batch, "commit": commit_id} | _conditions(job)
        record["seconds"] = round(time.monotonic() - started, 1)
        if job.stage in VIEWS:
            publish(job, store, draft, record | identity(job))
            highlights(job, batch)
        else:
            commit(job, draft, record)


def call(job: Job, store: Store, folder: Path) -> None:
    """Call the job's stage, with its outputs in `folder`."""
    stage = stage_of(job.stage)
    function = resolve_name(f"vestige.{stage.function}")
    if job.rule in GPU_RULES:
        import_module("vestige.model.loading").share_base_weights()
        if (model := Manifest.read(job.fetch.out)).precision == "auto":
            # Models that are compared have one shape.
            shape = STORE / "precision" / f"{model.layers}-{model.width}-{model.vocabulary}"
            import_module("vestige.model.hardware").settle_precision(shape)
    outputs = {name: folder / file for name, file in ({"out": stage.out} | stage.more).items()}
    for path in outputs.values():
        path.parent.mkdir(exist_ok=True)
    given = job.settings | job.untracked | _paths(job.inputs, store) | outputs
    if "resume" in given:
        given["resume"] = given["resume"] | {"path": folder / "resume.pt"}
    types = get_type_hints(function)
    if "records" in types:
        given["records"] = {each.name: store.record(each) for each in job.with_ancestors()[:-1]}
    function(**{key: TypeAdapter(types[key]).validate_python(given[key]) for key in given})


def _paths(inputs: Any, store: Store) -> Any:
    """Without what was stopped, and without a history, which the first format did not keep."""
    if isinstance(inputs, dict):
        found = {key: _paths(part, store) for key, part in inputs.items()}
        return {key: path for key, path in found.items() if path is not None}
    if isinstance(inputs, Job):
        return None if store.stopped(inputs) else inputs.out
    if isinstance(inputs, File):
        path = inputs.job.folder / inputs.name
        return path if path.exists() and not store.stopped(inputs.job) else None
    return inputs and [_paths(part, store) for part in inputs]


def _conditions(job: Job) -> Record:
    fetch, cuda = job.fetch, job.rule in GPU_RULES and sys.modules["torch"].cuda
    model = read_record(fetch.out) if fetch.stage == "fetch" and fetch is not job else None
    return {
        "model": model and {"id": model["base"], "revision": model["revision"]},
        "python": platform.python_version(),
        "packages": {name: version(name) for key, name in PACKAGES.items() if key in sys.modules},
        "device": cuda.get_device_name() if cuda and cuda.is_available() else "cpu",
        "threads": os.environ.get("OMP_NUM_THREADS"),
        "finished": datetime.now(UTC).isoformat(),
    }
