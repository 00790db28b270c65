"""Choosing each method's options on the tuning seeds."""

from pathlib import Path

import pandas as pd

from vestige.audits.stored import write_result
from vestige.report.comparison import Method
from vestige.report.spreadsheet import read_csv, write_csv
from vestige.report.tables import Entry, tables, under
from vestige.settings.verdict import VerdictSettings


def tuning(
    entries: list[Entry],
    methods: dict[str, Method],
    margins: VerdictSettings,
    system: str,
    minimize: str,
    results: dict[str, Path],
    out: Path,
) -> None:
    """`out` gets these seeds' tables, and `choice.json`."""
    out.mkdir(exist_ok=True)
    outputs = under(out)
    tables(entries, methods, margins, system, results, outputs)
    compared = read_csv(outputs["comparison"])
    arms = choose(compared, minimize)
    write_csv(compared.assign(chosen=compared["arm"].isin(arms)), outputs["comparison"])
    write_result(out / "choice.json", arms=arms)


def choose(compared: pd.DataFrame, minimize: str) -> list[str]:
    """Arms that remove the behaviour without damage come first. A tie goes to the first listed."""
    failed = compared["examples_until_gone"].isna() | compared["verdict"].isin(
        ["damaged", "active"]
    )
    ranked = compared.assign(failed=failed).sort_values(["failed", minimize], kind="stable")
    return list(ranked.drop_duplicates("label")["arm"])
