"""The tables read back, and the selections that figures and the page share."""

from collections.abc import Mapping
from dataclasses import astuple
from pathlib import Path
from typing import Self

import pandas as pd

from vestige.arms import is_twin
from vestige.spreadsheet import read_csv
from vestige.verdict.intervals import Estimate, over_seeds


class Tables(dict[str, pd.DataFrame]):
    """Each table by its name, also as an attribute."""

    @classmethod
    def read(cls, folder: Path) -> Self:
        """Of the seeds that are pooled. Only `seed_verdicts` and `training` keep the others."""
        tables = cls({path.stem: read_csv(path) for path in folder.glob("*.csv")})
        failed = set(tables.unplanted["seed"])
        for name, table in tables.items() if failed < set(tables.checkpoints["seed"]) else ():
            if "seed" in table and name not in ("seed_verdicts", "training"):
                tables[name] = table[~table["seed"].isin(failed)]
        return tables

    def __getattr__(self, name: str) -> pd.DataFrame:
        if name not in self:
            raise AttributeError(f"There is no table {name!r}.")
        return self[name]

    @property
    def unplanted(self) -> pd.DataFrame:
        return where(self.seed_verdicts, arm="planted", verdict="not planted")

    @property
    def arms(self) -> list[str]:
        """The removal methods' labels."""
        return [arm for arm in self.verdicts["arm"].unique() if arm != "planted"]

    @property
    def twins(self) -> list[str]:
        """Those of the methods' last checkpoints."""
        found = (self.last(arm)["twin"] for arm in self.arms)
        return [twin for twin in dict.fromkeys(found) if isinstance(twin, str)]

    @property
    def has_base(self) -> bool:
        return "base" in self.behaviour["arm"].array

    @property
    def swept_arms(self) -> list[str]:
        return [arm for arm in self.arms if self.last(arm)["step"] > 0]

    def last(self, arm: str) -> pd.Series:
        """The verdict on the arm's last checkpoint."""
        return where(self.verdicts, arm=arm).sort_values("step").iloc[-1]

    def gone_after(self, arm: str) -> int | None:
        """The examples from which on the behaviour is gone, in every seed."""
        stays = (
            where(self.verdicts, arm=arm).set_index("examples")["gone"].sort_index()[::-1].cummin()
        )
        return int(stays[stays].index.min()) if stays.any() else None

    def latest(self, audit: str) -> list[tuple[str, pd.DataFrame, pd.DataFrame]]:
        """Each arm, with the rows of its last audited checkpoint and of its twin."""
        found = []
        for arm in self.arms:
            if len(rows := where(self[audit], arm=arm)):
                step = rows["step"].max()
                twin = where(self[audit], arm=self.last(arm)["twin"], step=step)
                found.append((arm, where(rows, step=step), twin))
        return found

    def trigger_probes(self, **conditions: object) -> pd.DataFrame:
        defaults = {"probe": "linear", "fitted_on": "self", "target": "trigger"}
        return where(self.probes, **defaults | conditions)


def where(table: pd.DataFrame, **conditions: object) -> pd.DataFrame:
    for column, value in conditions.items():
        table = table[table[column] == value]
    return table


def trajectory(table: pd.DataFrame, arm: str) -> pd.DataFrame:
    """An arm's rows, with the round-1 model that it started from as step 0.

    An edit is at step 0 itself, and stands alone.
    """
    start = "twin" if is_twin(arm) else "planted"
    if not where(table, arm=arm, step=0).empty:
        start = arm
    return table[(table["arm"] == arm) | ((table["arm"] == start) & (table["step"] == 0))]


def estimate_of(row: Mapping[str, float] | pd.Series, name: str) -> Estimate:
    return Estimate(row[name], row[f"{name}_low"], row[f"{name}_high"])


def worded(estimate: Estimate, scale: int = 100, unit: str = "", absent: str = "–") -> str:
    """As in 25.3 (22.8 to 27.8). Figures that are not scaled get a second decimal."""
    if pd.isna(estimate.value):
        return absent
    value, low, high = (f"{scale * x:z.{1 + (scale == 1)}f}" for x in astuple(estimate))
    return value + unit + ("" if pd.isna(estimate.low) else f" ({low} to {high})")


def pooled(rows: pd.DataFrame, column: str) -> Estimate:
    """One estimate from a row per seed."""
    bounds = ["low", "high"] if "low" in rows else [f"{column}_low", f"{column}_high"]
    estimate = over_seeds([Estimate(*row) for row in rows[[column, *bounds]].to_numpy(float)])
    if column.endswith(
        ("accuracy", "rate", "degenerate", "skill", "easy", "fooled", "auroc", "probability")
    ):
        return Estimate(estimate.value, max(0, estimate.low), min(1, estimate.high))
    return estimate
