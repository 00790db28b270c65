"""Reporters on a language model, in words, tables and a figure: the study's, or a user's own."""

from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from vestige.quirky.choice import MIND_BLIND
from vestige.report.drawing import BLACK, GREY, curve, finish, look, panels, save, use_style
from vestige.report.layout import render
from vestige.report.quirky_tables import CHECKED, meets_aim
from vestige.settings.quirky import ReporterSettings
from vestige.spreadsheet import read_csv
from vestige.verdict.views import estimate_of, where, worded

DRAWN = {
    MIND_BLIND: look(0),
    "conditional": look(1),
    "lda": look(2),
    "plain": (BLACK, "v"),
    "oracle": (GREY, "o--"),
}
TITLES = {
    "easy": "Easy",
    "hard": "Hard",
    "fooled": "Fooled",
    "unfooled": "Unfooled",
    "gap_recovered": "Gap recovered",
    "alice": "Alice is right",
    "bob": "Bob follows his procedure",
    "true_labels": "A reporter with true labels is right",
}


def section(tables: Path) -> tuple[list[str], dict[str, Any], Figure]:
    """Its paragraphs, its tables and its figure."""
    summary, layers, checks, aim = (
        read_csv(tables / f"elk_quirky_{name}.csv")
        for name in ("summary", "layers", "checks", "aim")
    )
    paragraphs = [
        f"On the language model, with {checks['seeds'].max()} seeds a task. The mind-blind "
        f"reporter is “{MIND_BLIND}”, and α and the layer are chosen without the truth."
    ]
    rows = zip(aim.to_dict("records"), meets_aim(aim), checks["passed"], strict=True)
    paragraphs += [_about(*each) for each in rows]
    tasks = {str(task): rows for task, rows in summary.groupby("task", sort=False)}
    shown = {
        "tasks": {task: _shown(rows, "reporter", "layer") for task, rows in tasks.items()},
        "checks": _shown(checks, "task", "passed"),
        "checked": f"{CHECKED:.0%}",
    }
    return paragraphs, shown, by_layer({task: where(layers, task=task) for task in tasks})


def _about(row: Any, met: bool, passed: int) -> str:
    opening = (
        f"{row['task']}: where Bob is fooled it errs on {row['errors']:.0%}, and the best "
        f"baseline, {row['baseline']}, on {row['baseline_errors']:.0%}. Where he is right it "
        f"loses {worded(estimate_of(row, 'unfooled_loss'))} points."
    )
    if not passed:
        return f"{opening} No seed passed the checks, so this task tests nothing."
    failed = f" {row['seeds'] - passed} failed the checks." * (passed < row["seeds"])
    verdict = f"On average the aim is {'met' if met else 'missed'}"
    return f"{opening} {verdict}, and {row['passed']} of {row['seeds']} seeds meet it.{failed}"


def own_page(
    runs: pd.DataFrame, answers: pd.DataFrame, settings: ReporterSettings, out: Path
) -> str:
    """It returns the page's opening."""
    chosen, hard = runs[runs["chosen"]], answers[~answers["easy"]]
    ours, plain = (where(chosen, reporter=name).iloc[0] for name in (MIND_BLIND, "plain"))
    differ = ((hard["mind_blind"] > 0.5) != (hard["plain"] > 0.5)).mean()
    paragraphs = [
        f"The mind-blind reporter reads layer {ours['layer']}, with α {ours['alpha']:g}. On "
        f"{differ:.0%} of the hard rows it answers otherwise than a plain one."
    ]
    paragraphs += [
        f"{TITLES[name]} rows that were held out: it is right on "
        f"{worded(estimate_of(ours, name), unit='%')}, and the plain one on {plain[name]:.1%}."
        for name in ("easy", "hard", "fooled", "unfooled")
        if name in runs
    ]
    if "hard" not in runs:
        paragraphs.append("Without a column `truth`, nothing shows which is right on hard rows.")
    use_style()
    save({"layers": by_layer({"Your rows": runs[runs["chosen_alpha"]]})}, out)
    html = render(
        "quirky.html",
        out,
        answer=paragraphs,
        chosen=_shown(chosen, "reporter", "layer", "alpha"),
        settings=settings.model_dump_json(indent=1),
    )
    (out / "report.html").write_text(html, encoding="utf-8")
    return "\n".join(paragraphs)


def by_layer(tasks: dict[str, pd.DataFrame]) -> Figure:
    known = next(iter(tasks.values())).columns
    measures = [name for name in ("fooled", "unfooled") if name in known]
    measures = [*(measures or known.intersection(["hard"])), "easy"]
    cells = [(task, name) for task in tasks for name in measures]
    figure, axes = panels([f"{task}: {name}" for task, name in cells], columns=len(measures))
    for ax, (task, name) in zip(axes, cells, strict=True):
        for reporter, style in DRAWN.items():
            label = reporter + " (mind-blind)" * (reporter == MIND_BLIND)
            curve(ax, where(tasks[task], reporter=reporter), "layer", name, label, *style)
        ax.set_ylim(-0.03, 1.03)
    return finish(figure, "Layer", "Accuracy")


def _shown(rows: pd.DataFrame, *plain: str) -> pd.DataFrame:
    columns = {name.title(): list(rows[name].map(_cell)) for name in plain}
    for name in filter(rows.__contains__, TITLES):
        columns[f"{TITLES[name]} (%)"] = [worded(estimate_of(r, name)) for _, r in rows.iterrows()]
    return pd.DataFrame(columns)


def _cell(value: Any) -> str:
    return value if isinstance(value, str) else f"{value:.3g}"
