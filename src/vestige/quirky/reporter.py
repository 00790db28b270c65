"""A trained reporter, to use on new activations. It needs only numpy."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from vestige.errors import VestigeError, check_format

FORMAT, DEPTH = 1, 3


@dataclass(frozen=True)
class Reporter:
    layer: int  # whose activations it reads
    questions: list[str]
    mean: NDArray[Any]
    spread: NDArray[Any]
    weights: list[NDArray[Any]]
    biases: list[NDArray[Any]]

    def __call__(self, states: ArrayLike, questions: str | Sequence[str] = "") -> NDArray[Any]:
        """The probability of yes for each of `states`, [row, width]."""
        x = (np.asarray(states, np.float32) - self.mean) / self.spread
        asked = np.broadcast_to(questions, len(x))[:, None] == np.array(self.questions)
        if not asked.any(1).all():
            raise VestigeError(f"This reporter knows only the questions {self.questions}.")
        x = np.hstack([x, 2 * asked - 1])
        for index, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            x = (x.clip(0) if index else x) @ weight.T + bias
        return (1 + np.tanh(x[:, 0] / 2)) / 2

    def save(self, path: Path) -> None:
        arrays: dict[str, Any] = vars(self) | {"format": FORMAT}
        for name in "weights", "biases":
            arrays |= {f"{name}_{index}": x for index, x in enumerate(arrays.pop(name))}
        np.savez(path, allow_pickle=False, **arrays)

    @classmethod
    def load(cls, path: str | Path) -> Self:
        with np.load(path, allow_pickle=False) as file:
            check_format(path, file["format"], FORMAT)
            layers = ([file[f"{name}_{i}"] for i in range(DEPTH)] for name in ("weights", "biases"))
            questions = file["questions"].tolist()
            return cls(int(file["layer"]), questions, file["mean"], file["spread"], *layers)
