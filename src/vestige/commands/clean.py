"""`vestige clean`: what no view uses, and freeing it."""

import shutil
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from vestige.errors import VestigeError
from vestige.files import files_under
from vestige.plan.job import RESULTS, STORE, VIEWS
from vestige.plan.store import REPLACED
from vestige.records import RECORD, read_record

LOCKS = Path(".snakemake/locks")
SHOWN = "seed-*/*/*/activations.h5", "elk/quirky/*/*/activations.h5"  # in a view


def clean(free: bool, activations: bool) -> Iterator[str]:
    paths = (path for view in VIEWS for path in RESULTS.glob(f"[!.]*/records/{view}.json"))
    views = {path.parents[1]: None for path in paths}
    records = [read_record(folder / f"records/{view}.json") for folder in views for view in VIEWS]
    used = {Path(job) for record in records for job in record.get("jobs", [])}
    used |= {STORE / "reports" / record["batch"] for record in records if record}
    stored = {record.parent for record in STORE.glob(f"jobs/**/{RECORD}")}
    unfinished = [path for path in STORE.glob("partial/*") if path.is_dir()]
    kinds = {
        "results that no view uses": [*(stored - used), *REPLACED.glob("*")],
        "unfinished jobs": unfinished,
        "activations": [
            *(folder / "activations.h5" for folder in stored & used),
            *(path for view in views for each in SHOWN for path in view.glob(each)),
        ],
    }
    kinds["results that no view uses"] += set(STORE.glob("reports/view/*/*/*")) - used
    kinds["activations"] = list(filter(Path.exists, kinds["activations"]))
    chosen = [kind for kind in kinds if (activations if kind == "activations" else free)]
    if chosen and any(LOCKS.glob("*")):
        raise VestigeError("Snakemake is running here. If it was killed, run `snakemake --unlock`.")
    if unused := Counter(folder.parent.name for folder in sorted(stored - used)):
        yield f"Jobs that no view uses: {', '.join(f'{n} {stage}' for stage, n in unused.items())}."
    # Replaced views have links to activations too, which would keep them on the disk.
    kinds["activations"] += (path for each in SHOWN for path in REPLACED.glob(f"*/{each}"))
    for kind, doomed in kinds.items():
        state = "Freed" if kind in chosen else "To free"
        yield f"{state}: {_bytes(doomed) / 1e6:,.1f} MB of {kind}."
        for path in doomed if kind in chosen else ():
            shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
    if not chosen:
        yield "Nothing was deleted. Add --free for the first two, and --activations for the last."


def _bytes(paths: list[Path]) -> int:
    """A file's room comes back only with the last of its links."""
    files = [f for path in paths for f in (files_under(path).values() if path.is_dir() else [path])]
    found = [file.lstat() for file in files if file.exists()]
    links = Counter(status.st_ino for status in found)
    return sum({s.st_ino: s.st_size for s in found if links[s.st_ino] == s.st_nlink}.values())
