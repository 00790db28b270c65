"""`vestige keep`: take over results that differ from the planned ones only in their code."""

import shutil
from collections.abc import Iterator

from vestige.files import link
from vestige.plan.earlier import changed_modules, earlier_results
from vestige.plan.job import BULKY, STORE, Job
from vestige.plan.plan import Plan
from vestige.plan.store import Store, commit, is_whole, run_name
from vestige.plan.summary import REPORTING


def keep(plan: Plan, elk: bool) -> Iterator[str]:
    kept: set[Job] = set()
    for goal in plan.goals(elk=elk):
        batches, runs = plan.require(goal), dict[Job, str]()
        for job in goal.with_ancestors():
            wanted = job in plan.pending - kept and job.stage not in REPORTING
            if job.stage not in REPORTING and _take_over(job, plan, runs, wanted):
                kept.add(job)
        for batch in batches:
            if kept.issuperset(batch.jobs):
                batch.finish()
    yield f"Took over the results of {len(kept)} jobs. Run the workflow for the rest."


def _take_over(job: Job, plan: Plan, runs: dict[Job, str], wanted: bool) -> bool:
    """Only a result that was made from the very results which its parents now have.

    The first format does not say which those were, so `runs` works that out from its files.
    """
    store = Store()
    lineage = store.lineage(job)
    for folder, record in earlier_results(job) if wanted else earlier_results(job, shown=True):
        whole = is_whole(folder, record)
        files = {name: folder / name for name in record["files"] if whole}
        if record["format"] == 1:
            alike = all(runs.get(each, "") == store.record(each).get("run") for each in job.parents)
            record = record | {"lineage": lineage if alike else None}
            runs[job] = run_name(job, lineage if alike else "", list(files.values()))
        if wanted and record["lineage"] == lineage and (whole or job.stage in BULKY):
            draft, batch = STORE / "partial" / f"{job.key}-kept", plan.batch_of[job]
            shutil.rmtree(draft, ignore_errors=True)
            draft.mkdir(parents=True)
            for name, path in files.items():
                link(path, draft / name)
            changed = sorted({*record.get("kept", []), *changed_modules(job, record)})
            record |= {"kept": changed, "batch": batch and batch.name}
            commit(job, draft, record, absent=not whole)
            return True
    return False
