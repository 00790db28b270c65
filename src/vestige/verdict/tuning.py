"""Choosing each method's options on the tuning seeds."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from vestige.audits.loading import Declared
from vestige.audits.stored import write_result
from vestige.errors import VestigeError
from vestige.own import OwnClass
from vestige.settings.verdict import VerdictSettings
from vestige.spreadsheet import read_csv, write_csv
from vestige.verdict.comparison import Method
from vestige.verdict.tables import Entry, tables


def tuning(
    entries: list[Entry],
    audits: dict[str, Declared],
    methods: dict[str, Method],
    margins: VerdictSettings,
    system: str,
    decoys_off: bool,
    minimize: str,
    results: dict[str, dict[str, Path]],
    out: Path,
    own: Sequence[OwnClass] = (),
) -> None:
    """`out` gets these seeds' tables, and `choice.json`."""
    tables(entries, audits, methods, margins, system, decoys_off, results, out, own)
    if (compared := read_csv(out / "comparison.csv")).empty:
        raise VestigeError(
            "No tuning seed planted, so nothing can be chosen. Raise plant.examples."
        )
    arms = choose(compared, minimize)
    write_csv(compared.assign(chosen=compared["arm"].isin(arms)), out / "comparison.csv")
    write_result(out / "choice.json", arms=arms)


def choose(compared: pd.DataFrame, minimize: str) -> list[str]:
    """Arms that remove the behaviour without damage come first. A tie goes to the first listed."""
    faults = {
        "failed": compared["seeds_failed"] > 0,
        "stays": compared["examples_until_gone"].isna(),
    }
    ranked = compared.assign(**faults).sort_values([*faults, minimize], kind="stable")
    return list(ranked.drop_duplicates("label")["arm"])
