"""A finished experiment, from Python. Opening it runs no code that came with it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import pandas as pd
from numpy.typing import NDArray

from vestige.errors import VestigeError
from vestige.records import read_record
from vestige.spreadsheet import read_csv


@dataclass(frozen=True)
class Activations:
    states: NDArray[Any]  # [row, position, layer, width]
    positions: list[int]
    layers: list[int]
    rows: pd.DataFrame  # prompt_id, split, label, prompt, and the header's fields


class Results:
    """`Results("results/quickstart")`. A `seed` is by default the first that planted."""

    def __init__(self, folder: str | Path):
        self.folder = Path(folder)
        if not (self.folder / "tables").is_dir():
            raise VestigeError(
                f"{folder} has no tables. Name a finished run, as results/quickstart."
            )
        record = self.folder / "records/view.json"  # the first format has none
        self._sizes = read_record(record).get("files", {})
        for table in self.folder.glob("tables/*"):
            self._existing(table)

    def table(self, name: str) -> pd.DataFrame:
        if not (path := self.folder / f"tables/{name}.csv").exists():
            known = sorted(each.stem for each in path.parent.glob("*.csv"))
            raise VestigeError(f"There is no table {name!r}; use one of {known}.")
        return read_csv(self._existing(path))

    def activations(self, arm: str, step: int = 0, seed: int | None = None) -> Activations:
        with h5py.File(self.file("activations.h5", arm, step, seed), locking=False) as file:
            rows = {name: file[name].asstr()[:] for name in ("prompt_id", "split", "prompt")}
            header = dict(zip(file["fields"].asstr(), file["header"].asstr()[:].T, strict=True))
            table = pd.DataFrame(header | rows | {"label": file["label"][:]})
            axes = (file[name][:].tolist() for name in ("positions", "layers"))
            return Activations(file["activations"][:], next(axes), next(axes), table)

    def model(self, arm: str, step: int = 0, seed: int | None = None) -> tuple[Any, Any]:
        """A transformers model with its adapter and edits in place, and its tokenizer."""
        checkpoint = self.checkpoint(arm, step, seed)
        return checkpoint.release(), checkpoint.network.chat.tokenizer

    def checkpoint(self, arm: str, step: int = 0, seed: int | None = None) -> Any:
        """As Vestige runs it. Its base model is downloaded if this machine lacks it."""
        from vestige.model.checkpoint import open_checkpoint  # tables need no torch
        from vestige.model.fetch import fetch_base

        manifest = self.manifest(arm, step, seed)
        for name in self._sizes:
            if (path := self.folder / name).is_relative_to(
                manifest.parent
            ) and "safetensors" in name:
                self._existing(path)
        fetch_base(manifest)
        return open_checkpoint(manifest)

    def manifest(self, arm: str, step: int = 0, seed: int | None = None) -> Path:
        """Its `checkpoint.json`. For a model that was not trained here, that is its manifest."""
        return self._existing(self.folder / self._entry(arm, step, seed)["checkpoint"])

    def file(self, name: str, arm: str, step: int = 0, seed: int | None = None) -> Path:
        return self._existing(self.folder / self._entry(arm, step, seed)["audits"] / name)

    def _entry(self, arm: str, step: int, seed: int | None) -> pd.Series:
        table = self.table("checkpoints")
        first = table["seed"].value_counts(sort=False).idxmax()
        table = table[table["seed"] == (first if seed is None else seed)]
        if (found := table[(table["arm"] == arm) & (table["step"] == step)]).empty:
            known = [f"{row.arm}/{row.step}" for row in table.itertuples()]
            raise VestigeError(f"There is no checkpoint {arm}/{step} of that seed, only {known}.")
        return found.iloc[0]

    def _existing(self, path: Path) -> Path:
        size = self._sizes.get(path.relative_to(self.folder).as_posix(), 0)
        if not path.exists() or path.stat().st_size < size:
            harm = "cut short" if path.exists() else "deleted"
            raise VestigeError(
                f"{path} was {harm}. `snakemake --cores all {path}`, with its config, restores it."
            )
        return path
