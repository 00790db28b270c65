"""Running a job: outputs are written aside, moved into place whole, and then recorded."""

import errno
import gc
import json
import os
import platform
import shutil
import sys
import time
from contextlib import suppress
from datetime import UTC, datetime
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import Any, get_type_hints

from pydantic import TypeAdapter

from vestige.errors import VestigeError
from vestige.files import flush, replacing
from vestige.jobs.job import RECORD_FORMAT, STAGES, Job, lineage, read_record, record_path

DISK_FULL = errno.ENOSPC, errno.EDQUOT, errno.EFBIG
MODULES = (
    *("torch", "transformers", "tokenizers", "peft", "bitsandbytes", "numpy", "scipy", "h5py"),
    *("pandas", "seaborn", "pycountry", "openai"),
)
PACKAGES = {module: module for module in MODULES} | {"sklearn": "scikit-learn"}


def main(frozen: Path, keys: list[str]) -> int:
    """Run jobs of a frozen plan in turn, and return an exit status."""
    context = json.loads((frozen / "context.json").read_bytes())
    jobs = json.loads((frozen / "jobs.json").read_bytes())
    for index, key in enumerate(keys):
        if index:
            gc.collect()  # a model's cycles would keep it on the GPU beside the next one
        try:
            run(Job(**jobs[key]), Path(context["root"]), context["commit"])
        except VestigeError as error:
            print(f"\nError in {key}: {error}\n", file=sys.stderr)
            return 1
        except Exception as error:
            # h5py and safetensors wrap the system's error in ones of their own.
            if not any(os.strerror(code) in f"{error} {error.__context__}" for code in DISK_FULL):
                raise
            print(f"\nError in {key}: the disk is full. Make room and run again.", file=sys.stderr)
            return 1
    return 0


def call(job: Job, root: Path, folder: Path) -> dict[str, Path]:
    """Call the job's stage on inputs under `root`, and return the outputs it wrote in `folder`."""
    stage = STAGES[job.stage]
    module, name = stage.function.split(":")
    function = getattr(import_module(f"vestige.{module}"), name)
    outputs = {argument: folder / Path(job.output(argument)).name for argument in stage.outputs}
    given = job.settings | job.untracked | _under(root, job.inputs) | outputs | {"outputs": outputs}
    if "resume" in given:
        given["resume"] = given["resume"] | {"path": folder / "resume.pt"}
    types = get_type_hints(function)
    for unused in {"outputs", *outputs} - types.keys():
        del given[unused]
    function(**{key: TypeAdapter(types[key]).validate_python(given[key]) for key in given})
    return outputs


def run(job: Job, root: Path, commit: str | None = None) -> None:
    started, made_from = time.monotonic(), _checked_lineage(job, root)
    # Named after all that it is made from, so a killed job finds its own state and no other's.
    aside = root / ".partial" / job.key / made_from
    aside.mkdir(parents=True, exist_ok=True)
    drafts = call(job, root, aside)
    if _checked_lineage(job, root) != made_from:
        raise VestigeError("An input was rewritten while this job ran. Run the workflow again.")
    for draft in drafts.values():
        flush(draft)
    (aside / "resume.pt").unlink(missing_ok=True)
    (root / record_path(job.key)).unlink(missing_ok=True)
    for argument, draft in drafts.items():
        target = root / job.output(argument)
        target.parent.mkdir(parents=True, exist_ok=True)
        if target.is_dir():
            shutil.rmtree(target)
        draft.replace(target)
    with replacing(root / record_path(job.key)) as draft:
        seconds = round(time.monotonic() - started, 1)
        record = _record(job, root, commit) | {"lineage": made_from, "seconds": seconds}
        draft.write_text(json.dumps(record, indent=1), encoding="utf-8")
    shutil.rmtree(aside.parent)


def _checked_lineage(job: Job, root: Path) -> str:
    records = {key: read_record(root, key) or {} for key in job.parents}
    for key, fingerprint in job.parents.items():
        if records[key].get("fingerprint") != fingerprint:
            raise VestigeError(
                f"{key} is missing, or was made with other settings than this job was planned "
                "with. Run the workflow again."
            )
    return lineage(job, records)


def _under(root: Path, paths: Any) -> Any:
    if isinstance(paths, dict):
        return {key: _under(root, value) for key, value in paths.items()}
    return [_under(root, path) for path in paths] if isinstance(paths, list) else root / paths


def _record(job: Job, root: Path, commit: str | None) -> dict[str, Any]:
    model, device = None, "cpu"
    with suppress(FileNotFoundError):
        model = json.loads((root / "models/student/checkpoint.json").read_bytes())
    if STAGES[job.stage].place == "gpu" and (cuda := sys.modules["torch"].cuda).is_available():
        device = cuda.get_device_name()
    return {
        "format": RECORD_FORMAT,
        "fingerprint": job.fingerprint,
        "settings": job.settings,
        "parents": job.parents,
        "code": job.code,
        "commit": commit,
        "model": model and {"id": model["base"], "revision": model["revision"]},
        "python": platform.python_version(),
        "packages": {name: version(name) for key, name in PACKAGES.items() if key in sys.modules},
        "device": device,
        "threads": os.environ.get("OMP_NUM_THREADS"),
        "finished": datetime.now(UTC).isoformat(),
    }
