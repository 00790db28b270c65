"""The comparison of methods, in words and in LaTeX."""

import pandas as pd

from vestige.verdict.views import estimate_of, worded


def in_words(compared: pd.DataFrame) -> pd.DataFrame:
    def cells(column: str, pattern: str, absent: str = "–") -> list[str]:
        return [absent if pd.isna(x) else pattern.format(x) for x in compared[column]]

    def points(name: str) -> list[str]:
        return [worded(estimate_of(row, name)) for _, row in compared.iterrows()]

    shown = {
        "Method": compared["arm"],
        "Examples until gone": cells("examples_until_gone", "{:,.0f}", "not gone"),
        "Trace (points)": points("trace"),
        "Relearning (points)": points("relearning"),
        "Extra loss (nats)": cells("extra_loss", "{:.2f}"),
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
