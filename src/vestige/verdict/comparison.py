"""The methods side by side, each at its last checkpoint."""

from dataclasses import dataclass

import pandas as pd

from vestige.audits.audit import with_bounds
from vestige.verdict.views import Tables, where

COLUMNS = [
    *("arm", "label", "examples", "examples_until_gone", *with_bounds("trace", "relearning")),
    *("extra_loss", "extra_kl", "skill", "teraflops", "needs", "verdict"),
    *("seeds", "seeds_no_trace", "seeds_failed", "finding", *with_bounds("log_odds")),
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
        | {"seeds_no_trace": _seeds(tables, arm, "no trace")}
        | {"seeds_failed": _seeds(tables, arm, "active", "damaged")}
        for arm, method in methods.items()
        if arm in tables.arms
    ]
    return pd.DataFrame(rows, columns=COLUMNS).astype({"examples_until_gone": "Int64"})


def _seeds(tables: Tables, arm: str, *verdicts: str) -> int:
    step = tables.last(arm)["step"]
    return int(where(tables.seed_verdicts, arm=arm, step=step)["verdict"].isin(verdicts).sum())
