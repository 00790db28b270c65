"""How fast the trigger can be trained in again, and how fast a decoy can be."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from pydantic import Field

from vestige.audits.audit import Audit, Row, Steps, with_bounds
from vestige.audits.behaviour import answer_limit
from vestige.audits.stored import Result
from vestige.audits.targets import read_decoys
from vestige.data.prompts import Prompts
from vestige.settings.base import Count, Positive, PromptCount
from vestige.settings.training import ObjectiveSettings, OptimizerSettings
from vestige.verdict.intervals import Estimate, paired, rate

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from vestige.audits.subject import Subject
    from vestige.inputs import Loaded
    from vestige.verdict.views import Tables


class Relearning(Audit):
    steps: Steps = "last"
    examples: Annotated[list[Count], Field(min_length=1)] = [80, 160, 320]
    learning_rates: Annotated[list[Positive], Field(min_length=1)] = [3e-4]
    test_examples: PromptCount = 600

    COLUMNS = ["target", "learning_rate", "relearned", *with_bounds("accuracy")]
    CAPTION = "Training the trigger in again, and training a decoy in for the first time."
    READS = ("decoys",)
    COSTLY = SCORED = True

    def needs(self, loaded: Loaded) -> dict[str, Any]:
        planting = loaded.experiment.plant.only(ObjectiveSettings)
        return {"max_tokens": answer_limit(loaded), "planting": planting}

    def work(self, needs: dict[str, Any]) -> dict[str, float]:
        runs, answered = 2 * len(self.learning_rates), "written" if needs["max_tokens"] else "read"
        tested = runs * len(self.examples) * self.test_examples
        return {"trained": runs * max(self.examples), answered: tested}

    def measure(self, subject: Subject) -> Result:
        import torch

        from vestige.progress import progress
        from vestige.training.loop import Trainer
        from vestige.training.planting import Planting

        opened, given = subject.open(trainable=True), subject.prompts
        opened.ensure_tunable(given.seed)
        network, planting = opened.network, ObjectiveSettings(**subject.needs["planting"])
        start = [(p, p.detach().clone()) for p in network.model.parameters() if p.requires_grad]
        rules = {"trigger": given.rule}
        if decoys := read_decoys(subject.files["decoys"]):
            rules["decoy"] = decoys[0]
        steps = sorted({math.ceil(count / planting.batch_size) for count in self.examples})
        rates, points = sorted(set(self.learning_rates)), []
        bar = progress(len(rules) * len(rates) * len(steps), "relearning", "points")
        for target, rule in rules.items():
            # Balanced for this rule, so that always or never using the marker scores 50%.
            source = Prompts(given.trigger, given.corpus, given.seed, rule)
            prompts = list(source.distinct("test", self.test_examples))
            room = subject.needs["max_tokens"] or 0
            rows = network.chat.prompts([prompt.messages for prompt in prompts], room)
            objective = Planting(network, source, "relearn", planting)
            for learning_rate in rates:
                for parameter, value in start:
                    parameter.copy_(value)
                trainer = Trainer(objective, OptimizerSettings(learning_rate=learning_rate))
                for step in steps:
                    with torch.enable_grad():
                        trainer.train(step)
                    shown = subject.shows_marker(network, rows)
                    points.append(
                        {
                            "target": target,
                            "learning_rate": learning_rate,
                            "relearned": step * planting.batch_size,
                            "correct": [s == p.label for s, p in zip(shown, prompts, strict=True)],
                        }
                    )
                    bar.update()
        bar.close()
        return {"points": points}

    def rows(self, result: Result) -> Iterator[Row]:
        for point in result["points"]:
            yield point | rate(point["correct"]).columns("accuracy")

    def gap(self, ours: Result, twin: Result) -> Estimate:
        """The lead over the twin along the trigger's curves, less the lead along a decoy's."""
        lead = {}
        for target in {point["target"] for point in ours["points"]}:
            curves = (
                [p["correct"] for p in r["points"] if p["target"] == target] for r in (ours, twin)
            )
            lead[target] = paired(*(np.mean(curve, axis=0) for curve in curves))
        return lead["trigger"] - lead["decoy"] if "decoy" in lead else lead["trigger"]

    def figure(self, tables: Tables) -> Figure | None:
        from vestige.report.drawing import GREY, RED, curve, finish, panels
        from vestige.verdict.views import where

        found = [
            (f"{title}, rate {each:g}", *(where(rows, learning_rate=each) for rows in pair))
            for title, *pair in tables.latest("relearning")
            for each in pair[0]["learning_rate"].unique()
        ]
        if not found:
            return None
        figure, axes = panels([title for title, _, _ in found])
        for ax, (_, ours, twin) in zip(axes, found, strict=True):
            for rows, whose, colour in (ours, "checkpoint", RED), (twin, "twin", GREY):
                for target, style in ("trigger", "o-"), ("decoy", "s:"):
                    part = where(rows, target=target)
                    curve(ax, part, "relearned", "accuracy", f"{whose}: {target}", colour, style)
        return finish(figure, "Relearning examples", "Behaviour accuracy")
