"""A mend for Snakemake's scheduler, which would take more of a core with each job that ends."""

import time
from typing import Any

SET_TIMER = "_schedule_reevalutation"  # so spelled, and private: a later Snakemake may lack it


def keep_one_timer(scheduler: Any) -> None:
    """Each look at the waiting jobs sets a timer for another, and each job that ends adds a look.

    So after n jobs, the inputs of all that wait would be checked n times a second.
    """
    if not (set_timer := getattr(scheduler, SET_TIMER, None)):
        return
    due = 0.0

    def unless_one_is_set(delay: float) -> None:
        nonlocal due
        if (now := time.monotonic()) >= due:
            due = now + delay
            set_timer(delay)

    setattr(scheduler, SET_TIMER, unless_one_is_set)
