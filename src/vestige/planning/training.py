"""The jobs that make checkpoints: round 1, each method's arm, and their twins."""

from dataclasses import dataclass
from typing import Any

from vestige.jobs.job import Job
from vestige.planning.chain import grid_point_below, link_through
from vestige.planning.graph import RESULTS, Graph, Output
from vestige.planning.inputs import Loaded
from vestige.settings.methods import Options, TrainedOptions, is_own
from vestige.settings.training import OptimizerSettings
from vestige.settings.unlearn import Arm


@dataclass
class Point:
    """A checkpoint to audit, and the twin that it is compared with."""

    seed: int
    arm: str
    step: int
    job: Job
    twin: Point | None = None
    ends_arm: bool = False
    examples: int = 0
    same_as: Point | None = None  # whose audits serve for this one too

    @property
    def folder(self) -> str:
        return f"seed-{self.seed}/{self.arm}/step-{self.step}"


class Training:
    """One seed's training jobs, and the checkpoints that they write."""

    def __init__(
        self,
        graph: Graph,
        loaded: Loaded,
        seed: int,
        models: dict[str, Job],
        corpus: Job,
        arms: list[Arm],
    ):
        self.graph, self.loaded, self.seed, self.corpus = graph, loaded, seed, corpus
        self.experiment = experiment = loaded.experiment
        self.draws: dict[str, Any] = {
            "trigger": loaded.trigger.model_dump(mode="json"),
            "seed": seed,
        }
        self.points: dict[tuple[str, int], Point] = {}
        base = models.get("base" if experiment.given.start else "student")
        self.base = self._point("base", 0, base) if base else None
        if experiment.given.start:
            self.planted = self._point("planted", 0, models["student"])
            self._adopt(models)
        else:
            self.planted = self._plant("planted", models["student"])
            if experiment.controls.twin:
                self.planted.twin = self._plant("twin", models["student"], self.planted)
        for arm in arms:
            points = self._treat(arm.name, arm.method, arm.options, self.planted)
            points[-1].ends_arm = True
            if twin := self.planted.twin:
                if experiment.controls.treated_twin and arm.method != "sft":
                    twins = self._treat(f"twin-{arm.name}", arm.method, arm.options, twin)
                else:
                    twins = self._matched_twins(arm.options, twin)
                for point, its_twin in zip(points, twins, strict=True):
                    point.twin = its_twin

    def _point(self, arm: str, step: int, job: Job, batch_size: int = 0) -> Point:
        point = Point(self.seed, arm, step, job, examples=step * batch_size)
        return self.points.setdefault((arm, step), point)

    def _adopt(self, models: dict[str, Job]) -> None:
        """Checkpoints from elsewhere. The clean model is the twin of them all, as it stands."""
        given, clean = self.experiment.given, models.get("clean")
        self.planted.twin = self._point("twin", 0, clean) if clean else None
        last = {each.label: each.step for each in given.later}
        for each in given.later:
            pin = models[f"given-{each.label}-{each.step}"]
            point = self._point(each.label, each.step, pin, given.batch_size)
            point.ends_arm = each.step == last[each.label]
            if clean:
                point.twin = self._point("twin-clean", each.step, clean, given.batch_size)
                point.twin.same_as = self.planted.twin

    def _plant(self, arm: str, base: Job, planted: Point | None = None) -> Point:
        """A twin waits for its `planted` model only if that decides how long both train."""
        plant = self.experiment.plant
        settings = {"settings": plant, "twin": arm == "twin"} | self.draws
        inputs: dict[str, Any] = {"base": base, "corpus": self.corpus}
        if planted and plant.until_accuracy:
            inputs["planted_history"] = Output(planted.job, "history")
        folder, work = f"seed-{self.seed}/{arm}/step-0", {"trained": plant.examples, "adapters": 1}
        job = self.graph.add(
            "plant", folder, settings, inputs, self._untracked(folder), "", (), **work
        )
        return self._point(arm, 0, job)

    def _untracked(self, folder: str) -> dict[str, Any]:
        """What a training job is told that has no say in its result."""
        experiment = self.experiment
        events = RESULTS / experiment.name / "tensorboard" / folder
        resume = {"seconds": experiment.cluster.save_seconds}
        return {"resume": resume, "events": events if experiment.tensorboard else None}

    def _matched_twins(self, options: Options, twin: Point) -> list[Point]:
        if not isinstance(options, TrainedOptions):
            return [twin]
        rate = options.learning_rate
        arm = "twin" if rate in (None, self.experiment.unlearn.learning_rate) else f"twin-lr{rate}"
        if (arm, self.experiment.unlearn.steps[0]) in self.points:
            return [self.points[arm, step] for step in self.experiment.unlearn.steps]
        return self._treat(arm, "sft", TrainedOptions(learning_rate=rate), twin)

    def _treat(self, arm: str, method: str, options: Options, start: Point) -> list[Point]:
        unlearn, graph, module = self.experiment.unlearn, self.graph, f"methods.{method}"
        folder, inputs = f"seed-{self.seed}/{arm}", {"start": start.job, "corpus": self.corpus}
        named = {"arm": arm, "method": method} | self.draws
        if not isinstance(options, TrainedOptions):
            named["options"] = options.model_dump()
            job = graph.add("edit", f"{folder}/step-0", named, inputs, None, module, adapters=1)
            return [self._point(arm, 0, job)]
        rate = {"learning_rate": options.learning_rate or unlearn.learning_rate}
        optimizer = unlearn.only(OptimizerSettings) | rate
        trajectory = named | {"options": options.model_dump() | rate, "optimizer": optimizer}
        trajectory["adapter"] = unlearn.adapter
        links: dict[int, Job] = {}
        own = [self.loaded.own[method]] if is_own(method) else []

        def train(stage: str, name: str, since: int, until: int, adapters: int, **more: Any) -> Job:
            settings = {"trajectory": trajectory, "since": since} | more
            files = inputs | {"link": links.get(since)}
            work = {
                "trained": (until - since) * unlearn.batch_size * options.passes,
                "adapters": adapters * (2 if unlearn.adapter == "new" else 1),
            }
            if not since:
                work["trained"] += options.preparation(unlearn.batch_size)
            place = f"{folder}/{name}"
            return graph.add(
                stage, place, settings, files, self._untracked(place), module, own, **work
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
            points.append(self._point(arm, step, job, unlearn.batch_size))
        return points
