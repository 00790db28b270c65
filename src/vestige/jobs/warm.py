"""Start local jobs with the libraries already imported.

Importing torch, transformers and peft takes longer than most audits of a small model. One server
imports them once, and forks for each job. The job's own process only passes on its streams,
environment and signals, and waits.
"""

import gc
import json
import os
import select
import signal
import socket
import sys
import threading
import traceback
from importlib import import_module
from pathlib import Path

SOCKET_VARIABLE = "VESTIGE_SOCKET"
PRELOADED = [
    *("vestige.jobs.runner", "vestige.methods.stages", "vestige.audits.probes"),
    *("vestige.model.adapter", "peft.tuners.lora.bnb", "vestige.audits.behaviour"),
    *("transformers.models.llama.modeling_llama", "transformers.models.gpt_neox.modeling_gpt_neox"),
    *("vestige.audits.decoys", "vestige.report.figures", "vestige.report.tables"),
]


def delegate(address: str, keys: list[str]) -> int:
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(address)
        socket.send_fds(connection, [b"."], [1, 2])
        connection.sendall(json.dumps([keys, dict(os.environ)]).encode() + b"\n")
        for number in signal.SIGTERM, signal.SIGINT:
            signal.signal(number, lambda *_: connection.shutdown(socket.SHUT_WR))
        status = connection.recv(1)
    if not status:
        print("The job was killed, perhaps for want of memory.", file=sys.stderr)
    return status[0] if status else 1


def serve(frozen: Path, descriptor: int) -> int:
    """Accept jobs on an inherited socket, until standard input closes."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    for module in PRELOADED:
        import_module(module)
    gc.freeze()  # or each job's collections would visit, and so copy, all that was imported
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    listener = socket.socket(fileno=descriptor)
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        with listener.accept()[0] as connection:
            if os.fork() == 0:
                try:
                    listener.close()
                    connection.sendall(bytes([_work(frozen, connection)]))
                finally:
                    os._exit(0)
    gc.unfreeze()  # or triton reports all that it holds as leaked
    return 0


def _work(frozen: Path, connection: socket.socket) -> int:
    import torch
    from threadpoolctl import threadpool_limits

    from vestige.jobs.runner import main

    def stop_with_client() -> None:
        connection.recv(1)
        os.kill(os.getpid(), signal.SIGTERM)

    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    for target, descriptor in enumerate(socket.recv_fds(connection, 1, 2)[1], 1):
        os.dup2(descriptor, target)
    keys, environment = json.loads(connection.makefile().readline())
    os.environ.update(environment)
    threads = int(environment["OMP_NUM_THREADS"])
    threadpool_limits(threads)
    torch.set_num_threads(threads)
    threading.Thread(target=stop_with_client, daemon=True).start()
    try:
        return main(frozen, keys)
    except Exception:
        traceback.print_exc()
        return 1
    finally:
        sys.stdout.flush()
