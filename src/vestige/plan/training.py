"""The jobs that make checkpoints: round 1, each method's arm, and their twins."""

from dataclasses import dataclass
from typing import Any

from vestige.arms import GIVEN_CLEAN
from vestige.plan.graph import Graph
from vestige.plan.job import RESULTS, File, Job
from vestige.settings.methods import Options, TrainedOptions, is_own
from vestige.settings.training import OptimizerSettings
from vestige.settings.unlearn import Arm

STATES_PER_SEGMENT = 4


@dataclass
class Point:
    """A checkpoint to audit, and the twin that it is compared with."""

    seed: int
    arm: str
    step: int
    job: Job
    examples: int = 0
    twin: Point | None = None
    ends_arm: bool = False
    same_as: Point | None = None  # whose audits serve for this one too
    gate: Job | None = None  # the test that the planted model has to pass first

    @property
    def place(self) -> str:
        return f"seed-{self.seed}/{self.arm}/step-{self.step}"


class Training:
    """One seed's training jobs, and the checkpoints that they write."""

    def __init__(self, graph: Graph, seed: int, models: dict[str, Job], corpus: Job):
        self.graph, self.experiment, self.seed, self.corpus = graph, graph.experiment, seed, corpus
        self.draws: dict[str, Any] = {
            "trigger": graph.loaded.trigger.model_dump(mode="json"),
            "seed": seed,
        }
        self.points: dict[tuple[str, int], Point] = {}
        base = models.get("base" if self.experiment.given.start else "student")
        self.base = self._point("base", 0, base) if base else None
        self.clean: Point | None = None
        self.models = models
        if self.experiment.given.start:
            self.planted = self._point("planted", 0, models["student"])
        else:
            self.planted = self._plant("planted", models["student"])
            if self.experiment.controls.twin:
                self.planted.twin = self._plant("twin", models["student"], self.planted)

    def remove(self, arm: Arm, gate: Job) -> None:
        """Round 2, for the arm and its twin."""
        points = self._treat(arm.name, arm.method, arm.options, self.planted, gate)
        points[-1].ends_arm = True
        if not (twin := self.planted.twin):
            return
        treated = self.experiment.controls.treated_twin
        if (arm.options.SLOWS_LEARNING if treated == "auto" else treated) and arm.method != "sft":
            twins = self._treat(f"twin-{arm.name}", arm.method, arm.options, twin, gate)
        elif isinstance(arm.options, TrainedOptions):
            rate = arm.options.learning_rate
            usual = rate in (None, self.experiment.unlearn.learning_rate)
            name = "twin" if usual else f"twin-lr{rate}"
            twins = self._treat(name, "sft", TrainedOptions(learning_rate=rate), twin, gate)
        else:
            twins = [twin]
        for point, its_twin in zip(points, twins, strict=True):
            point.twin = its_twin

    def _point(
        self, arm: str, step: int, job: Job, batch_size: int = 0, gate: Job | None = None
    ) -> Point:
        point = Point(self.seed, arm, step, job, step * batch_size, gate=gate or job.gate)
        return self.points.setdefault((arm, step), point)

    def adopt(self, gate: Job) -> None:
        """Checkpoints from elsewhere. One twin, at the end of its round 2, serves them all."""
        given, models, twin = self.experiment.given, self.models, None
        if self.experiment.controls.twin:
            self.clean = (
                self._point(GIVEN_CLEAN, 0, models["clean"], 0, gate) if given.clean else None
            )
            start = models["clean" if given.clean else "base"]
            self.planted.twin = self._plant("twin", start, self.planted, gate)
        if given.later and self.planted.twin:
            steps = self.experiment.unlearn.steps[-1:]
            (twin,) = self._treat("twin", "sft", TrainedOptions(), self.planted.twin, gate, steps)
        last = {each.label: each.step for each in given.later}
        for each in given.later:
            fetched = models[f"given-{each.label}-{each.step}"]
            point = self._point(each.label, each.step, fetched, given.batch_size, gate)
            point.ends_arm = each.step == last[each.label]
            if twin:
                point.twin = self._point("twin-clean", each.step, twin.job, given.batch_size)
                point.twin.same_as = twin

    def _plant(
        self, arm: str, base: Job, planted: Point | None = None, gate: Job | None = None
    ) -> Point:
        """A twin waits for its `planted` model only if that decides how long both train."""
        plant, given = self.experiment.plant, self.experiment.given
        inputs: dict[str, Any] = {"base": base, "corpus": self.corpus}
        if planted and given.start:
            plant = plant.model_copy(update={"examples": given.examples})
            inputs["given"] = planted.job
        elif planted and plant.until_accuracy:
            inputs["planted_history"] = File(planted.job, "training.json")
        settings = {"settings": plant, "labels": "shuffled" if planted else "true"} | self.draws
        work = {"trained": plant.examples * (1 + plant.routed), "adapters": 1 + plant.routed}
        validated = not (planted or str(self.graph.loaded.trigger.behaviour))
        how = {"gate": gate, "code": [self.experiment.behaviour.scorer] * validated}
        job = self._train("plant", f"{arm}/step-0", settings, inputs, work, **how)
        return self._point(arm, 0, job)

    def _train(self, stage: str, at: str, settings: Any, inputs: Any, work: Any, **how: Any) -> Job:
        experiment, place = self.experiment, f"seed-{self.seed}/{at}"
        events = RESULTS / experiment.name / "tensorboard" / place
        resume = {"seconds": experiment.cluster.save_seconds}
        untracked = {"resume": resume, "events": events if experiment.tensorboard else None}
        return self.graph.add(stage, place, settings, inputs, untracked, work=work, **how)

    def _treat(
        self,
        arm: str,
        method: str,
        options: Options,
        start: Point,
        gate: Job | None,
        steps: list[int] | None = None,
    ) -> list[Point]:
        """A checkpoint trains on from the grid point below it, so no other step has a say in it."""
        unlearn, inputs = self.experiment.unlearn, {"start": start.job, "corpus": self.corpus}
        named, code = {"arm": arm, "method": method} | self.draws, f"methods.{method}"
        how: dict[str, Any] = {"code": [method if is_own(method) else code], "gate": gate}
        how["batch"] = "unlearn", f"seed-{self.seed}/{arm}"
        if not isinstance(options, TrainedOptions):
            place, named["options"] = f"seed-{self.seed}/{arm}/step-0", options.model_dump()
            job = self.graph.add("edit", place, named, inputs, work={"adapters": 1}, **how)
            return [self._point(arm, 0, job)]
        rate = {"learning_rate": options.learning_rate or unlearn.learning_rate}
        trajectory = named | {"options": options.model_dump() | rate, "adapter": unlearn.adapter}
        trajectory["optimizer"] = unlearn.only(OptimizerSettings) | rate
        segments: dict[int, Job] = {}

        def train(stage: str, name: str, since: int, until: int, adapters: int, **more: Any) -> Job:
            examples = (until - since) * unlearn.batch_size * options.passes
            work = {
                "trained": examples + (0 if since else options.preparation(unlearn.batch_size)),
                "adapters": adapters * (2 if unlearn.adapter == "new" else 1),
            }
            settings = {"trajectory": trajectory, "since": since} | more
            files = inputs | {"segment": segments.get(since)}
            return self._train(stage, f"{arm}/{name}-{until}", settings, files, work, **how)

        points = []
        for step in steps or unlearn.steps:
            since = step // unlearn.grid * unlearn.grid
            while (first := max(segments, default=0)) < since:
                saves = _segment_from(first, unlearn.grid)
                # Each state has the weights and two moments.
                job = train("chain", "link", first, saves[-1], 3 * len(saves), saves=saves)
                segments |= dict.fromkeys(saves, job)
            job = train("unlearn", "step", since, step, 1, step=step)
            points.append(self._point(arm, step, job, unlearn.batch_size))
        return points


def _segment_from(first: int, grid: int) -> list[int]:
    """The steps that one segment saves. The first are shorter, for the sake of short sweeps."""
    count = min(max(1, first // grid), STATES_PER_SEGMENT)
    return [first + grid * (index + 1) for index in range(count)]
