"""`vestige compare`: several experiments in one table and one figure."""

from pathlib import Path

import pandas as pd

from vestige.report.comparison import as_latex, in_words
from vestige.report.drawing import curve, finish, look, panels, save, use_style
from vestige.report.spreadsheet import write_csv
from vestige.report.views import trajectory, where
from vestige.results import Results

PANELS = {
    "Behaviour on triggered prompts": ("behaviour", "triggered_rate"),
    "Linear probe": ("probes", "accuracy"),
    "Trace": ("verdicts", "trace"),
}


def compare(experiments: list[Results], out: Path) -> str:
    names = [each.folder.resolve().name for each in experiments]
    if len(set(names)) < len(names):
        names = [str(each.folder) for each in experiments]
    use_style()
    (figure, axes), parts, lines = panels(list(PANELS), share_y=False), [], 0
    for name, results in zip(names, experiments, strict=True):
        parts.append(results.table("comparison").assign(experiment=name))
        tables = {table: results.table(table) for table, _ in PANELS.values()}
        own = {"probe": "linear", "fitted_on": "self", "target": "trigger", "selected": True}
        tables["probes"] = where(tables["probes"], **own)
        for arm in parts[-1]["arm"]:
            series = f"{name}: {arm}", *look(lines)
            for ax, (table, column) in zip(axes, PANELS.values(), strict=True):
                curve(ax, trajectory(tables[table], arm), "examples", column, *series)
            lines += 1
    table = pd.concat(parts, ignore_index=True).set_index("experiment").reset_index()
    out.mkdir(parents=True, exist_ok=True)
    write_csv(table, out / "comparison.csv")
    table["arm"] = table["experiment"] + ": " + table["arm"]
    (out / "comparison.tex").write_text(as_latex(table), encoding="utf-8")
    save({"comparison": finish(figure, "Round-2 examples", None, log_x=True)}, out)
    return f"{in_words(table).to_string(index=False)}\nThe figure and the tables are in {out}."
