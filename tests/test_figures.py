"""Every figure, for few and for many checkpoints, methods and seeds."""

from itertools import combinations

import pandas as pd
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg

from vestige.audits.behaviour import Greedy
from vestige.audits.registry import AuditSettings
from vestige.report import figures, side_by_side
from vestige.report.drawing import curve, finish, look, panels, use_style
from vestige.settings.report import ReportSettings
from vestige.verdict.views import Tables, trajectory

AUDITS = {"behaviour": Greedy()} | AuditSettings().by_name
STEPS = [*range(1, 10), 12, 15, 20, 30, 50, 80, 150, 300, 600, 1200, 2500]
METHODS = ["mind_blind-target_difference-alpha10", *(f"method-{n}" for n in range(11))]


def flaws(figure):
    """Numeric axes with fewer than two labelled ticks, and labels that overlap or are cut off."""
    FigureCanvasAgg(figure)
    figure.draw_without_rendering()
    texts = [text for legend in figure.legends for text in legend.get_texts()]
    for ax in figure.axes:
        texts += ax.title, ax.xaxis.label, ax.yaxis.label, *ax.texts
        for axis in ax.xaxis, ax.yaxis:
            low, high = sorted(axis.get_view_interval())
            places = [x for x in axis.get_majorticklocs() if low - 1e-9 <= x <= high + 1e-9]
            ticks = [t for t in axis.get_major_ticks() if t.get_loc() in places]
            texts += [label for tick in ticks for label in (tick.label1, tick.label2)]
            names = {tick.label1.get_text() for tick in ticks} - {""}
            is_numeric = not any(name[0].isalpha() for name in names)
            is_cells = not ax.lines and ax.collections  # a heat map labels each of its cells
            if is_numeric and not is_cells and len(names) < 2:
                yield f"{ax.get_label()}: {axis.axis_name} has the ticks {names}"
    boxes = [
        (t.get_text(), t.get_window_extent()) for t in texts if t.get_visible() and t.get_text()
    ]
    for (first, a), (second, b) in combinations(boxes, 2):
        if a.overlaps(b):
            yield f"{first!r} overlaps {second!r}"
    page = figure.bbox.padded(1)
    yield from (
        f"{name!r} is cut off" for name, box in boxes if page.count_contains(box.corners()) < 4
    )


def all_flaws(drawn):
    return [f"{name}: {flaw}" for name, each in drawn.items() if each for flaw in flaws(each)]


def multiplied(tables, steps=(5,), methods=("sft",), seeds=(0,)):
    """The tables as if the last checkpoint of `sft`, and its twin's, had been all of these."""

    def widened(rows):
        if "arm" in rows:
            rows = pd.concat(
                [
                    rows[rows["arm"] != "sft"],
                    *(rows[rows["arm"] == "sft"].assign(arm=m) for m in methods),
                ]
            )
        if "step" in rows and "round" not in rows:
            last = rows[rows["step"] == 5]
            later = (last.assign(step=step, examples=16 * step) for step in steps)
            rows = pd.concat([rows[rows["step"] == 0], *later])
        if "seeds" in rows:
            rows = rows.assign(seeds=len(seeds))
        if "seed" in rows:
            rows = pd.concat(rows.assign(seed=seed) for seed in seeds)
        return rows.reset_index(drop=True)

    found = Tables({name: widened(rows) for name, rows in tables.items()})
    found["comparison"] = found.comparison.assign(examples=16 * steps[-1])
    return found


@pytest.fixture(scope="module")
def tables(finished):
    found = Tables.read(finished.results / "tables")
    found["probes"] = found.probes[found.probes["target"].isin(["trigger", "decoy:0"])]
    return found


@pytest.mark.parametrize(
    "shape",
    [{}, {"steps": STEPS, "seeds": range(5)}, {"methods": METHODS}],
    ids=["one", "checkpoints", "methods"],
)
def test_ticks_and_labels(tables, shape):
    many = multiplied(tables, **shape)
    drawn = figures.drawn(many, ReportSettings(layers=[1]), AUDITS)
    drawn |= side_by_side.drawn({"first": many, "the-second-experiment": tables})
    assert sum(map(bool, drawn.values())) == 21 and all_flaws(drawn) == []


def test_the_check_finds_a_lone_tick_and_an_overlap():
    use_style()
    figure, (ax,) = panels(["Title"])
    rows = pd.DataFrame({"x": [0, 400], "y": 0.5, "low": 0.4, "high": 0.6})
    curve(ax, rows, "x", "y", "series", *look(0))
    assert list(flaws(finish(figure, "x", "y"))) == []
    ax.set_xticks([0])
    assert list(flaws(figure)) == ["Title: x has the ticks {'0'}"]
    ax.set_xticks([200, 201])
    assert list(flaws(figure)) == ["'200' overlaps '201'"]


def test_a_method_has_one_colour_of_its_own_throughout(tables):
    drawn = figures.drawn(multiplied(tables, methods=["a", "b"]), ReportSettings(), AUDITS)
    axes = [ax for figure in drawn.values() if figure for ax in figure.axes if ax.lines]
    for index, arm in enumerate("ab"):
        lines = [
            x for ax in axes for x in ax.lines if arm in (x.get_label(), ax.get_label().split()[-1])
        ]
        coloured = {line.get_color() for line in lines if len(set(line.get_color())) > 1}
        assert len(lines) > 20 and coloured == {look(index)[0]}


def test_a_figure_has_its_data_beside_it(finished):
    folder = finished.results / "figures"
    assert all(f.with_name(f"{f.stem}-data.csv").exists() for f in folder.glob("*.png"))
    drawn = pd.read_csv(folder / "overview-data.csv").query(
        "panel == 'Behaviour' and series == 'sft'"
    )
    table = pd.read_csv(finished.results / "tables/behaviour.csv").query(
        "arm in ['planted', 'sft']"
    )
    assert (
        drawn[["x", "y"]].to_numpy().tolist()
        == table[["examples", "triggered_rate"]].to_numpy().tolist()
    )


def test_an_edit_is_not_averaged_with_the_planted_model():
    rows = pd.DataFrame({"arm": ["planted", "negate", "sft"], "step": [0, 0, 5]})
    assert trajectory(rows, "negate")["arm"].tolist() == ["negate"]
    assert trajectory(rows, "sft")["arm"].tolist() == ["planted", "sft"]
