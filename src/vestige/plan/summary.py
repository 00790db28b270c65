"""A plan in words: what has to run and why, and what came of it."""

import json
from collections import Counter
from collections.abc import Iterator

from vestige.audits.stored import read_result
from vestige.plan import estimates
from vestige.plan.earlier import changed_modules, earlier_results
from vestige.plan.job import RESULTS, VIEWS, Job
from vestige.plan.plan import Plan
from vestige.plan.store import Store
from vestige.records import read_record
from vestige.settings.loader import flatten
from vestige.verdict.rules import ADVICE

TRAINING = "plant", "chain", "unlearn", "edit", "quirky_tune"
# Quick to make, and they have to tell of what was kept.
REPORTING = (
    *VIEWS,
    "tables",
    "tuning",
    "figures",
    "report",
    "comparison",
    "elk_tables",
    "elk_quirky_tables",
    "elk_report",
)


def reasons(plan: Plan, goal: Job) -> dict[Job, str]:
    """For each job that has to run."""

    def reason(job: Job) -> str:
        if stored := plan.store.record(job):
            current = stored["fingerprint"] == job.key
            again = not current or not plan.pending.isdisjoint(job.parents)
            return "an input is made again" if again else "its output is missing, or not current"
        if not (shown := read_record(RESULTS / job.experiment.name / f"records/{job.name}.json")):
            return "it is new"
        old, new = (dict(flatten({"": each})) for each in (shown["settings"], job.settings))
        changed = {key.rpartition(".")[2] for key in old | new if old.get(key) != new.get(key)}
        if changed and shown["format"] > 1:
            return f"changed: {', '.join(sorted(changed)[:4])}"
        return "its code changed" if shown["code"] != job.modules else "an earlier stage changed"

    return {job: reason(job) for job in goal.with_ancestors() if job in plan.pending}


def describe(plan: Plan, goal: Job) -> Iterator[str]:
    loaded, pending = plan.graphs[goal.experiment.name].loaded, reasons(plan, goal)
    if loaded.inherited:
        yield "Inherited from config/config.yaml:"
        yield from (f"  {key}: {json.dumps(value)}" for key, value in loaded.inherited.items())
    if loaded.fitted and not loaded.variants:
        yield "Fitted to your data and models:"
        yield from (f"  {key}: {value}" for key, value in loaded.fitted.items())
    if loaded.variants:  # each has told of its own jobs
        pending = {job: why for job, why in pending.items() if job.experiment is goal.experiment}
    batches = {batch.name: batch.jobs for job in pending if (batch := plan.batch_of[job])}
    on_gpu = [jobs for jobs in batches.values() if jobs[0].rule in estimates.GPU_RULES]
    yield (
        f"{RESULTS / goal.experiment.name}: {len(pending)} of {len(goal.with_ancestors())} jobs "
        f"have to run, in {len(batches)} batches, of which {len(on_gpu)} load a model."
    )
    counts = Counter((job.stage, reason) for job, reason in pending.items())
    yield from (f"  {n:>5} {stage:<13}{reason}" for (stage, reason), n in counts.items())
    if on_gpu:
        hours = sum(map(estimates.seconds, on_gpu)) / 3600
        disk = sum(map(estimates.disk_bytes, batches.values())) / 1e9
        yield f"Roughly {hours:.2f} hours on the cluster, and {disk:.2f} GB of results."
    yield from _only_code(list(pending))
    if goal.stage == "tuning":
        yield "This is the tuning. The reported seeds are planned once it has chosen."


def _only_code(pending: list[Job]) -> Iterator[str]:
    made = {
        job: r for job in pending if job.stage not in REPORTING for _, r in earlier_results(job)
    }
    if made:
        modules = sorted({name for job, r in made.items() for name in changed_modules(job, r)})
        hours = sum(r["seconds"] for job, r in made.items() if job.stage in TRAINING) / 3600
        yield (
            f"{len(made)} of them were done before with the same settings, and took {hours:.2f} "
            f"hours of training. Code that has changed since: {', '.join(modules) or 'none'}.\n"
            "To use those results instead, stop, and run `vestige keep` with the same configs."
        )


def conclusion(goal: Job) -> Iterator[str]:
    store = Store()
    if goal.stage in VIEWS and store.holds(goal):
        page = goal.parents[-1]
        answer = "elk.txt" if goal.stage == "elk_view" else "answer.txt"
        yield "\n" + (page.folder / answer).read_text(encoding="utf-8")
        yield f"Report: {(goal.folder / page.out.name).resolve()}"
        return
    for tuning in (job for job in goal.with_ancestors() if job.stage == "tuning"):
        if store.holds(tuning):
            arms = ", ".join(read_result(tuning.out / "choice.json")["arms"])
            yield f"Tuning chose {arms}. Its tables are in {tuning.out}."
    needed = goal.experiment.verdict.planted_accuracy
    for test in filter(store.holds, planting_tests(goal)):
        short = f", short of {needed:.0%}: not planted. {ADVICE}"
        reached = store.accuracy(test)
        end = short if reached < needed else "."
        yield f"{test.place}: round 1 reached {reached:.1%} accuracy{end}"
    yield "The report is not up to date yet. Run the whole workflow to finish it."


def planting_tests(goal: Job) -> list[Job]:
    return [job for job in goal.with_ancestors() if job.rule == "test_planting"]
