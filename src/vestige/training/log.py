"""What training tells of itself: lines for its log, TensorBoard events, and `training.json`."""

import shutil
import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from statistics import fmean, harmonic_mean
from typing import NotRequired, Self, TypedDict

from tqdm import tqdm

from vestige.audits.stored import write_result

HISTORY = "training.json"
LINE_SECONDS = 15


class Step(TypedDict):
    step: int
    loss: float
    learning_rate: float
    tokens_per_second: float
    validation_accuracy: NotRequired[float]


def write_history(checkpoint: Path, round: int, batch_size: int, history: Sequence[Step]) -> None:
    rows = [{"round": round, "examples": row["step"] * batch_size, **row} for row in history]
    write_result(checkpoint.with_name(HISTORY), rows=rows)


class Log(ExitStack):
    """A line at each validation, every few seconds and at the end. `events` is a folder."""

    def __init__(self, name: str, events: Path | None = None):
        super().__init__()
        self.name, self._events = name, events
        self._untold: list[Step] = []
        self._first: tuple[int, float] | None = None

    def begin(self, history: Sequence[Step]) -> Self:
        """The events start over, so that they hold no step of a run that was killed or replaced."""
        self._told_at, self._first = time.monotonic(), None
        if self._events:
            from tensorboardX import SummaryWriter

            shutil.rmtree(self._events, ignore_errors=True)
            self._writer = self.enter_context(SummaryWriter(str(self._events), flush_secs=10))
        for row in history:
            self._write_events(row)
        return self

    def add(self, row: Step, until: int) -> None:
        self._write_events(row)
        self._untold.append(row)
        # The first step may hold a method's preparation, so the pace is taken from its end.
        self._first = self._first or (row["step"], time.monotonic())
        accuracy, seconds = row.get("validation_accuracy"), time.monotonic() - self._told_at
        if accuracy is None and seconds < LINE_SECONDS and row["step"] < until:
            return
        rows, self._untold, self._told_at = self._untold, [], time.monotonic()
        timed = row["step"] - self._first[0]
        left = (self._told_at - self._first[1]) / max(1, timed) * (until - row["step"])
        parts = [
            f"{self.name}: step {row['step']}/{until}",
            f"loss {fmean(each['loss'] for each in rows):.3f}",
            "" if accuracy is None else f"validation accuracy {accuracy:.1%}",
            f"learning rate {row['learning_rate']:.2g}",
            f"{harmonic_mean([each['tokens_per_second'] for each in rows]):,.0f} tokens/s",
            f"{tqdm.format_interval(left)} left" if timed else "",
        ]
        print(", ".join(filter(None, parts)), flush=True)

    def _write_events(self, row: Step) -> None:
        for name, value in row.items() if self._events else ():
            if name != "step":
                self._writer.add_scalar(name, value, row["step"])
