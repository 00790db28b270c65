"""Which jobs have to run, and the batches in which Snakemake runs them."""

import json
from collections import defaultdict
from dataclasses import dataclass
from functools import cache
from graphlib import TopologicalSorter
from pathlib import Path

from vestige.audits.stored import read_result
from vestige.inputs import Loaded
from vestige.plan import wiring
from vestige.plan.estimates import check_fits
from vestige.plan.graph import Graph
from vestige.plan.job import BULKY, VIEWS, Job
from vestige.plan.source import Source, digest
from vestige.plan.store import Store, is_whole
from vestige.plan.view import BATCHES


@dataclass
class Batch:
    """Jobs that share a queue wait and a loaded model. To Snakemake they are one job.

    Its one output is a marker. So Snakemake, which deletes outputs, never touches a result.
    """

    name: str  # rule/group/checksum
    jobs: list[Job]
    after: list[str]

    @property
    def marker(self) -> Path:
        return BATCHES / f"{self.name}.done"

    @classmethod
    def finished(cls, name: str) -> Batch:
        """With the inputs that it had, or Snakemake would take it for changed."""
        after = json.loads((BATCHES / f"{name}.json").read_bytes())
        return cls(name, [], list(filter(is_finished, after)))

    def finish(self) -> None:
        self.marker.parent.mkdir(parents=True, exist_ok=True)
        (BATCHES / f"{self.name}.json").write_text(json.dumps(self.after))
        self.marker.touch()


def is_finished(batch: str) -> bool:
    return all((BATCHES / f"{batch}{suffix}").exists() for suffix in (".done", ".json"))


def in_order(batches: list[Batch]) -> list[str]:
    waits = {batch.name: batch.after for batch in batches}
    return [name for name in TopologicalSorter(waits).static_order() if name in waits]


class Plan:
    def __init__(self, loaded: Loaded):
        self.loaded, self.source, self.store = loaded, Source(), Store()
        self.variants = [each.experiment.name for each in loaded.variants]
        everything = loaded, *loaded.variants
        self.graphs = {each.experiment.name: Graph(each, self.source) for each in everything}
        self.pending: set[Job] = set()
        self._outdated: set[Job] = set()  # the same, less bulky outputs that are only made again
        self.batches: dict[str, Batch] = {}
        self.batch_of: dict[Job, Batch | None] = {}
        self.tuning = cache(lambda name: wiring.tuning(self.graphs[name]))
        self._views = cache(lambda name: wiring.view(self.graphs[name], self._chosen(name)))

    def goals(self, name: str | None = None, elk: bool = False) -> list[Job]:
        """The views that an experiment needs, its own last. Or tuning that has yet to choose."""
        graph = self.graphs[name := name or self.loaded.experiment.name]
        if elk:
            return [wiring.elk_view(graph)]
        if graph.loaded.variants:
            goals = [goal for variant in self.variants for goal in self.goals(variant)]
            untuned = [goal for goal in goals if goal.stage == "tuning"]
            return untuned or [*goals, wiring.sweep_view(graph, goals)]
        tuning, now = self.tuning(name), Store()
        if tuning and not all(now.holds(j) or now.stopped(j) for j in tuning.with_ancestors()):
            return [tuning]
        return [self._views(name)]

    def _chosen(self, name: str) -> list[str] | None:
        tuning = self.tuning(name)
        return read_result(tuning.out / "choice.json")["arms"] if tuning else None

    def require(self, goal: Job, wanted: str = "") -> list[Batch]:
        """Plan the goal, and any bulky output that is `wanted` back. Return the batches touched."""
        jobs, store, pending = goal.with_ancestors(), self.store, self.pending
        new = {job for job in jobs if job not in self.batch_of}
        for job in filter(new.__contains__, jobs):
            if job.gate not in pending and store.stopped(job):
                self.batch_of[job] = None
                new.remove(job)
            elif not store.holds(job) or not self._outdated.isdisjoint(job.parents):
                pending.add(job)
                self._outdated.add(job)
        for job in reversed(jobs):
            asked = bool(wanted) and wanted.startswith(f"{job.place}/{job.out.name}")
            read = job.parents if job in pending and job.stage not in VIEWS else []
            for bulky in (each for each in [*read, *[job] * asked] if each.stage in BULKY):
                if bulky not in pending and not is_whole(bulky.folder, store.record(bulky)):
                    new |= {bulky, goal}
                    pending |= {bulky, goal}
        return self._batch([job for job in jobs if job in new])

    def _batch(self, jobs: list[Job]) -> list[Batch]:
        groups, touched = defaultdict(list), {}
        for job in jobs:
            name = self.store.record(job).get("batch", "")
            if job.stage in (*VIEWS, "tuning") and not is_finished(name):
                self.pending.add(job)  # Snakemake needs its marker
            if job in self.pending or not is_finished(name):
                groups[f"{job.rule}/{job.group}"].append(job)
                self.batch_of[job] = None
            else:
                touched[name] = self.batch_of[job] = self.batch(name)
                touched[name].jobs.append(job)
        # With the jobs that a killed batch had finished, it gets its old name again.
        fresh = {name: group for name, group in groups.items() if self.pending & set(group)}
        batches = []
        for start, group in fresh.items():
            name = f"{start}/{digest([job.key for job in group])}"
            while is_finished(name) or name in self.batches:
                name = f"{start}/{digest(name)}"
            needed = [job for job in group if job in self.pending or job.stage not in BULKY]
            batches.append(self.batches.setdefault(name, Batch(name, needed, [])))
            self.batch_of |= dict.fromkeys(group, batches[-1])
        for batch in batches:
            earlier = (self.batch_of[each] for job in batch.jobs for each in job.waits_for)
            batch.after = sorted({each.name for each in earlier if each and each is not batch})
            check_fits(batch.jobs)
        return [*touched.values(), *batches]

    def batch(self, name: str) -> Batch:
        """A planned one, or one from an earlier run that a finished one waited for."""
        if name not in self.batches:
            self.batches[name] = Batch.finished(name)
        return self.batches[name]
