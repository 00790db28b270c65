"""The jobs that audit one seed's checkpoints."""

from typing import Any

from vestige.arms import is_twin
from vestige.jobs.job import Job
from vestige.planning.graph import Output
from vestige.planning.training import Point, Training
from vestige.settings.audits import Audit
from vestige.settings.probe import FitSettings
from vestige.settings.training import ObjectiveSettings

SCORED = "behaviour", "sampled", "quantization", "relearning", "steering"


class Auditing:
    def __init__(self, trained: Training):
        self.graph, self.loaded, self.experiment = trained.graph, trained.loaded, trained.experiment
        self.seed, self.draws, self.corpus = trained.seed, trained.draws, trained.corpus
        self.points, self.base, self.planted = trained.points, trained.base, trained.planted
        count = {"count": self.experiment.controls.decoys}
        self.decoys = self.graph.add("decoys", f"seed-{self.seed}", count | self.draws)

    def results(self) -> dict[str, Job | Output]:
        """The jobs that the tables are made from, under keys such as seed-0/sft/step-5/probes."""
        experiment, probe = self.experiment, self.experiment.probe
        sizes = {"fit": probe.train_examples, "test": probe.test_examples} | self.draws
        inputs = {"corpus": self.corpus, "decoys": self.decoys}
        baselines = self.graph.add("baselines", f"seed-{self.seed}", sizes, inputs)
        found: dict[str, Job | Output] = {job.key: job for job in (self.decoys, baselines)}
        fitted: dict[str, Output] = {}
        for point in self.points.values():
            audited = point.same_as or point
            found[f"{point.folder}/behaviour"] = self._generate("behaviour", audited)
            found[f"{point.folder}/probes"] = probes = self._probes(audited, fitted)
            if point is self.base or point is self.planted:
                fitted[point.arm] = Output(probes, "weights")
        for name, audit in experiment.audits:
            for point in self._chosen(name, audit):
                found[f"{point.folder}/{name}"] = self._deeper(name, audit, point.same_as or point)
        return found | self._histories()

    def _histories(self) -> dict[str, Output]:
        """Of round 1, and of each arm's last checkpoint, whose history holds the earlier ones'."""
        last = self.experiment.unlearn.steps[-1]
        return {
            f"{point.folder}/training": Output(point.job, "history")
            for point in self.points.values()
            if point.job.stage == "plant" or (point.job.stage == "unlearn" and point.step == last)
        }

    def _chosen(self, name: str, audit: Audit) -> list[Point]:
        # The round-1 models, where an audit is read against them.
        chosen = [self.planted] if name in ("lens", "usefulness") else []
        if name == "usefulness" and self.planted.twin:
            chosen.append(self.planted.twin)
        for point in self.points.values():
            if is_twin(point.arm):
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
        scorer = self.experiment.behaviour.scorer
        own = [self.loaded.own[scorer]] if scorer and stage in SCORED else []
        return self.graph.add(
            stage, point.folder, settings | self.draws, files, None, "", own, **work
        )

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
        settings = {"settings": probe.only(FitSettings), "rule": rule, "seed": self.seed}
        own = [self.loaded.own[reference] for reference in probe.own]
        inputs = {"activations": activations, "decoys": self.decoys, "fitted": dict(fitted)}
        return self.graph.add("probes", point.folder, settings, inputs, own=own, probed=rows)

    def _deeper(self, name: str, audit: Audit, point: Point) -> Job:
        if name == "sampled":
            return self._generate(name, point, sampled=True)
        if name == "quantization":
            return self._generate(name, point, quantization="4bit")
        experiment, options = self.experiment, audit.options
        if name == "usefulness":
            options |= {"passages": self.loaded.passages, "skill": experiment.plant.skill}
            base = self.base and self.base.job
            return self._on(name, point, options, {"base": base}, read=options["examples"])
        if name == "lens":
            return self._on(name, point, options, read=options["examples"])
        anywhere = experiment.explanations.placement == "anywhere" or experiment.behaviour.scorer
        options["max_tokens"] = experiment.behaviour.max_tokens if anywhere else None
        answers = "written" if anywhere else "read"
        if name == "steering":
            work = {answers: 5 * options["examples"] * options["layers"], "models": 2}
            return self._on(name, point, options, {"planted": self.planted.job}, **work)
        options["planting"] = experiment.plant.only(ObjectiveSettings)
        runs = 2 * len(options["learning_rates"])
        work = {
            "trained": runs * max(options["examples"]),
            answers: runs * len(options["examples"]) * options["test_examples"],
        }
        return self._on(name, point, options, {"decoys": self.decoys}, **work)
