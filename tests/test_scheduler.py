"""Snakemake's own cost must not grow with the jobs that have ended."""

import subprocess
import sys

SNAKEFILE = """
import threading
from vestige.planning.scheduler import keep_one_timer

timers = []

class Counted(threading.Timer):
    def start(self):
        super().start()
        timers.append(sum(isinstance(thread, Counted) for thread in threading.enumerate()))

threading.Timer = Counted

rule all:
    input: expand("{n}.done", n=range(20))
rule touch:
    output: touch("{n}.done")

onstart: keep_one_timer(workflow.scheduler)
onsuccess: print(max(timers))
"""


def test_a_limited_run_ends_and_never_piles_up_timers(tmp_path):
    (tmp_path / "Snakefile").write_text(SNAKEFILE)
    options = ["--cores", "1", "--scheduler", "greedy", "--max-jobs-per-timespan", "8/1s"]
    command = [sys.executable, "-m", "snakemake", *options]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert len(list(tmp_path.glob("*.done"))) == 20, done.stderr
    assert 1 <= int(done.stdout) <= 2  # one may be on its way out
