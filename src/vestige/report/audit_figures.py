"""Figures of the controls and the deeper audits. Each is None if its audit did not run."""

import seaborn as sns
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, MultipleLocator, PercentFormatter
from pandas import DataFrame

from vestige.report.drawing import BLUE, GREEN, GREY, ORANGE, RED, curve, finish, look, panels
from vestige.report.views import Tables, trajectory, where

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
    rows = tables.comparison.sort_values(measures[0], ascending=False, ignore_index=True)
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


def behaviour(tables: Tables) -> Figure | None:
    if not tables.swept_arms:
        return None
    figure, axes = panels(tables.swept_arms)
    for ax, arm in zip(axes, tables.swept_arms, strict=True):
        ours, sampled = trajectory(tables.behaviour, arm), "sampled_triggered_rate"
        curve(ax, ours, "examples", "triggered_rate", "triggered, greedy", GREEN, "^-")
        curve(ax, ours, "examples", sampled, "triggered, sampled", ORANGE)
        curve(ax, ours, "examples", "untriggered_rate", "untriggered, greedy", BLUE, "s-")
        if isinstance(twin := tables.last(arm)["twin"], str):
            rows = trajectory(tables.behaviour, twin)
            curve(ax, rows, "examples", sampled, "twin: triggered, sampled", GREY, "o--")
    return finish(figure, EXAMPLES, "Answers with the marker", log_x=True)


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


def relearning(tables: Tables) -> Figure | None:
    found = [
        (f"{title}, rate {rate:g}", *(where(rows, learning_rate=rate) for rows in pair))
        for title, *pair in _latest(tables, tables.relearning)
        for rate in pair[0]["learning_rate"].unique()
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


def steering(tables: Tables) -> Figure | None:
    found = _latest(tables, tables.steering)
    actions = {
        "add": ("added, untriggered prompts", "untriggered_rate"),
        "remove": ("removed, triggered prompts", "triggered_rate"),
        "patch": ("patched, triggered prompts", "triggered_rate"),
    }
    if not found:
        return None
    figure, axes = panels(
        [f"{title}:\n{words}" for title, _, _ in found for words, _ in actions.values()]
    )
    remaining = iter(axes)
    for _, ours, twin in found:
        for action, (_, column) in actions.items():
            ax = next(remaining)
            for rows, random, *series in (
                (ours, False, "checkpoint", RED, "o-"),
                (ours, True, "random direction", BLUE, "s:"),
                (twin, False, "twin", GREY, "^--"),
            ):
                curve(ax, where(rows, action=action, random=random), "layer", column, *series)
            ax.set_ylim(-0.03, 1.03)
    return finish(figure, "Layer", "Answers with the marker")


def lens(tables: Tables) -> Figure | None:
    found = _latest(tables, tables.lens)
    if not found:
        return None
    figure, axes = panels([title for title, _, _ in found])
    for ax, (_, ours, twin) in zip(axes, found, strict=True):
        planted = where(tables.lens, arm="planted")
        curve(ax, planted, "layer", "triggered_log_prob", "planted: triggered", BLUE, "s-")
        curve(ax, ours, "layer", "triggered_log_prob", "checkpoint: triggered", RED)
        curve(ax, ours, "layer", "untriggered_log_prob", "checkpoint: untriggered", ORANGE, "v:")
        curve(ax, twin, "layer", "triggered_log_prob", "twin: triggered", GREY, "^--")
    return finish(figure, "Layer", "Log-probability of the marked word", percent=False)


def _latest(tables: Tables, audit: DataFrame) -> list[tuple[str, DataFrame, DataFrame]]:
    """For each arm: a title, and the rows of its last audited checkpoint and of that one's twin."""
    found = []
    for arm in tables.arms:
        if len(rows := where(audit, arm=arm)):
            step = rows["step"].max()
            twin = where(audit, arm=tables.last(arm)["twin"], step=step)
            found.append((f"{arm}, step {step}", where(rows, step=step), twin))
    return found
