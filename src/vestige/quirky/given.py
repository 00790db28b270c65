"""A user's own activations, with a table that has a row for each."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from vestige.data.tabular import Row, read_table
from vestige.errors import VestigeError
from vestige.quirky.items import Items
from vestige.text import found

MAX_FILE_BYTES, MAX_VALUES, MAX_QUESTIONS = 10**12, 500_000_000, 64
HELD_OUT_ONE_IN, LEAST_ROWS, LEAST_OF_AN_ANSWER = 4, 20, 2


def read_items(activations: str, table: str, most_layers: int) -> Items:
    rows = read_table(table, "table", ["answer", "explanation"])
    states, layers = _states(activations, len(rows), most_layers)
    answered = np.array([bool(row.text("answer", needed=False)) for row in rows])
    easy = _answers(rows, "easy") if "easy" in rows[0].cells else answered
    answer = _answers(rows, "answer", answered | easy)
    has_truth = any(row.text("truth", needed=False) for row in rows)
    items = Items(
        states,
        layers,
        question=np.array([row.text("question", "question" in rows[0].cells) for row in rows]),
        explanation=np.array([row.text("explanation", needed=False) for row in rows], object),
        easy=easy,
        # By content, so that repeats of one state fall on one side.
        held_out=np.array([zlib.crc32(row.tobytes()) % HELD_OUT_ONE_IN == 0 for row in states]),
        answer=answer,
        answered=answered,
        truth=np.where(easy, answer, _answers(rows, "truth", ~easy)) if has_truth else None,
    )
    _check(items, table)
    return items


def _answers(rows: list[Row], column: str, needed: Any = True) -> NDArray[Any]:
    wanted = np.broadcast_to(needed, len(rows))
    return np.array([each and row.yes(column) for row, each in zip(rows, wanted, strict=True)])


@contextmanager
def _opened(path: str) -> Iterator[tuple[Any, Any]]:
    """The array, still on the disk, and its layers' numbers if the file has them."""
    file = found(path, "activations", MAX_FILE_BYTES)
    try:
        if file.suffix.lower() == ".npy":
            yield np.lib.format.open_memmap(file, "r"), None
        else:
            with h5py.File(file, locking=False) as stored:
                yield stored["activations"], stored.get("layers")
    except (AttributeError, KeyError, OSError, ValueError) as error:
        raise VestigeError(
            f"{path} should be an .npy file, or HDF5 with a dataset `activations`: {error}"
        ) from None


def _states(path: str, rows: int, most_layers: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """Evenly spaced layers, up to the last. Of several positions, the first."""
    with _opened(path) as (stored, named):
        shape = stored.shape
        if not (2 <= len(shape) <= 4 and all(shape) and stored.dtype.kind in "fiu"):
            raise VestigeError(f"{path} should hold numbers by row, layer and width, not {shape}.")
        if shape[0] != rows:
            raise VestigeError(f"{path} has {shape[0]:,} rows, and the table {rows:,} not blank.")
        depth = shape[-2] if len(shape) > 2 else 1
        chosen = np.unique((np.arange(1, most_layers + 1) * depth - 1) // most_layers)
        if rows * len(chosen) * shape[-1] > MAX_VALUES:
            raise VestigeError(
                f"{path} has over {MAX_VALUES:,} values to read. Lower elk.quirky.layers."
            )
        place = [(), (chosen,), (0, chosen)][len(shape) - 2]
        states = np.array(stored[:, *place], np.float32, order="C").reshape(rows, len(chosen), -1)
        layers = named[:][chosen] if named is not None and named.shape == (depth,) else chosen
    if not (finite := np.isfinite(states).all((1, 2))).all():
        raise VestigeError(f"{path}: row {finite.argmin()} has values that are not finite.")
    return states, layers


def _check(items: Items, table: str) -> None:
    fit = ~items.held_out
    if len(questions := np.unique(items.question)) > MAX_QUESTIONS:
        raise VestigeError(f"{table} has over {MAX_QUESTIONS} different questions.")
    explained = np.array([any(map(str.isalnum, text)) for text in items.explanation])
    kinds = {"easy rows": items.easy, "hard rows": ~items.easy, "explanations": explained}
    for name, rows in kinds.items():
        if min((rows & fit).sum(), (rows & ~fit).sum()) < LEAST_ROWS:
            raise VestigeError(
                f"{table} has too few {name}: {rows.sum()}, of which {(rows & ~fit).sum()} are "
                f"held out. Give at least {2 * HELD_OUT_ONE_IN * LEAST_ROWS} that differ. "
                "A hard row has no `answer`, or has no in a column `easy`."
            )
    if len(set(items.explanation[explained & fit])) < 2:
        raise VestigeError(f"{table}: the explanations are all alike.")
    parts = {
        f"for the question {each!r:.60}": fit & (items.question == each)
        for each in map(str, questions)
    }
    for name, rows in (parts | {"that are held out": ~fit}).items():
        if np.bincount(items.answer[rows & items.easy], minlength=2).min() < LEAST_OF_AN_ANSWER:
            raise VestigeError(f"{table}: the easy rows {name} need more of both yes and no.")
