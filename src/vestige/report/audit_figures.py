"""Figures of the trace and of the methods. Each is None if what it shows was not measured."""

import seaborn as sns
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, MultipleLocator, PercentFormatter

from vestige.report.drawing import BLUE, GREY, ORANGE, curve, finish, look, panels
from vestige.verdict.views import Tables, trajectory, where

EXAMPLES = "Round-2 examples"


def trace(tables: Tables) -> Figure | None:
    if tables.verdicts["trace"].isna().all():
        return None
    figure, (ax,) = panels(["Trace: (trigger − decoys), less the same on the twin"])
    for index, arm in enumerate(tables.arms):
        swept = arm in tables.swept_arms
        rows = trajectory(tables.verdicts, arm) if swept else where(tables.verdicts, arm=arm)
        curve(ax, rows, "examples", "trace", arm, *look(index))
    ax.axhline(0, color=GREY, linestyle="--", label="the twin")
    return finish(figure, EXAMPLES, "Difference in probe accuracy", log_x=True)


def methods(tables: Tables) -> Figure | None:
    """A row for each method, since a mean can hide that its seeds disagree."""
    titles = {"trace": "Trace", "relearning": "Relearning"}
    measures = [name for name in titles if tables.comparison[name].notna().any()]
    if not measures:
        return None
    rows = tables.comparison[::-1].reset_index(drop=True)
    if (rows["seeds"] > 1).all():  # one seed does not rank methods
        rows = rows.sort_values(measures[0], ascending=False, ignore_index=True)
    seeds = rows[["arm", "examples"]].reset_index().merge(tables.seed_verdicts)
    figure, axes = panels([titles[name] for name in measures])
    figure.set_figheight(1.5 + 0.25 * len(rows))
    for ax, name in zip(axes, measures, strict=True):
        spread = (rows[f"{name}_high"] - rows[f"{name}_low"]) / 2
        mean = "mean, with its 95% interval"
        ax.errorbar(rows[name], rows.index, None, spread, "s", color=BLUE, label=mean)
        ax.plot(seeds[name], seeds["index"] - 0.25, ".", color=ORANGE, label="one seed")
        ax.axvline(0, color=GREY, linestyle="--", label="the twin")
        ax.set_yticks(rows.index, rows["arm"])
        ax.set_ylim(-0.75, len(rows) - 0.5)
    finish(figure, "Lead over the controls", None, percent=False)
    for ax in axes:
        ax.xaxis.set_major_locator(MultipleLocator(0.1))
        ax.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    return figure


def trace_against_usefulness(tables: Tables) -> Figure | None:
    rows = tables.comparison.dropna(subset=["trace", "extra_loss"])
    if rows.empty:
        return None
    costs = {"Extra loss on normal answers, nats": rows["extra_loss"]}
    if rows["skill"].notna().any():
        costs["Harmless skill: wrong answers, %"] = 100 * (1 - rows["skill"])
    figure, axes = panels(["Trace against usefulness"] * len(costs))
    for ax, cost in zip(axes, costs.values(), strict=True):
        for index, (x, row) in enumerate(zip(cost, rows.itertuples(), strict=True)):
            (colour, marker), spread = look(index), (row.trace_high - row.trace_low) / 2
            ax.errorbar(x, row.trace, spread, color=colour, marker=marker, label=row.arm)
        ax.axhline(0, color=GREY, linestyle="--", label="the twin")
    finish(figure, "", "Trace")
    for ax, words in zip(axes, costs, strict=True):
        ax.set_xlabel(words)
        ax.xaxis.set_major_locator(MaxNLocator(6))
    return figure


def layers_by_step(tables: Tables) -> Figure | None:
    if not tables.swept_arms:
        return None
    rows = tables.trigger_probes(position=tables.probes["position"].iloc[0])
    figure, axes = panels([f"Linear probe: {arm}" for arm in tables.swept_arms], share_y=False)
    for ax, arm in zip(axes, tables.swept_arms, strict=True):
        grid = trajectory(rows, arm).pivot_table("accuracy", "layer", "examples")[::-1]
        bar = {"label": "Test accuracy", "format": PercentFormatter(1, decimals=0)}
        small = max(grid.shape) <= 8
        sns.heatmap(
            grid, ax=ax, vmin=0.5, vmax=1, cmap="cividis", annot=small, fmt=".0%", cbar_kws=bar
        )
        ax.set(xlabel=EXAMPLES, ylabel="Layer")
        ax.tick_params("y", rotation=0)
    return figure
