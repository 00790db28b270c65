"""`python <frozen plan> KEY...`: this file is the plan folder's `__main__.py`."""

import os
import sys
from pathlib import Path

from vestige.jobs import warm


def start(frozen: Path, arguments: list[str]) -> int:
    if arguments[0] == "--serve":
        return warm.serve(frozen, int(arguments[1]))
    if address := os.environ.get(warm.SOCKET_VARIABLE):
        return warm.delegate(address, arguments)
    from vestige.jobs.runner import main

    return main(frozen, arguments)


if __name__ == "__main__":
    sys.exit(start(Path(__file__).parent, sys.argv[1:]))
