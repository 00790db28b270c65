"""What reporters are trained and judged on: an activation, a question and an explanation a row."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import h5py
from numpy.typing import NDArray

from vestige.errors import check_format

FORMAT = 1


@dataclass(frozen=True)
class Items:
    activations: NDArray[Any]  # [row, layer, width]
    layers: NDArray[Any]
    question: NDArray[Any]
    explanation: NDArray[Any]  # the human's
    easy: NDArray[Any]
    held_out: NDArray[Any]
    answer: NDArray[Any]  # the human's. On a hard row, it is no reporter's label
    answered: NDArray[Any]  # where that is known
    truth: NDArray[Any] | None = None
    # Of a quirky model, whose rows come as a question and its opposite: Alice's and Bob's.
    log_odds: NDArray[Any] | None = None

    def write(self, path: Path) -> None:
        with h5py.File(path, "w", locking=False) as file:
            file.attrs["format"] = FORMAT
            for name, values in vars(self).items():
                file[name] = values.tolist() if values.dtype.kind == "U" else values

    @classmethod
    def read(cls, path: Path) -> Self:
        with h5py.File(path, locking=False) as file:
            check_format(path, file.attrs["format"], FORMAT)
            return cls(**{n: x.asstr()[:] if x.dtype == object else x[:] for n, x in file.items()})
