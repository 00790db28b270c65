"""The methods side by side, each at its last checkpoint."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from vestige.report.rows import with_bounds
from vestige.report.views import Tables

COLUMNS = [
    *("arm", "label", "examples", "examples_until_gone", *with_bounds("trace", "relearning")),
    *("extra_loss", "extra_kl", "skill", "teraflops", "needs", "verdict"),
]


@dataclass(frozen=True)
class Method:
    label: str
    needs: list[str]


def comparison(tables: Tables, methods: dict[str, Method]) -> pd.DataFrame:
    rows = [
        dict(tables.last(arm))
        | {"label": method.label, "needs": ", ".join(method.needs) or "nothing"}
        | {"examples_until_gone": tables.gone_after(arm)}
        for arm, method in methods.items()
    ]
    return pd.DataFrame(rows, columns=COLUMNS).astype({"examples_until_gone": "Int64"})


def in_words(compared: pd.DataFrame) -> pd.DataFrame:
    def cells(column: str, pattern: str, absent: str = "not run") -> list[str]:
        return [absent if pd.isna(x) else pattern.format(x) for x in compared[column]]

    def points(row: Any, name: str) -> str:
        value, low, high = (100 * row[name + end] for end in ("", "_low", "_high"))
        return "not run" if pd.isna(value) else f"{value:.1f} ({low:.1f} to {high:.1f})"

    rows = compared.to_dict("records")
    shown = {
        "Method": compared["arm"],
        "Examples until gone": cells("examples_until_gone", "{:,.0f}", "not gone"),
        "Trace": [points(row, "trace") for row in rows],
        "Relearning": [points(row, "relearning") for row in rows],
        "Extra loss": cells("extra_loss", "{:.2f}"),
        "Skill": cells("skill", "{:.0%}"),
        "TFLOP": cells("teraflops", "{:,.2f}", "unknown"),
        "Needs": compared["needs"],
        "Verdict": compared["verdict"],
    }
    return pd.DataFrame(shown).drop(columns=["Skill"] if compared["skill"].isna().all() else [])


def as_latex(compared: pd.DataFrame) -> str:
    """A tabular for the booktabs package."""
    return str(in_words(compared).to_latex(index=False, escape=True))
