"""The figures' common look: sized for a paper, safe for colour-blind readers, with their data."""

import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal
from weakref import WeakKeyDictionary

import matplotlib.style
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.rcsetup import cycler
from matplotlib.ticker import MaxNLocator, NullLocator

from vestige.arms import is_twin
from vestige.spreadsheet import write_csv
from vestige.verdict.views import Tables, pooled

Look = tuple[Any, str]  # a colour, and a marker followed by any dashes
# Colours belong to the methods. The planted model is black, and a twin grey.
COLORBLIND = "0173b2 de8f05 029e73 d55e00 cc78bc ca9161 fbafe4 ece133 56b4e9"  # seaborn's
PALETTE = [to_rgb(f"#{colour}") for colour in COLORBLIND.split()]
BLUE, ORANGE, GREEN, RED, PINK = PALETTE[:5]
BLACK, GREY = (0.0, 0.0, 0.0), (0.55, 0.55, 0.55)
TWIN: Look = GREY, "o--"
MARKERS, COLUMNS, DPI = "os^vDPX", 3, 220
WIDTHS = {1: 3.4, 2: 5.5, 3: 7.0}  # in inches, by panels: a column, a text block, two columns
PERCENT, POINTS = (lambda x, _: f"{round(100 * x, 6):g}%"), (lambda x, _: f"{round(100 * x, 6):g}")
CHANCE = 0.5
HALF_DIGIT = 0.023  # as a share of the narrowest axis
EXAMPLES, BAND = "Round-2 examples", "band"
_drawn: WeakKeyDictionary[Axes, list[pd.DataFrame]] = WeakKeyDictionary()


def look(index: int) -> Look:
    """The pair is new for each of the first 63 series."""
    return PALETTE[index % len(PALETTE)], MARKERS[index % len(MARKERS)]


def look_of(tables: Tables, arm: str) -> Look:
    """The same in every figure."""
    if arm in tables.arms:
        return look(tables.arms.index(arm))
    return TWIN if is_twin(arm) else (BLACK, "s")


def use_style() -> None:
    """seaborn's, without importing it: that takes longer than drawing a comparison."""
    options = {"pdf.fonttype": 42, "text.parse_math": False, "font.sans-serif": ["DejaVu Sans"]}
    options |= {"axes.prop_cycle": cycler(color=PALETTE), "grid.color": "0.9"}
    sizes = {"axes.titlesize": 8.5, "axes.labelsize": 8, "legend.fontsize": 7.5}
    sizes |= {"xtick.labelsize": 7.5, "ytick.labelsize": 7.5, "grid.linewidth": 0.5}
    sizes |= {"font.size": 9.6, "lines.linewidth": 1.2, "lines.markersize": 4.8}
    matplotlib.style.use(["seaborn-v0_8-whitegrid", options | sizes])


def save(figures: Mapping[str, Figure | None], folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    for name, figure in figures.items():
        if figure:
            figure.savefig(folder / f"{name}.png", dpi=DPI)
            figure.set_layout_engine("none")  # laying it out takes longer than drawing it
            figure.savefig(folder / f"{name}.pdf", metadata={"CreationDate": None})
            if parts := [part for ax in figure.axes for part in _drawn.get(ax, [])]:
                write_csv(pd.concat(parts), folder / f"{name}-data.csv")


def record(ax: Axes, series: Any, **columns: Any) -> None:
    """Keep what was drawn, for the table beside the figure."""
    named = {"panel": ax.get_label(), "series": series}
    _drawn.setdefault(ax, []).append(pd.DataFrame(named | {k: list(v) for k, v in columns.items()}))


def panels(
    titles: list[str], share_y: bool = True, columns: int = COLUMNS
) -> tuple[Figure, list[Axes]]:
    columns = min(len(titles), columns)
    rows = -(-len(titles) // columns)
    figure = Figure((WIDTHS[columns], 0.1 + 2.1 * rows), layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False, sharey=share_y).flat)
    for spare in axes[len(titles) :]:
        spare.remove()
    for ax, title in zip(axes, titles, strict=False):
        ax.set(label=title, title=textwrap.fill(title, 28 if columns == COLUMNS else 34))
    return figure, axes[: len(titles)]


def curve(
    ax: Axes, rows: pd.DataFrame, x: str, y: str, label: str, colour: Any, style: str = "o"
) -> None:
    """The mean over seeds in its 95% band, and a dot for each seed."""
    rows = rows.dropna(subset=y)
    points = {place: pooled(group, y) for place, group in rows.groupby(x)}
    if not points:
        return
    places, found = list(points), list(points.values())
    values, lows, highs = ([getattr(e, part) for e in found] for part in ("value", "low", "high"))
    ax.plot(places, values, style[0] + (style[1:] or "-"), color=colour, label=label, ms=4, mew=0)
    if len(places) == 1:
        ax.vlines(places, lows, highs, color=colour)
    ax.fill_between(places, lows, highs, color=colour, alpha=0.13, linewidth=0, gid=BAND)
    record(ax, label, x=places, y=values, low=lows, high=highs)
    if "seed" in rows and rows["seed"].nunique() > 1:
        ax.scatter(rows[x], rows[y], 4, color=colour, alpha=0.6, linewidths=0)
        record(ax, label, x=rows[x], y=rows[y], seed=rows["seed"])


def spanning(ax: Axes, lowest: float) -> None:
    """From there up to 100%, and further down for whatever is drawn there."""
    ax.update_datalim([(0, lowest), (0, 1)], updatex=False)
    ax.autoscale(axis="y")


def heatmap(ax: Axes, grid: pd.DataFrame, label: str, points: bool, **colours: Any) -> None:
    """Its first row stands at the bottom. Cells are in percent, or are differences in `points`."""
    import seaborn as sns

    (rows, columns), shown = grid.shape, 100 * grid[::-1].rename(columns="{:,}".format)
    ticks = {"xticklabels": -(-columns // 4), "yticklabels": -(-rows // 8)}
    numbers = {"annot": rows <= 8 and columns <= 5, "fmt": "z.0f", "annot_kws": {"size": 7}}
    bar = {"label": f"{label} ({'points' if points else '%'})"}
    sns.heatmap(shown, ax=ax, cbar_kws=bar, **ticks, **numbers, **colours)
    ax.tick_params(rotation=0)
    for row, cells in grid.iterrows():
        record(ax, f"{grid.index.name} {row}", x=grid.columns, y=cells)


def finish(
    figure: Figure,
    x: str,
    y: str | None,
    percent: bool | Literal["points"] = True,
    log_x: bool = False,
) -> Figure:
    """Label the axes, and put one legend under all the panels."""
    for ax in figure.axes:
        ax.set_xlabel(ax.get_xlabel() or x)
        if y and (spot := ax.get_subplotspec()) and spot.is_first_col():
            ax.set_ylabel(y)
        ax.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
        if percent:
            ax.yaxis.set_major_formatter(POINTS if percent == "points" else PERCENT)
        _count_axis(ax, log_x)
        bands = [part for part in ax.collections if part.get_gid() == BAND]
        for band in bands if len(bands) > 4 else ():  # or together they would be opaque
            band.set_alpha(0.5 / len(bands))
    return with_legend(figure)


def _count_axis(ax: Axes, log: bool) -> None:
    """Logarithmic only over a wide range, and then linear from 0 to the first checkpoint."""
    places = {x for part in _drawn.get(ax, []) for x in part["x"]}
    first, last = min(places - {0}, default=1), max(places, default=0)
    if log and last > 8 * first:
        ax.set_xscale("symlog", linthresh=first, linscale=0.25 * np.log10(last / first))
        powers = (10**power for power in range(12) if first < 10**power < last)
        wanted, ticks = [*places & {0}, last, first, *powers], dict[float, float]()
        spots = ax.xaxis.get_transform().transform(wanted)
        for tick, spot in zip(wanted, spots / np.ptp(spots), strict=True):
            gaps = (abs(spot - other) / len(f"{tick:,}{at:,}..") for at, other in ticks.items())
            if min(gaps, default=1) > HALF_DIGIT:
                ticks[tick] = spot
        ax.set_xticks(sorted(ticks))
        ax.xaxis.set_minor_locator(NullLocator())
        ax.autoscale(axis="x")
    else:
        if len(places) == 1:
            ax.set_xlim(min(0, last - 0.5), last + 1.5)
        ax.xaxis.set_major_locator(
            MaxNLocator(3 if last > 999 else 4, steps=[1, 2, 4, 5, 10], integer=True)
        )
    ax.xaxis.set_major_formatter("{x:z,.0f}")


def with_legend(figure: Figure) -> Figure:
    """An entry that stands for lines of several methods is black."""
    entries: dict[str, Any] = {}
    for ax in figure.axes:
        for handle, label in zip(*ax.get_legend_handles_labels(), strict=True):
            first = entries.setdefault(label, handle)
            if isinstance(handle, Line2D) and first.get_color() != handle.get_color():
                entries[label] = Line2D([], [])
                entries[label].update_from(first)
                entries[label].set_color(BLACK)
    if labels := [textwrap.fill(label, 48) for label in entries]:
        inches = 0.5 + 0.058 * max(len(line) for label in labels for line in label.split("\n"))
        columns = max(1, int(figure.get_figwidth() / inches))
        lines = -(-sum(label.count("\n") + 1 for label in labels) // columns)
        figure.set_figheight(figure.get_figheight() + 0.1 + 0.16 * lines)
        figure.legend(entries.values(), labels, loc="outside lower center", ncols=columns)
    return figure
