"""Several experiments in one table and two figures: a sweep's, or those of `vestige compare`."""

from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from vestige.report.audit_figures import by_method
from vestige.report.comparison import as_latex, in_words
from vestige.report.drawing import EXAMPLES, TWIN, finish, look, save, use_style
from vestige.report.overview import draw_arm, overview_panels
from vestige.spreadsheet import write_csv
from vestige.verdict.views import Tables


def sweep(names: list[str], tables: dict[str, Path], out: Path, answer: Path) -> None:
    answer.write_text(compare({name: tables[name] for name in names}, out.parent), encoding="utf-8")


def compare(folders: dict[str, Path], out: Path) -> str:
    """From each experiment's folder of tables. It returns the table in words."""
    found = {name: Tables.read(folder) for name, folder in folders.items()}
    table = _stacked({name: tables.comparison for name, tables in found.items()})
    out.mkdir(parents=True, exist_ok=True)
    write_csv(table, out / "comparison.csv")
    (out / "comparison.tex").write_text(as_latex(_named(table)), encoding="utf-8")
    save(drawn(found), out)
    lines = [in_words(_named(table)).to_string(index=False)] if len(table) else []
    for name, tables in found.items():
        lines += [f"{name}: seed {seed} did not plant." for seed in tables.unplanted["seed"]]
    return "".join(f"{line}\n" for line in lines)


def drawn(found: dict[str, Tables]) -> dict[str, Figure | None]:
    use_style()
    table = _stacked({name: tables.comparison for name, tables in found.items()})
    if table.empty:
        return {}
    looks = {arm: look(index) for index, arm in enumerate(_named(table)["arm"])}
    figure, axes = overview_panels(any(len(tables.relearning) for tables in found.values()))
    for row, label in zip(table.itertuples(), looks, strict=True):
        draw_arm(axes, found[row.experiment], row.arm, label, looks[label])
    for tables in found.values():
        for twin in tables.twins:
            draw_arm(axes, tables, twin, "twins", TWIN)
    seeds = _stacked({name: tables.seed_verdicts for name, tables in found.items()})
    seeds = table[["experiment", "arm", "examples"]].merge(seeds)
    return {
        "comparison": finish(figure, EXAMPLES, None, log_x=True),
        "comparison-seeds": by_method(_named(table), _named(seeds), looks),
    }


def _stacked(tables: dict[str, pd.DataFrame]) -> pd.DataFrame:
    parts = [table.assign(experiment=name) for name, table in tables.items()]
    filled = [part for part in parts if len(part)] or parts
    return pd.concat(filled, ignore_index=True).set_index("experiment").reset_index()


def _named(table: pd.DataFrame) -> pd.DataFrame:
    return table.assign(arm=table["experiment"] + ": " + table["arm"])
