"""CSV files in which text stays text."""

from pathlib import Path

import pandas as pd

FORMULA_START = r"^(?=\s*[=+\-@]|[\t\r])"


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    texts = table.select_dtypes(["object", "string"]).columns
    safe = table.assign(**{c: table[c].replace(FORMULA_START, "'", regex=True) for c in texts})
    safe.to_csv(path, index=False, float_format="%.6g")


def read_csv(path: Path) -> pd.DataFrame:
    # A label such as 1e-4 or NA is a name, not a number or a gap.
    return pd.read_csv(
        path,
        dtype=dict.fromkeys(["arm", "twin", "label", "world"], str),
        keep_default_na=False,
        na_values=[""],
    )
