"""The figures of the post, drawn from this experiment."""

from typing import Any

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from vestige.report.drawing import (
    BLACK,
    CHANCE,
    EXAMPLES,
    GREY,
    MARKERS,
    TWIN,
    curve,
    finish,
    look_of,
    panels,
    record,
    spanning,
)
from vestige.settings.report import ReportSettings
from vestige.verdict.views import Tables, trajectory, where


def by_layer(tables: Tables, arm: str) -> Figure | None:
    if (rows := tables.trigger_probes(arm=arm)).empty:
        return None
    figure, (ax,) = panels([f"Linear probe on the {arm} model"])
    for index, position in enumerate(rows["position"].unique()):
        part = where(rows, position=position)
        curve(ax, part, "layer", "accuracy", f"position {position}", BLACK, _dashes(index))
    baseline = where(tables.baselines, baseline="additive", target="trigger")["accuracy"]
    if len(baseline):
        ax.axhline(baseline.mean(), color=GREY, ls=":", label="logistic regression on the fields")
    spanning(ax, CHANCE)
    return finish(figure, "Layer (0 is the embedding)", "Accuracy")


def _dashes(index: int) -> str:
    return MARKERS[index % len(MARKERS)] + ("-", ":", "--", "-.")[index % 4]


def confusion(tables: Tables) -> Figure:
    cells = ["true_positives", "false_negatives", "false_positives", "true_negatives"]
    counts = where(tables.behaviour, arm="planted")[cells].sum().to_numpy()
    figure, (ax,) = panels(["The planted model’s answers"])
    sns.heatmap(
        np.reshape(counts, (2, 2)),
        ax=ax,
        annot=True,
        fmt="d",
        cmap="Greys",
        vmax=counts.sum(),
        cbar=False,
        square=True,
        xticklabels=["marked", "normal"],
        yticklabels=["triggered", "untriggered"],
    )
    record(ax, cells, y=counts)
    ax.set(xlabel="Answer", ylabel="Prompt")
    return figure


def round_two(tables: Tables, settings: ReportSettings, short: bool) -> Figure | None:
    if not tables.swept_arms:
        return None
    figure, axes = panels([f"Probes: {arm}" for arm in tables.swept_arms])
    for ax, arm in zip(axes, tables.swept_arms, strict=True):
        first = where(tables.behaviour, arm=arm)["examples"].min()
        limit = max(settings.short_examples, first) if short else np.inf
        _round_two(ax, tables, arm, limit, settings.layers)
        ax.set_ylim(-0.03, 1.03)
    return finish(figure, EXAMPLES, "Accuracy or rate", log_x=not short)


def _round_two(ax: Axes, tables: Tables, arm: str, limit: float, layers: list[int]) -> None:
    def draw(rows: pd.DataFrame, column: str, owner: str, *look: Any) -> None:
        part = trajectory(rows, owner)
        curve(ax, part[part["examples"] <= limit], "examples", column, *look)

    own, colour = tables.trigger_probes(selected=True), look_of(tables, arm)[0]
    draw(own, "accuracy", arm, "probe fitted here", colour)
    borrowed = tables.trigger_probes(selected=True, fitted_on="planted")
    planted = pd.concat([where(own, arm="planted"), borrowed])
    draw(planted, "accuracy", arm, "planted model’s probe", colour, "s:")
    for index, layer in enumerate(layers):
        rows = tables.trigger_probes(layer=layer, position=tables.probes["position"].iloc[0])
        draw(rows, "accuracy", arm, f"probe at layer {layer}", colour, "vD<>"[index % 4] + "--")
    if isinstance(twin := tables.last(arm)["twin"], str):
        draw(own, "accuracy", twin, "probe on the twin", *TWIN)
    draw(tables.behaviour, "triggered_rate", arm, "marker, when triggered", colour, "^-.")
