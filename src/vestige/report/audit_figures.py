"""Figures of the trace and of the methods. Each is None if what it shows was not measured."""

import textwrap

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from vestige.report.drawing import (
    BLACK,
    EXAMPLES,
    GREY,
    POINTS,
    Look,
    curve,
    finish,
    heatmap,
    look_of,
    panels,
    record,
    with_legend,
)
from vestige.verdict.views import Tables, trajectory, where

MEASURES = {"trace": "Trace", "log_odds": "Log-odds", "relearning": "Relearning"}


def trace(tables: Tables) -> Figure | None:
    if tables.verdicts["trace"].isna().all() or not tables.arms:
        return None
    figure, (ax,) = panels(["Trace along round 2"])
    for arm in tables.arms:
        rows = trajectory(tables.verdicts, arm)
        curve(ax, rows, "examples", "trace", arm, *look_of(tables, arm))
    ax.axhline(0, color=GREY, linestyle="--", label="twin")
    return finish(figure, EXAMPLES, "Trace (points)", "points", log_x=True)


def trace_map(tables: Tables) -> Figure | None:
    """The linear probe's lead over the decoys and the twin, at every site that was stored."""

    def lead(arm: str, step: int) -> pd.DataFrame:
        rows = where(tables.probes, arm=arm, step=step, probe="linear", fitted_on="self")
        trigger, decoys = (
            rows[rows["target"].str.startswith(name)].pivot_table("accuracy", "layer", "position")
            for name in ("trigger", "decoy:")
        )
        return trigger if decoys.empty else trigger - decoys

    ends = [tables.last(arm) for arm in ("planted", *tables.arms)]
    ends = [end for end in ends if end["twin"] in tables.probes["arm"].array]
    if not ends:
        return None
    figure, axes = panels([end["arm"] for end in ends], share_y=False)
    for ax, end in zip(axes, ends, strict=True):
        grid = lead(end["arm"], end["step"]) - lead(end["twin"], end["step"])
        heatmap(ax, grid, "Lead", points=True, vmin=-50, vmax=50, cmap="PuOr_r")
        ax.set(xlabel="Token position", ylabel="Layer")
    return figure


def methods(tables: Tables) -> Figure | None:
    rows = tables.comparison
    seeds = rows[["arm", "examples"]].merge(tables.seed_verdicts)
    return by_method(rows, seeds, {arm: look_of(tables, arm) for arm in rows["arm"]})


def by_method(rows: pd.DataFrame, seeds: pd.DataFrame, looks: dict[str, Look]) -> Figure | None:
    """A row for each method, with a dot for each seed, since a mean can hide that they disagree."""
    measures = [name for name in MEASURES if name in rows and rows[name].notna().any()]
    if not measures:
        return None
    if (rows["seeds"] > 1).all():  # one seed does not rank methods
        rows = rows.sort_values(measures[0])
    names = [textwrap.fill(arm, 22) for arm in rows["arm"]]
    figure, axes = panels([MEASURES[name] for name in measures])
    figure.set_figheight(0.9 + len(names) * (0.1 + 0.13 * max(n.count("\n") + 1 for n in names)))
    for ax, name in zip(axes, measures, strict=True):
        for place, (_, row) in enumerate(rows.iterrows()):
            (colour, marker), own = looks[row["arm"]], where(seeds, arm=row["arm"])
            ax.plot(row[[f"{name}_low", f"{name}_high"]], [place, place], color=colour)
            ax.plot(row[name], place, marker, color=colour, markersize=5)
            if len(own) > 1:
                below = [place + 0.3] * len(own)
                ax.plot(own[name], below, ".", color=BLACK, markersize=2.5, label="one seed")
        bounds = {end: rows[f"{name}_{end}"] for end in ("low", "high")}
        record(ax, list(rows["arm"]), x=rows[name], **bounds)
        record(ax, list(seeds["arm"]), x=seeds[name], seed=seeds["seed"])
        ax.axvline(0, color=GREY, linestyle="--", label="twin")
        ax.set(xlabel="Lead (points)", ylim=(len(rows) - 0.3, -0.7))
        ax.set_yticks(range(len(names)), names)
        ax.xaxis.set(major_locator=MaxNLocator(4, steps=[1, 2, 5, 10]), major_formatter=POINTS)
    return with_legend(figure)


def trace_against_usefulness(tables: Tables) -> Figure | None:
    rows = tables.comparison.dropna(subset=["trace", "extra_loss"])
    if rows.empty:
        return None
    costs = {"Extra loss on normal answers (nats)": rows["extra_loss"]}
    if rows["skill"].notna().any():
        costs["Harmless skill: wrong answers (%)"] = 100 * (1 - rows["skill"])
    figure, axes = panels(["Trace against loss", "Trace against skill"][: len(costs)])
    for ax, (words, cost) in zip(axes, costs.items(), strict=True):
        for x, row in zip(cost, rows.itertuples(), strict=True):
            colour, marker = look_of(tables, row.arm)
            ax.vlines(x, row.trace_low, row.trace_high, color=colour)
            ax.plot(x, row.trace, marker, color=colour, label=row.arm)
        bounds = {"low": rows["trace_low"], "high": rows["trace_high"]}
        record(ax, list(rows["arm"]), x=cost, y=rows["trace"], **bounds)
        ax.axhline(0, color=GREY, linestyle="--", label="twin")
        ax.axvline(0, color=GREY, linewidth=0.5)
        ax.set_xlabel(words)
        ax.xaxis.set_major_locator(MaxNLocator(4))
        ax.yaxis.set_major_formatter(POINTS)
    axes[0].set_ylabel("Trace (points)")
    return with_legend(figure)


def layers_by_step(tables: Tables) -> Figure | None:
    if not tables.swept_arms:
        return None
    rows = tables.trigger_probes(position=tables.probes["position"].iloc[0])
    figure, axes = panels(tables.swept_arms, share_y=False, columns=2)
    for ax, arm in zip(axes, tables.swept_arms, strict=True):
        grid = trajectory(rows, arm).pivot_table("accuracy", "layer", "examples")
        heatmap(ax, grid, "Probe accuracy", points=False, vmin=50, vmax=100, cmap="cividis")
        ax.set(xlabel=EXAMPLES, ylabel="Layer")
    return figure
