"""`python -m speed.worker SIDE`: runs each line's case in a process of its own."""

import json
import resource
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from importlib import import_module
from multiprocessing import get_context

import peft  # noqa: F401 (imported once, before any clock runs)
import torch

from speed.work import GPU, Work
from vestige.model.hardware import onednn_matmul


def measure(side, case, work, depth, settings):
    with redirect_stdout(sys.stderr), onednn_matmul(settings.pop("onednn", False)):
        function = getattr(import_module(f"speed.{side}"), case)
        seconds, flops, result = function(Work(**work), depth, **settings)
    resident = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    peak = torch.cuda.max_memory_allocated() if GPU else resident
    return {"seconds": seconds, "flops": flops, "result": result, "megabytes": peak / 1e6}


if __name__ == "__main__":
    import_module(f"speed.{sys.argv[1]}")
    for line in sys.stdin:
        with ProcessPoolExecutor(1, get_context("spawn" if GPU else "fork")) as pool:
            found = pool.submit(measure, sys.argv[1], *json.loads(line)).result()
        print(json.dumps(found), flush=True)
