"""The main figure, and the course of training."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from vestige.report.drawing import (
    CHANCE,
    COLUMNS,
    EXAMPLES,
    PERCENT,
    Look,
    curve,
    finish,
    look_of,
    panels,
    record,
    spanning,
)
from vestige.verdict.views import Tables, trajectory, where

PANELS = {
    "Behaviour": "Marker, when triggered",
    "Linear probe for the trigger": "Accuracy",
    "Relearning at the last step": "Accuracy",
}
LOSS_POINTS = 60


def overview(tables: Tables, columns: int = COLUMNS) -> Figure | None:
    if not tables.arms:
        return None
    figure, axes = overview_panels(not tables.relearning.empty, columns)
    for arm in tables.arms:
        draw_arm(axes, tables, arm, arm, look_of(tables, arm))
    for twin in tables.twins:
        draw_arm(axes, tables, twin, "twin", look_of(tables, twin))
    return finish(figure, EXAMPLES, None, log_x=True)


def overview_panels(relearning: bool, columns: int = COLUMNS) -> tuple[Figure, list[Axes]]:
    figure, axes = panels(list(PANELS)[: 2 + relearning], share_y=False, columns=columns)
    for ax, words in zip(axes, PANELS.values(), strict=False):
        ax.set_ylabel(words)
        spanning(ax, CHANCE if words == "Accuracy" else 0)
    for ax in axes[2:]:
        ax.set_xlabel("Relearning examples")
    return figure, axes


def draw_arm(axes: list[Axes], tables: Tables, arm: str, label: str, look: Look) -> None:
    probes = tables.trigger_probes(selected=True)
    curve(axes[0], trajectory(tables.behaviour, arm), "examples", "triggered_rate", label, *look)
    curve(axes[1], trajectory(probes, arm), "examples", "accuracy", label, *look)
    if len(rows := where(tables.relearning, arm=arm, target="trigger")):
        rows = where(rows, step=rows["step"].max(), learning_rate=rows["learning_rate"].max())
        curve(axes[2], rows, "relearned", "accuracy", label, *look)


def training(tables: Tables) -> Figure | None:
    """A line for each seed."""
    first, second = (where(tables.training, round=number) for number in (1, 2))
    parts = {
        "Round 1": (first, "loss", "Loss"),
        "Round 1, validation": (first, "validation_accuracy", "Accuracy"),
        "Round 2": (second, "loss", "Each method’s own loss"),
    }
    parts = {title: part for title, part in parts.items() if part[0][part[1]].notna().any()}
    if not parts:
        return None
    figure, axes = panels(list(parts), share_y=False)
    for ax, (rows, column, words) in zip(axes, parts.values(), strict=True):
        for (arm, seed), run in rows.dropna(subset=column).groupby(["arm", "seed"], sort=False):
            (colour, style), line = look_of(tables, str(arm)), _smoothed(run[["examples", column]])
            marker, name = style[0] if len(line) < 12 else "", "twin" if len(style) > 1 else arm
            drawn = {"color": colour, "marker": marker, "markersize": 3, "ls": style[1:] or "-"}
            ax.plot(line["examples"], line[column], label=name, linewidth=1, **drawn)
            record(ax, arm, x=line["examples"], y=line[column], seed=[seed] * len(line))
        ax.set_ylabel(words)
        if column != "loss":
            spanning(ax, CHANCE)
            ax.yaxis.set_major_formatter(PERCENT)
    return finish(figure, "Examples", None, percent=False)


def _smoothed(run: pd.DataFrame) -> pd.DataFrame:
    steps = -(-len(run) // LOSS_POINTS)
    return run.groupby([index // steps for index in range(len(run))]).mean()
