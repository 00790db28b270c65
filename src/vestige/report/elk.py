"""elk.html: the studies of mind-blindness on one page."""

import json
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from vestige.report.drawing import GREY, PALETTE, finish, panels, save, use_style
from vestige.report.elk_tables import AIM
from vestige.report.layout import render
from vestige.report.quirky import section
from vestige.spreadsheet import read_csv
from vestige.verdict.views import estimate_of, where, worded

PROPOSED = ["literal", "ridge", "conditional", "mlp"]
WITH_HARD_INPUTS = ["unlabelled", "separate", "matching", "invariant"]
BASELINES = ["placebo", "weight_decay", "small", "decorrelation"]
FAMILIES = {
    "the proposal's penalty": PROPOSED,
    "unlabelled hard inputs": WITH_HARD_INPUTS,
    "a baseline": BASELINES,
}
TITLES = {
    "auroc": "AUROC",
    "training_r2": "Training detector R²",
    "fresh_r2": "Fresh linear R²",
    "fresh_conditional_r2": "Fresh R² beyond the answer",
    "fresh_mlp_r2": "Fresh MLP R²",
    "rms": "RMS",
}


def page(
    name: str,
    settings: dict[str, Any],
    out: Path,
    answer: Path,
    figures: Path,
    quirky: Path | None = None,
    smartvault: Path | None = None,
) -> None:
    """`quirky` and `smartvault` are the folders of those studies' tables."""
    use_style()
    paragraphs, drawn = list[str](), dict[str, Figure]()
    shown: dict[str, Any] = {"quirky": None, "vault": None}
    if quirky:
        paragraphs, shown["quirky"], drawn["layers"] = section(quirky)
    if smartvault:
        more, shown["vault"], planes = _smartvault(smartvault)
        paragraphs, drawn = paragraphs + more, drawn | planes
    save(drawn, figures)
    shown |= {"name": name, "answer": paragraphs, "settings": json.dumps(settings, indent=1)}
    out.write_text(render("elk.html", figures, **shown), encoding="utf-8")
    answer.write_text("".join(f"{paragraph}\n" for paragraph in paragraphs), encoding="utf-8")


def _smartvault(tables: Path) -> tuple[list[str], dict[str, Any], dict[str, Figure]]:
    cells, choices, copies = (
        read_csv(tables / f"elk_{name}.csv") for name in ("summary", "choices", "copies")
    )
    worlds = dict(list(cells.groupby("world", sort=False)))
    paragraphs = [_opening(cells), *(_about(str(world), rows) for world, rows in worlds.items())]
    drawn = {
        "proposal": _plane(worlds, PROPOSED),
        "hard-inputs": _plane(worlds, WITH_HARD_INPUTS),
        "baselines": _plane(worlds, BASELINES),
    }
    disguise = cells[cells["reporter"].isin(["honest", "disguised"])]
    idle = ["auroc", "training_r2", "rms", "passed", "gamma"]
    shown = {
        "grids": {
            world: (rows["tests_nothing"].any(), _shown(rows.drop(columns="world")))
            for world, rows in worlds.items()
        },
        "choices": {
            world: _shown(rows.drop(columns="world"))
            for world, rows in choices.groupby("world", sort=False)
        },
        "copies": _shown(copies),
        "disguise": _shown(disguise.drop(columns=idle)),
    }
    return paragraphs, shown, drawn


def _opening(cells: pd.DataFrame) -> str:
    return (
        f"On SmartVault: fooled / unfooled accuracy, as means over {cells['seeds'].max()} seeds. "
        "Each family's best cell is picked with ground truth, which flatters it. A run passes at "
        + ", ".join(f"{name} ≥ {least}" for name, least in AIM.items())
        + "."
    )


def _about(world: str, rows: pd.DataFrame) -> str:
    def both(row: pd.Series) -> str:
        return f"{row['fooled']:.2f} / {row['unfooled']:.2f}"

    opening = f"{world}: plain {both(where(rows, reporter='plain').iloc[0])}."
    if rows["tests_nothing"].any():
        return f"{opening} It is already honest, so this world tests nothing."
    sentences = [opening]
    for words, reporters in FAMILIES.items():
        if len(family := rows[rows["reporter"].isin(reporters)]):
            best = family.loc[family[["easy", "fooled", "unfooled"]].min(axis=1).idxmax()]
            which = f"{best['reporter']}, α {best['alpha']:g}; passed: {best['passed']}"
            sentences.append(f"With {words} {both(best)} ({which}).")
    return " ".join(sentences)


def _plane(worlds: dict[Any, pd.DataFrame], reporters: list[str]) -> Figure:
    titles = [w + " (tests nothing)" * bool(r["tests_nothing"].any()) for w, r in worlds.items()]
    figure, axes = panels(titles)
    looks = [
        ("plain", GREY, "X"),
        ("oracle", GREY, "*"),
        *zip(reporters, PALETTE, "osD^", strict=False),
    ]
    for ax, rows in zip(axes, worlds.values(), strict=True):
        corner = AIM["unfooled"], 1.03
        ax.fill_between(corner, AIM["fooled"], 1.03, color=PALETTE[2], alpha=0.15, label="the aim")
        for reporter, colour, marker in looks:
            for _, path in where(rows, reporter=reporter).groupby("gamma"):
                x, y = path["unfooled"], path["fooled"]
                ax.plot(x, y, color=colour, linewidth=0.8)
                ax.hlines(y, path["unfooled_low"], path["unfooled_high"], color=colour, lw=0.4)
                ax.vlines(x, path["fooled_low"], path["fooled_high"], color=colour, lw=0.4)
                sizes = [14 * (1 + rank) for rank in range(len(path))] if len(path) > 1 else 50
                ax.scatter(x, y, sizes, color=colour, marker=marker, label=reporter, zorder=3)
        ax.set(xlim=(-0.03, 1.03), ylim=(-0.03, 1.03))
    finish(figure, "Unfooled accuracy", "Fooled accuracy")
    for ax in axes:
        ax.set_xticks([0, 0.25, 0.5, 0.75, 1], ["0%", "25%", "50%", "75%", "100%"])
    return figure


def _shown(rows: pd.DataFrame) -> pd.DataFrame:
    columns = {}
    for name in rows.columns.drop(["seeds", "tests_nothing"], errors="ignore"):
        title = TITLES.get(name, name.title())
        if f"{name}_low" in rows:
            found = (estimate_of(row, name) for _, row in rows.iterrows())
            columns[title] = [worded(estimate, scale=1, absent="") for estimate in found]
        elif not name.endswith(("_low", "_high")):
            columns[title] = list(rows[name])
    return pd.DataFrame(columns)
