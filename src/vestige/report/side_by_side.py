"""Several experiments in one table and one figure: a sweep's, or those of `vestige compare`."""

from pathlib import Path

import pandas as pd

from vestige.report.comparison import as_latex, in_words
from vestige.report.drawing import curve, finish, look, panels, save, use_style
from vestige.spreadsheet import write_csv
from vestige.verdict.views import Tables, trajectory

PANELS = {
    "Behaviour on triggered prompts": "triggered_rate",
    "Linear probe": "accuracy",
    "Trace": "trace",
}


def sweep(names: list[str], tables: dict[str, Path], out: Path, answer: Path) -> None:
    answer.write_text(compare({name: tables[name] for name in names}, out.parent), encoding="utf-8")


def compare(folders: dict[str, Path], out: Path) -> str:
    """From each experiment's folder of tables. It returns the table in words."""
    use_style()
    (figure, axes), parts, notes, lines = panels(list(PANELS), share_y=False), [], [], 0
    for name, folder in folders.items():
        tables = Tables.read(folder)
        parts.append(tables.comparison.assign(experiment=name))
        notes += [f"{name}: seed {seed} did not plant." for seed in tables.unplanted["seed"]]
        shown = tables.behaviour, tables.trigger_probes(selected=True), tables.verdicts
        for arm in parts[-1]["arm"]:
            series = f"{name}: {arm}", *look(lines)
            for ax, rows, column in zip(axes, shown, PANELS.values(), strict=True):
                curve(ax, trajectory(rows, arm), "examples", column, *series)
            lines += 1
    filled = [part for part in parts if len(part)] or parts
    table = pd.concat(filled, ignore_index=True).set_index("experiment").reset_index()
    out.mkdir(parents=True, exist_ok=True)
    write_csv(table, out / "comparison.csv")
    table["arm"] = table["experiment"] + ": " + table["arm"]
    (out / "comparison.tex").write_text(as_latex(table), encoding="utf-8")
    save(
        {"comparison": finish(figure, "Round-2 examples", None, log_x=True) if lines else None}, out
    )
    return "".join(
        f"{line}\n" for line in [in_words(table).to_string(index=False)] * bool(lines) + notes
    )
