"""On a terminal, one line of progress in place of Snakemake's and the jobs' own.

Snakemake loads this before the Snakefile has chosen which copy of Vestige runs, so it imports none.
"""

import json
import logging
import os
import re
import sys
import threading
import time
from pathlib import Path
from typing import Any

from snakemake_interface_logger_plugins.base import LogHandlerBase
from snakemake_interface_logger_plugins.common import LogEvent
from tqdm import tqdm

LOG_LINES = 20  # of a job that failed
LONG = "explain/", "plant/"  # batches of one long job, whose own count is worth reading


class LogHandler(LogHandlerBase):
    writes_to_file = has_formatter = needs_rulegraph = False
    has_filter = True  # --quiet would hide the events that it counts

    def __post_init__(self) -> None:
        self.running: dict[int, tuple[str, Path]] = {}  # each job's batch and log
        self.finished: set[str] = set()
        self.begun: dict[str, float] = {}  # the share that is done
        self.bar: Any = None
        if self.writes_to_stream:
            os.environ["VESTIGE_QUIET"] = "1"

    @property
    def writes_to_stream(self) -> bool:
        asked = self.common_settings
        return sys.stderr.isatty() and not (asked.dryrun or asked.verbose or asked.printshellcmds)

    def emit(self, record: logging.LogRecord) -> None:
        if not self.writes_to_stream:
            return
        event, facts = getattr(record, "event", None), vars(record)
        if event == LogEvent.JOB_INFO and "batch" in facts["wildcards"]:
            self.running[facts["jobid"]] = facts["wildcards"]["batch"], Path(facts["log"][0])
            self._begin()
        elif event == LogEvent.JOB_FINISHED and facts["job_id"] in self.running:
            self.finished.add(self.running.pop(facts["job_id"])[0])
        elif record.levelno >= logging.WARNING:
            failed = event == LogEvent.JOB_ERROR and self.running.pop(facts["jobid"], None)
            lines = _lines(failed[1])[-LOG_LINES:] if failed else []
            tqdm.write("\n".join([*lines, self.format(record)]), sys.stderr)
        self._draw()

    def _begin(self) -> None:
        if self.bar is None:
            self.began = time.monotonic()
            layout = "{percentage:3.0f}% |{bar:20}| {desc}"
            self.bar = tqdm(total=1, bar_format=layout, dynamic_ncols=True, leave=False)
            threading.Thread(target=self._keep_drawing, daemon=True).start()

    def _keep_drawing(self) -> None:
        while True:
            time.sleep(1)
            with self.lock:
                self._draw()

    def _draw(self) -> None:
        """The time left is the work left, by the plan's estimates, at the pace so far."""
        if self.bar is None or self.bar.disable:
            return
        work = json.loads(Path(os.environ["VESTIGE_PLAN"], "work.json").read_bytes())
        if not self.running and self.finished.issuperset(work):
            self.bar.clear()
            return
        running = self.running.values()
        doing = {batch: _lines(log)[-1:] or [batch.rpartition("/")[0]] for batch, log in running}
        for batch, (line,) in doing.items():
            if batch.startswith(LONG) and (count := re.search(r" (\d+)/(\d+),", line)):
                so_far = int(count[1]) / int(count[2])
                self.begun[batch] = max(so_far, self.begun.get(batch, 0))
        shares = self.begun | dict.fromkeys(self.finished, 1.0)
        share = sum(work[batch] * shares.get(batch, 0) for batch in work) / (
            sum(work.values()) or 1
        )
        spent = time.monotonic() - self.began
        left = f"about {spent * (1 / share - 1) / 60 + 1:.0f} min left" if share > 0.02 else "…"
        self.bar.n = share
        self.bar.set_description_str(
            " | ".join([tqdm.format_interval(spent), left, *next(iter(doing.values()), [])])
        )

    def close(self) -> None:
        if self.bar is not None:
            self.bar.close()
        super().close()


def _lines(log: Path) -> list[str]:
    """A job's text may hold a model's, and none of it is to steer the terminal."""
    text = log.read_text(encoding="utf-8", errors="replace") if log.exists() else ""
    return ["".join(filter(str.isprintable, line)) for line in text.splitlines() if line.strip()]
