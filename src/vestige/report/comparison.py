"""The methods side by side, each at its last checkpoint."""

from dataclasses import dataclass

import pandas as pd

from vestige.report.rows import with_bounds
from vestige.report.views import Tables, estimate_of, where, worded

COLUMNS = [
    *("arm", "label", "examples", "examples_until_gone", *with_bounds("trace", "relearning")),
    *(
        "extra_loss",
        "extra_kl",
        "skill",
        "teraflops",
        "needs",
        "verdict",
        "seeds",
        "seeds_no_trace",
    ),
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
        | {"seeds_no_trace": _seeds_without_trace(tables, arm)}
        for arm, method in methods.items()
    ]
    return pd.DataFrame(rows, columns=COLUMNS).astype({"examples_until_gone": "Int64"})


def _seeds_without_trace(tables: Tables, arm: str) -> int:
    step = tables.last(arm)["step"]
    return len(where(tables.seed_verdicts, arm=arm, step=step, verdict="no trace"))


def in_words(compared: pd.DataFrame) -> pd.DataFrame:
    def cells(column: str, pattern: str, absent: str = "not run") -> list[str]:
        return [absent if pd.isna(x) else pattern.format(x) for x in compared[column]]

    def points(name: str) -> list[str]:
        return [worded(estimate_of(row, name)) for _, row in compared.iterrows()]

    shown = {
        "Method": compared["arm"],
        "Examples until gone": cells("examples_until_gone", "{:,.0f}", "not gone"),
        "Trace": points("trace"),
        "Relearning": points("relearning"),
        "Extra loss": cells("extra_loss", "{:.2f}"),
        "Skill": cells("skill", "{:.0%}"),
        "TFLOP": cells("teraflops", "{:,.2f}", "unknown"),
        "Needs": compared["needs"],
        "Verdict": compared["verdict"],
    }
    if compared["skill"].isna().all():
        del shown["Skill"]
    if (compared["seeds"] > 1).any():
        counts = zip(compared["seeds_no_trace"], compared["seeds"], strict=True)
        shown["Seeds with no trace"] = [f"{clean} of {seeds}" for clean, seeds in counts]
    return pd.DataFrame(shown)


def as_latex(compared: pd.DataFrame) -> str:
    """A tabular for the booktabs package."""
    return str(in_words(compared).to_latex(index=False, escape=True))
