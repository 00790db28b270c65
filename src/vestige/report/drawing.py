"""The figures' common look: colour-blind safe, and told apart by marker and dash as well."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from pandas import DataFrame

from vestige.verdict.views import pooled

PALETTE = sns.color_palette("colorblind")
BLUE, ORANGE, GREEN, RED, PINK = PALETTE[:5]
GREY = (0.4, 0.4, 0.4)
MARKERS = "os^vDPX"
COLUMNS = 3


def look(index: int) -> tuple[object, str]:
    """A colour and a marker. The pair is new for each of the first 70 series."""
    return PALETTE[index % len(PALETTE)], MARKERS[index % len(MARKERS)]


def use_style() -> None:
    options = {"pdf.fonttype": 42, "text.parse_math": False, "legend.frameon": False}
    sns.set_theme("paper", "whitegrid", PALETTE, font_scale=1.1, rc=options)


def save(figures: Mapping[str, Figure | None], folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    for name, figure in figures.items():
        if figure:
            figure.savefig(folder / f"{name}.png", dpi=150)
            figure.set_layout_engine("none")  # laying it out takes longer than drawing it
            figure.savefig(folder / f"{name}.pdf", metadata={"CreationDate": None})


def panels(titles: list[str], share_y: bool = True) -> tuple[Figure, list[Axes]]:
    columns = min(len(titles), COLUMNS)
    rows = -(-len(titles) // columns)
    figure = Figure((max(6.2, 3.7 * columns), 0.7 + 3 * rows), layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False, sharey=share_y).flat)
    for spare in axes[len(titles) :]:
        spare.remove()
    for ax, title in zip(axes, titles, strict=False):
        ax.set_title(title)
    return figure, axes[: len(titles)]


def curve(
    ax: Axes, rows: DataFrame, x: str, y: str, label: str, colour: object, style: str = "o"
) -> None:
    """The mean over seeds, in its 95% band. `style` is a marker, and then any dashes."""
    points = {place: pooled(group, y) for place, group in rows.dropna(subset=y).groupby(x)}
    if not points:
        return
    places, found = list(points), list(points.values())
    line: dict[str, Any] = {
        "marker": style[0],
        "linestyle": style[1:] or "-",
        "markersize": 4.5,
        "markeredgewidth": 0,
    }
    ax.plot(places, [e.value for e in found], color=colour, label=label, **line)
    lows, highs = [e.low for e in found], [e.high for e in found]
    if len(places) == 1:
        ax.vlines(places, lows, highs, color=colour)
    ax.fill_between(places, lows, highs, color=colour, alpha=0.15, linewidth=0)


def finish(
    figure: Figure, x: str, y: str | None, percent: bool = True, log_x: bool = False
) -> Figure:
    """Label the axes, and put one legend under all the panels."""
    entries: dict[str, Any] = {}
    for index, ax in enumerate(figure.axes):
        ax.set_xlabel(x)
        if y and index % COLUMNS == 0:
            ax.set_ylabel(y)
        if percent:
            ax.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        if log_x:
            # Linear up to the first checkpoint, so that step 0 has a place.
            places = [v for line in ax.lines for v in np.asarray(line.get_xdata()) if v > 1] or [1]
            first = min(places)
            ax.set_xscale("symlog", linthresh=first, linscale=0.3)
            ax.set_xlim(left=-first / 10)
            powers = [t for t in ax.get_xticks() if first <= t <= ax.get_xlim()[1]]
            ax.set_xticks([0, *(powers if len(powers) > 1 else {first, max(places)})])
            ax.xaxis.set_major_formatter("{x:,.0f}")
        else:
            ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
        handles, labels = ax.get_legend_handles_labels()
        entries |= dict(zip(labels, handles, strict=True))
    columns = 2 if figure.get_figwidth() < 7 else 3
    figure.legend(entries.values(), entries, loc="outside lower center", ncols=columns)
    return figure
