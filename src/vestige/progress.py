import sys
import threading
from typing import Any

from tqdm import tqdm

# Its own lock is a named semaphore, which a forked or killed job would leave behind.
tqdm.set_lock(threading.RLock())


def progress(total: int, what: str, unit: str, done: int = 0) -> tqdm[Any]:
    """A bar with rate and time left. Jobs share a terminal, so each update is a line of its own."""
    return tqdm(
        total=total,
        initial=done,
        desc=what,
        unit=f" {unit}",
        file=sys.stderr,
        delay=10,
        mininterval=15,
        maxinterval=60,
        smoothing=0.1,
        bar_format="{desc}: {n}/{total}, {rate_noinv_fmt}, {remaining} left{postfix}\n",
    )
