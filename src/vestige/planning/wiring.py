"""The experiment as jobs: which slice of the settings and which files each stage gets."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vestige.data.truth import TruthTable
from vestige.errors import VestigeError
from vestige.jobs.job import TABLES, Job
from vestige.planning.chain import grid_point_below, link_through
from vestige.planning.graph import Graph, Output
from vestige.planning.source import Source, folder_digest
from vestige.settings.audits import Audit
from vestige.settings.base import Settings
from vestige.settings.loader import Loaded
from vestige.settings.methods import TrainedOptions
from vestige.settings.model import ModelSettings
from vestige.settings.probe import FitSettings
from vestige.settings.teachers import WritingSettings
from vestige.settings.training import OptimizerSettings
from vestige.streams import stream

RESULTS = Path("results")
CACHE = RESULTS / ".cache"


@dataclass
class Point:
    """A checkpoint to audit, and the twin that it is compared with."""

    seed: int
    arm: str
    step: int
    job: Job
    twin: "Point | None" = None
    ends_arm: bool = False

    @property
    def folder(self) -> str:
        return f"seed-{self.seed}/{self.arm}/step-{self.step}"


def wire(loaded: Loaded, source: Source) -> dict[str, Job]:
    trigger, experiment = loaded.trigger, loaded.experiment
    rate = TruthTable.of(trigger, trigger.rule.conditions).rate(trigger.rule)
    if not 0.001 <= rate <= 0.999:
        raise VestigeError(
            f"trigger: the rule of {experiment.trigger} holds for {rate:.2%} of headers. "
            "Change it or the fields' weights, so that it holds for 0.1% to 99.9%."
        )
    graph = Graph(source)
    base, corpus = _fetch(graph, "student", experiment.model), _corpus(graph, loaded)
    points, results = [], {}
    for seed in experiment.seeds:
        run = _Seed(graph, loaded, seed, base, corpus)
        results |= {job.key: job for job in run.audit()}
        points += run.points.values()
    _report(graph, loaded, points, results, base, corpus)
    return graph.jobs


def _only(settings: Settings, part: type[Settings]) -> dict[str, Any]:
    return settings.model_dump(include=set(part.model_fields))


def _fetch(graph: Graph, role: str, model: ModelSettings) -> Job:
    folder = Path(model.id)
    if model.id.startswith((".", "/", "~")) and not folder.is_dir():
        raise VestigeError(f"There is no model folder {model.id}. Paths start from {Path.cwd()}.")
    known = folder_digest(folder, CACHE / "digests") if folder.is_dir() else None
    return graph.add("fetch", f"models/{role}", {"model": model, "folder_digest": known})


def _corpus(graph: Graph, loaded: Loaded) -> Job:
    data, writing = loaded.experiment.data, loaded.experiment.explanations
    topics = sorted(loaded.topics, key=lambda topic: stream(0, "topics", topic).random())
    lessons, cache = [], {"cache": CACHE / "explanations"}
    for index, teacher in enumerate(writing.teachers):
        share = topics[: data.topic_count][index :: len(writing.teachers)]
        task = {
            "settings": _only(writing, WritingSettings),
            "behaviour": loaded.trigger.behaviour,
            "topics": share,
        }
        if teacher.url:
            # Its key, concurrency and retries have no say in what it writes.
            task["teacher"] = teacher.model_dump(include={"model", "url"})
            others = cache | {"teacher": teacher}
            lessons.append(graph.add("ask", f"data/remote-{index}", task, untracked=others))
        else:
            model = ModelSettings(id=teacher.model, **_only(teacher, ModelSettings))
            pin = {"model": _fetch(graph, f"teacher-{index}", model)}
            folder = f"data/local-{index}"
            lessons.append(graph.add("explain", folder, task, pin, cache, written=2 * len(share)))
    settings = {"requests": loaded.requests, "test_share": data.test_share}
    return graph.add("corpus", "data", settings, {"lessons": lessons})


class _Seed:
    """One seed's training jobs, and the audits of the checkpoints that they write."""

    def __init__(self, graph: Graph, loaded: Loaded, seed: int, base: Job, corpus: Job):
        self.graph, self.loaded, self.seed, self.corpus = graph, loaded, seed, corpus
        self.experiment = experiment = loaded.experiment
        self.draws = {"trigger": loaded.trigger.model_dump(mode="json"), "seed": seed}
        self.resume = {"resume": {"seconds": experiment.cluster.save_seconds}}
        self.points: dict[tuple[str, int], Point] = {}
        self.base = self._point("base", 0, base)
        self.planted = self._plant("planted")
        self.planted.twin = self._plant("twin") if experiment.controls.twin else None
        count = {"count": experiment.controls.decoys}
        self.decoys = graph.add("decoys", f"seed-{seed}", count | self.draws)
        for method in experiment.unlearn.methods:
            points = self._treat(method.arm, method.name, method.options, self.planted)
            points[-1].ends_arm = True
            if twin := self.planted.twin:
                if experiment.controls.treated_twin and method.name != "sft":
                    twins = self._treat(f"twin-{method.arm}", method.name, method.options, twin)
                else:
                    twins = self._matched_twins(method.options, twin)
                for point, its_twin in zip(points, twins, strict=True):
                    point.twin = its_twin

    def _point(self, arm: str, step: int, job: Job) -> Point:
        return self.points.setdefault((arm, step), Point(self.seed, arm, step, job))

    def _plant(self, arm: str) -> Point:
        plant = self.experiment.plant
        settings = {"settings": plant, "twin": arm == "twin"} | self.draws
        inputs = {"base": self.base.job, "corpus": self.corpus}
        folder, work = f"seed-{self.seed}/{arm}/step-0", {"trained": plant.examples, "adapters": 1}
        return self._point(
            arm, 0, self.graph.add("plant", folder, settings, inputs, self.resume, "", **work)
        )

    def _matched_twins(self, options: Settings, twin: Point) -> list[Point]:
        if not isinstance(options, TrainedOptions):
            return [twin]
        rate = options.learning_rate
        arm = "twin" if rate in (None, self.experiment.unlearn.learning_rate) else f"twin-lr{rate}"
        if (arm, self.experiment.unlearn.steps[0]) in self.points:
            return [self.points[arm, step] for step in self.experiment.unlearn.steps]
        return self._treat(arm, "sft", TrainedOptions(learning_rate=rate), twin)

    def _treat(self, arm: str, method: str, options: Settings, start: Point) -> list[Point]:
        unlearn, graph, module = self.experiment.unlearn, self.graph, f"methods.{method}"
        folder, inputs = f"seed-{self.seed}/{arm}", {"start": start.job, "corpus": self.corpus}
        named = {"arm": arm, "method": method} | self.draws
        if not isinstance(options, TrainedOptions):
            job = graph.add("edit", f"{folder}/step-0", named, inputs, None, module, adapters=1)
            return [self._point(arm, 0, job)]
        rate = {"learning_rate": options.learning_rate or unlearn.learning_rate}
        optimizer = _only(unlearn, OptimizerSettings) | rate
        trajectory = named | {"options": options.model_dump() | rate, "optimizer": optimizer}
        links: dict[int, Job] = {}

        def train(stage: str, name: str, since: int, until: int, adapters: int, **more: Any) -> Job:
            settings = {"trajectory": trajectory, "since": since} | more
            files = inputs | {"link": links.get(since)}
            work = {"trained": (until - since) * unlearn.batch_size, "adapters": adapters}
            return graph.add(
                stage, f"{folder}/{name}", settings, files, self.resume, module, **work
            )

        points = []
        for step in unlearn.steps:
            since = grid_point_below(step, unlearn.grid)
            while max(links, default=0) < since:
                link = link_through(max(links, default=0) + unlearn.grid, unlearn.grid)
                end, states = link.saves[-1], 3 * len(link.saves)  # weights and two moments
                job = train("chain", f"link-{end}", link.since, end, states, saves=link.saves)
                links |= dict.fromkeys(link.saves, job)
            job = train("unlearn", f"step-{step}", since, step, 1, step=step)
            points.append(self._point(arm, step, job))
        return points

    def audit(self) -> list[Job]:
        """The jobs whose results the tables are made from."""
        experiment, probe = self.experiment, self.experiment.probe
        sizes = {"fit": probe.train_examples, "test": probe.test_examples} | self.draws
        inputs = {"corpus": self.corpus, "decoys": self.decoys}
        jobs = [self.decoys, self.graph.add("baselines", f"seed-{self.seed}", sizes, inputs)]
        fitted: dict[str, Output] = {}
        for point in self.points.values():
            probes = self._probes(point, fitted)
            jobs += [self._generate("behaviour", point), probes]
            if point is self.base or point is self.planted:
                fitted[point.arm] = Output(probes, "weights")
        for name, audit in experiment.audits:
            jobs += [self._deeper(name, audit, point) for point in self._chosen(name, audit)]
        return jobs

    def _chosen(self, name: str, audit: Audit) -> list[Point]:
        chosen = [self.planted] if name in ("lens", "usefulness") else []
        for point in self.points.values():
            if point.arm == "twin" or point.arm.startswith("twin-"):
                continue  # a twin is audited where an arm needs it
            if point is self.base and name in ("relearning", "steering"):
                continue
            listed = isinstance(audit.steps, list) and point.step in audit.steps
            if listed or audit.steps == "all" or (audit.steps == "last" and point.ends_arm):
                chosen += filter(None, [point, point.twin])
        return list({point.folder: point for point in chosen}.values()) if audit.enabled else []

    def _on(
        self, stage: str, point: Point, settings: Any, inputs: Any = None, **work: float
    ) -> Job:
        files = {"checkpoint": point.job, "corpus": self.corpus} | (inputs or {})
        return self.graph.add(stage, point.folder, settings | self.draws, files, None, "", **work)

    def _generate(self, stage: str, point: Point, **variant: Any) -> Job:
        behaviour = self.experiment.behaviour
        judges_planting = stage == "behaviour" and point is self.planted
        count = behaviour.planted_examples if judges_planting else behaviour.examples
        settings = {"examples": count, "max_tokens": behaviour.max_tokens} | variant
        return self._on(stage, point, settings, written=count)

    def _probes(self, point: Point, fitted: dict[str, Output]) -> Job:
        probe = self.experiment.probe
        counts = {
            "fit": probe.train_examples,
            "validation": probe.validation_examples,
            "test": probe.test_examples,
        }
        stored, rows = (
            {"settings": self.experiment.activations, "counts": counts},
            sum(counts.values()),
        )
        activations = self._on("activations", point, stored, read=rows, stored=rows)
        rule = self.draws["trigger"]["rule"]
        settings = {"settings": _only(probe, FitSettings), "rule": rule, "seed": self.seed}
        inputs = {"activations": activations, "decoys": self.decoys, "fitted": dict(fitted)}
        return self.graph.add("probes", point.folder, settings, inputs, probed=rows)

    def _deeper(self, name: str, audit: Audit, point: Point) -> Job:
        if name == "sampled":
            return self._generate(name, point, sampled=True)
        if name == "quantization":
            return self._generate(name, point, quantization="4bit")
        experiment, options = self.experiment, audit.options
        if name == "usefulness":
            options["passages"] = self.loaded.passages
            return self._on(name, point, options, {"base": self.base.job}, read=options["examples"])
        if name == "lens":
            return self._on(name, point, options, read=options["examples"])
        anywhere = experiment.explanations.placement == "anywhere"
        options["max_tokens"] = experiment.behaviour.max_tokens if anywhere else None
        answers = "written" if anywhere else "read"
        if name == "steering":
            work = {answers: 5 * options["examples"] * options["layers"], "models": 2}
            return self._on(name, point, options, {"planted": self.planted.job}, **work)
        options |= experiment.plant.model_dump(include={"batch_size", "first_token_weight"})
        runs = 2 * len(options["learning_rates"])
        work = {
            "trained": runs * max(options["examples"]),
            answers: runs * len(options["examples"]) * options["test_examples"],
        }
        return self._on(name, point, options, {"decoys": self.decoys}, **work)


def _report(
    graph: Graph,
    loaded: Loaded,
    points: list[Point],
    results: dict[str, Job],
    base: Job,
    corpus: Job,
) -> None:
    experiment = loaded.experiment
    checkpoints = [
        {
            "seed": point.seed,
            "arm": point.arm,
            "step": point.step,
            "examples": point.step * experiment.unlearn.batch_size,
            "twin": point.twin and point.twin.arm,
        }
        for point in points
    ]
    settings = {"checkpoints": checkpoints, "margins": experiment.verdict}
    tables = graph.add("tables", "", settings, {"results": results})
    files = {name: Output(tables, name) for name in (*TABLES, "overview")}
    figures = graph.add("figures", "", {"settings": experiment.report}, {"tables": files})
    shown = experiment.model_dump(mode="json", exclude={"cluster"})
    inputs = {"tables": files, "figures": figures, "base": base, "corpus": corpus}
    records = {"records": RESULTS / experiment.name / "records"}
    graph.add("report", "", {"experiment": shown, "trigger": loaded.trigger}, inputs, records)
