"""results/<name>: links to the store's files under their documented names, replaced as a whole."""

import json
import shutil
from itertools import count
from pathlib import Path

from vestige.files import files_under, link
from vestige.plan.job import BULKY, STORE, VIEWS, Job
from vestige.plan.store import Store, record_path, replace
from vestige.records import RECORD, Record, read_record

BATCHES = STORE / "batches"
FIRST_FORMAT = "format-1"
# What the first format had at the top of the folder, for want of a list of its files.
EXPERIMENT = "seed-", "data/", "models/", "tables/", "tuning/", "figures/", "report.", "answer."
ELK = "elk", "tables/elk"


def is_first_format(folder: Path) -> bool:
    return (folder / "records").is_dir() and not any(
        (folder / f"records/{view}.json").exists() for view in VIEWS
    )


def publish(view: Job, store: Store, draft: Path, record: Record) -> None:
    """Files that the old view did not put there, such as users' own, are carried over."""
    shutil.rmtree(draft, ignore_errors=True)
    shown, sizes = dict[str, Path](), dict[str, int]()
    jobs = [job for job in view.parents if not store.stopped(job)]
    for job in jobs:
        made = store.record(job)
        for file, size in made["files"].items():
            shown[name := f"{job.place}/{file}".lstrip("/")] = job.folder / file
            sizes |= {} if job.stage in BULKY else {name: size}
        shown[f"records/{job.name}.json"] = job.folder / RECORD
        shown[f"logs/{job.name}.log"] = BATCHES / f"{made['batch']}.log"
    shown = {name: path for name, path in shown.items() if path.exists()}
    for name, path in (_carried_over(view) | shown).items():
        link(path, draft / name)
    own = record_path(view).relative_to(view.folder)
    record |= {"files": sizes, "shown": [*shown, str(own)], "jobs": [str(j.folder) for j in jobs]}
    (draft / own).unlink(missing_ok=True)
    (draft / own).write_text(json.dumps(record, indent=1), encoding="utf-8")
    replace(view.folder, draft)


def _carried_over(view: Job) -> dict[str, Path]:
    old, record = files_under(view.folder), read_record(record_path(view))
    if record:
        return {name: old[name] for name in old.keys() - record["shown"]}
    if is_first_format(view.folder):
        names = (f"{view.folder}.{FIRST_FORMAT}{f'-{n}' * bool(n)}" for n in count())
        kept = next(path for path in map(Path, names) if not path.exists())
        copy = STORE / "partial" / kept.name
        shutil.rmtree(copy, ignore_errors=True)
        for name, path in old.items():
            link(path, copy / name)
        copy.rename(kept)
        print(f"The results that were in {view.folder} are now in {kept}.")

    def is_replaced(name: str) -> bool:
        name = name.removeprefix("records/").removeprefix("logs/")
        of_elk = name.startswith(ELK)
        of_experiment = not of_elk and name.startswith((*EXPERIMENT, *("tables.", "figures.")))
        return of_elk if view.stage == "elk_view" else of_experiment

    is_new = not (view.folder / "records").is_dir()
    return {name: path for name, path in old.items() if is_new or not is_replaced(name)}


def highlights(view: Job, batch: str) -> None:
    """The pages, tables and figures, where `snakemake --report` finds them."""
    folder = STORE / "reports" / batch
    shutil.rmtree(folder, ignore_errors=True)
    kinds = {".html": "Report", ".csv": "Tables", ".png": "Figures"}
    for name in read_record(record_path(view))["files"]:
        if (
            (kind := kinds.get(Path(name).suffix))
            and not name.startswith("tuning/")
            and not name.endswith("-data.csv")
        ):
            link(view.folder / name, folder / kind / Path(name).name)
