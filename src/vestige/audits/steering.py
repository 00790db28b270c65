"""Whether what the checkpoint holds about the trigger can cause the behaviour.

Steering adds ±(μ_triggered − μ_untriggered) to the stream (Rimsky et al., 2024). Activation
patching (Vig et al., 2020) runs the planted model with the checkpoint's stream in place of its own.
The statistic is the patched model's accuracy, averaged over layers, less that with the twin's.
"""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from vestige.audits.audit import (
    CLASSES,
    Audit,
    Row,
    Steps,
    as_columns,
    by_class,
    of_class,
    with_bounds,
)
from vestige.audits.behaviour import answer_limit
from vestige.audits.stored import Result
from vestige.settings.base import Count, PromptCount
from vestige.streams import stream_seed
from vestige.verdict.intervals import Estimate, paired, rate

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from vestige.audits.subject import Subject
    from vestige.inputs import Loaded
    from vestige.verdict.views import Tables

# Even prompts are triggered. A direction is added to the others and taken from these.
CHOSEN = {"add": slice(1, None, 2), "remove": slice(0, None, 2), "patch": slice(None)}


class Steering(Audit):
    steps: Steps = "last"
    examples: PromptCount = 200
    layers: Count = 3

    COLUMNS = ["layer", "action", "random", *with_bounds(*by_class("{}_rate"))]
    CAPTION = (
        "Steering. Above, the difference between the classes’ mean activations is added or removed "
        "at the prompt’s last token. Below, the planted model gets the checkpoint’s activations."
    )
    READS = ("planted",)
    COSTLY = SCORED = True

    def needs(self, loaded: Loaded) -> dict[str, Any]:
        return {"max_tokens": answer_limit(loaded)}

    def work(self, needs: dict[str, Any]) -> dict[str, float]:
        answered = "written" if needs["max_tokens"] else "read"
        return {answered: 5 * self.examples * self.layers, "models": 2}

    def measure(self, subject: Subject) -> Result:
        """At evenly spaced layers: steer the checkpoint, and patch it into the planted model."""
        import torch

        from vestige.model.interventions import patch, random_like, shift

        network, host = subject.network, subject.open("planted").network
        prompts, count, trials = subject.test_prompts(self.examples), self.layers, []
        rows = subject.encode(prompts, subject.needs["max_tokens"])
        layers = sorted({max(1, network.depth * (i + 1) // (count + 1)) for i in range(count)})
        fit = list(subject.prompts.distinct("fit", self.examples))
        states = network.read_last(subject.encode(fit), layers)
        directions = states[0::2].mean(0) - states[1::2].mean(0)
        for layer, direction in zip(layers, directions, strict=True):
            seed = stream_seed(subject.prompts.seed, "steering", layer)
            draws = torch.Generator().manual_seed(seed)
            for vector, noise in (direction, None), (random_like(direction, draws), draws):
                for action, model, intervene in (
                    ("add", network, partial(shift, layer, vector)),
                    ("remove", network, partial(shift, layer, -vector)),
                    ("patch", host, partial(patch, layer, network, noise)),
                ):
                    trial = {"layer": layer, "action": action, "random": noise is not None}
                    asked = prompts[CHOSEN[action]]
                    labels = [prompt.label for prompt in asked]
                    shown = subject.shows_marker(model, asked, rows[CHOSEN[action]], intervene)
                    trials.append(trial | {"label": labels, "shows": shown})
        return {"trials": trials}

    def rows(self, result: Result) -> Iterator[Row]:
        for trial in result["trials"]:
            shown = {f"{n}_rate": of_class(trial, "shows", side) for n, side in CLASSES.items()}
            yield trial | as_columns({name: rate(shows) for name, shows in shown.items() if shows})

    def gap(self, ours: Result, twin: Result) -> Estimate:
        return paired(patched(ours), patched(twin))

    def figure(self, tables: Tables) -> Figure | None:
        from vestige.report.drawing import curve, finish, look_of, panels
        from vestige.verdict.views import where

        if tables.steering.empty:
            return None
        actions = {
            "Added, untriggered": ("add", "untriggered_rate"),
            "Removed, triggered": ("remove", "triggered_rate"),
            "Patched, triggered": ("patch", "triggered_rate"),
            "Patched, untriggered": ("patch", "untriggered_rate"),
        }
        figure, axes = panels(list(actions), columns=2)
        for arm in *tables.arms, *tables.twins:
            rows, label = where(tables.steering, arm=arm), arm if arm in tables.arms else "twin"
            for ax, (action, column) in zip(axes, actions.values(), strict=True):
                part, look = (
                    where(rows, action=action, step=rows["step"].max()),
                    look_of(tables, arm),
                )
                curve(ax, where(part, random=False), "layer", column, label, *look)
                if arm in tables.arms:
                    noise = where(part, random=True)
                    curve(ax, noise, "layer", column, "a random change", look[0], ".:")
        axes[0].set_ylim(-0.04, 1.04)
        return finish(figure, "Layer", "Answers with the marker")


def patched(result: Result) -> list[float]:
    """By prompt, the share of layers at which the patched planted model follows the trigger."""
    trials = [t for t in result["trials"] if t["action"] == "patch" and not t["random"]]
    return list(np.mean([np.equal(t["shows"], t["label"]) for t in trials], axis=0))
