"""A job is one call of one stage. Its key is a hash of all that decides its outputs."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from vestige.settings.experiment import Experiment

RESULTS = Path("results")
STORE = RESULTS / ".store"


class Stage(NamedTuple):
    function: str  # module:name, under vestige
    out: str = ""  # the file or folder that it writes
    more: dict[str, str] = {}  # and others, by argument  # noqa: RUF012


STAGES = {
    "fetch": Stage("model.fetch:fetch", "checkpoint.json"),
    "explain": Stage("teachers.local:explain", "lesson.json"),
    "ask": Stage("teachers.remote:explain", "lesson.json"),
    "write_answers": Stage("teachers.local:answer", "lesson.json"),
    "ask_answers": Stage("teachers.remote:answer", "lesson.json"),
    "corpus": Stage("data.corpus:gather", "corpus.json"),
    "decoys": Stage("audits.decoys:decoys", "decoys.json"),
    "baselines": Stage("audits.baselines:baselines", "baselines.json"),
    "plant": Stage("training.plant:plant", "checkpoint.json"),
    "chain": Stage("methods.stages:chain", "states"),
    "unlearn": Stage("methods.stages:unlearn", "checkpoint.json"),
    "edit": Stage("methods.stages:edit", "checkpoint.json"),
    "activations": Stage("audits.activations:activations", "activations.h5"),
    "probes": Stage("audits.probes:probes", "probes.json", {"weights": "probes.npz"}),
    "tables": Stage("verdict.tables:tables", "tables"),
    "tuning": Stage("verdict.tuning:tuning", "tuning"),
    "figures": Stage("report.figures:figures", "figures"),
    "report": Stage(
        "report.page:page",
        "report.html",
        {"answer": "answer.txt", "latex": "tables/comparison.tex", "methods": "methods.txt"},
    ),
    "comparison": Stage("report.side_by_side:sweep", "comparison.csv", {"answer": "answer.txt"}),
    "elk_world": Stage("elk.study:study", "reporters.json"),
    "elk_tables": Stage("report.elk_tables:tables", "tables"),
    "quirky_tune": Stage("quirky.personas:tune", "checkpoint.json"),
    "quirky_activations": Stage("quirky.personas:activations", "activations.h5"),
    "quirky_reporters": Stage("quirky.contest:contest", "reporters.json"),
    "elk_quirky_tables": Stage("report.quirky_tables:tables", "tables"),
    "elk_report": Stage(
        "report.elk:page", "elk.html", {"answer": "elk.txt", "figures": "elk-figures"}
    ),
}
VIEWS = "view", "elk_view"
# Once deleted, these are made again only for a job that reads them.
BULKY = "activations", "chain", "quirky_activations"


def stage_of(name: str) -> Stage:
    return STAGES.get(name) or Stage("audits.subject:measure", f"{name}.json")


@dataclass(eq=False)
class Job:
    stage: str
    place: str  # of its outputs, under results/<name>
    settings: dict[str, Any]  # arguments that decide the outputs
    inputs: dict[str, Any]  # by argument: a `Job` or a `File`, or a list or mapping of them
    untracked: dict[str, Any]  # arguments that decide nothing
    parents: list[Job]
    modules: dict[str, str]  # a digest of the code that it reaches in each
    recipe: str  # the key, but for the code
    key: str
    rule: str  # the Snakemake rule that runs it,
    group: str  # together with the jobs of the same group
    order: int  # parents come before their children
    experiment: Experiment
    gate: Job | None = None  # it runs only if this test of round 1 is passed
    work: dict[str, float] = field(default_factory=dict)  # for the estimates

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Job) and self.key == other.key

    @property
    def name(self) -> str:
        return f"{self.place}/{self.stage}".lstrip("/")

    @property
    def folder(self) -> Path:
        if self.stage in VIEWS:
            return RESULTS / self.experiment.name
        return Path(f"{STORE}/jobs/{self.name}/{self.recipe}-{self.key}")

    @property
    def out(self) -> Path:
        return self.folder / stage_of(self.stage).out

    @property
    def fetch(self) -> Job:
        """The `fetch` of its model, if it has one. A job's first input leads there."""
        return self.parents[0].fetch if self.parents and self.stage != "fetch" else self

    @property
    def waits_for(self) -> list[Job]:
        return [*self.parents, self.gate] if self.gate else self.parents

    def with_ancestors(self) -> list[Job]:
        found, queue = {self}, [self]
        for job in queue:
            queue += (new := set(job.waits_for) - found)
            found |= new
        return sorted(found, key=lambda job: job.order)


class File(NamedTuple):
    """A job's output by name. The job itself stands for its main one."""

    job: Job
    name: str


def files_in(inputs: Any) -> Iterator[File]:
    if isinstance(inputs, Job | File):
        yield inputs if isinstance(inputs, File) else File(inputs, "")
    elif inputs:
        for part in inputs.values() if isinstance(inputs, dict) else inputs:
            yield from files_in(part)
