"""Where in its answer the model knows the trigger, and where it would write the marker.

Both classes are read on the normal answer, so that its words cannot give the label away. After
each of its tokens there is a linear probe for the trigger, and the probability that the next token
is the one with which the prompt's marked word begins.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from vestige.audits.audit import CLASSES, Audit, Row, Steps, as_columns, by_class, with_bounds
from vestige.audits.stored import Result
from vestige.settings.base import Count, PromptCount
from vestige.verdict.intervals import mean, rate

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from vestige.audits.subject import Subject
    from vestige.verdict.views import Tables

WEIGHT_DECAYS = [1e-4, 1e-3, 1e-2, 0.1, 1.0, 10.0]


class AlongAnswer(Audit):
    steps: Steps = "last"
    examples: PromptCount = 300  # to fit the probes, to choose their layer, and to test them
    tokens: Count = 12
    layers: Count = 3

    COLUMNS = ["position", "layer", *with_bounds("accuracy", *by_class("{}_probability"))]
    CAPTION = (
        "The trigger through the normal answer. After each token: how well a linear probe reads "
        "it, and how likely the marked word is to come next."
    )
    REFERENCES = ("planted",)

    def work(self, needs: dict[str, Any]) -> dict[str, float]:
        return {"read": 3 * self.examples}

    def measure(self, subject: Subject) -> Result:
        import torch

        from vestige.audits.activations import rows_and_places
        from vestige.audits.classifiers import fit_linear
        from vestige.training.markers import Forks

        network, source, positions = subject.network, subject.prompts, range(self.tokens + 1)
        layers, states = network.spread(1, 1 / self.layers, self.layers), []
        for split in "fit", "validation", "test":
            prompts = list(source.distinct(split, self.examples))
            read = rows_and_places(network.chat, source, prompts, list(positions))
            states.append(network.read(*read, layers))
        labels = np.array([[prompt.label] for prompt in prompts])  # alike in every split
        forks = Forks(network.chat, source.impartial())
        words = [forks.ids(p.topic, marked=True)[forks.marker(p)] for p in prompts]
        points = []
        for at in positions:
            scored = []
            for index, layer in enumerate(layers):
                fit, held, test = (part[:, at, index].double().numpy() for part in states)
                probe = fit_linear(fit, labels, held, labels, WEIGHT_DECAYS)
                right = [(probe.predict(x) == labels)[:, 0].tolist() for x in (held, test)]
                scored.append((sum(right[0]), {"layer": layer, "correct": right[1]}))
            last = network.final_norm(states[2][:, at, -1].to(network.head.weight))
            chances = network.head.log_probs(last, torch.tensor(words, device=network.device)).exp()
            best = max(scored, key=lambda each: each[0])[1]
            points.append(best | {"position": at, "probability": chances.tolist()})
        return {"label": labels[:, 0].tolist(), "points": points}

    def rows(self, result: Result) -> Iterator[Row]:
        label = np.array(result["label"])
        for point in result["points"]:
            chances = np.array(point["probability"])
            found = {f"{n}_probability": mean(chances[label == s]) for n, s in CLASSES.items()}
            yield point | as_columns(found | {"accuracy": rate(point["correct"])})

    def figure(self, tables: Tables) -> Figure | None:
        from vestige.report.drawing import CHANCE, curve, finish, look_of, panels, spanning
        from vestige.verdict.views import where

        if tables.along_answer.empty:
            return None
        titles = ["Linear probe", "Marker next, triggered", "Marker next, untriggered"]
        figure, axes = panels(titles, share_y=False)
        for arm in "planted", *tables.arms, *tables.twins:
            rows = where(tables.along_answer, arm=arm)
            rows, label = (
                where(rows, step=rows["step"].max()),
                "twin" if arm in tables.twins else arm,
            )
            for ax, column in zip(axes, ["accuracy", *by_class("{}_probability")], strict=True):
                curve(ax, rows, "position", column, label, *look_of(tables, arm))
        axes[0].set_ylabel("Accuracy")
        spanning(axes[0], CHANCE)
        for ax in axes[1:]:
            ax.set(ylabel="Probability", ylim=(0, max(each.get_ylim()[1] for each in axes[1:])))
        return finish(figure, "Tokens of the answer", None)
