"""`python <frozen plan> BATCH...`

Importing torch, transformers and peft takes longer than most audits of a small model. So for local
batches, one server imports them once, and forks for each. The batch's own process only passes on
its streams, environment and signals, and waits.
"""

import atexit
import gc
import json
import os
import select
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import traceback
from contextlib import suppress
from importlib import import_module
from pathlib import Path

SOCKET_VARIABLE, RULE_BYTES = "VESTIGE_SOCKET", 32
JOB_ENVIRONMENT = {
    # glibc hands large blocks back at once, and the page faults then cost more than the arithmetic.
    "MALLOC_MMAP_THRESHOLD_": str(1 << 28),
    "MALLOC_TRIM_THRESHOLD_": str(1 << 29),
    # Huge pages, where the kernel has them, spare about a twentieth of a small model's time.
    "GLIBC_TUNABLES": os.environ.get("GLIBC_TUNABLES", "glibc.malloc.hugetlb=1"),
    # oneDNN keeps code for each shape that it has seen, and few of ours come back.
    "ONEDNN_PRIMITIVE_CACHE_CAPACITY": "64",
    "LRU_CACHE_CAPACITY": "64",
    # Only `fetch` goes online.
    "HF_HUB_OFFLINE": "1",
    "VESTIGE_FETCH_OFFLINE": os.environ.get("HF_HUB_OFFLINE", "0"),
    "TOKENIZERS_PARALLELISM": "false",
}
ALWAYS_PRELOADED = "vestige.plan.runner", "vestige.progress"
FAMILIES = "llama.modeling_llama", "gpt_neox.modeling_gpt_neox"
MODELS = [
    *("vestige.methods.stages", "vestige.model.adapter", "vestige.audits.subject"),
    *("peft.tuners.lora.bnb", *(f"transformers.models.{family}" for family in FAMILIES)),
]
# By rule: what the server imports before it forks.
PRELOADED = dict.fromkeys(["explain", "plant", "test_planting", "unlearn", "audit"], MODELS) | {
    "fetch": ["vestige.model.fetch"],
    "quirky_model": [*MODELS, "vestige.quirky.personas"],
    "quirky_reporters": ["vestige.quirky.contest"],
    "probes": ["vestige.audits.probes"],
    "tables": ["vestige.verdict.tables"],
}


def start(frozen: Path, arguments: list[str]) -> int:
    if "VESTIGE_FETCH_OFFLINE" not in os.environ:  # malloc reads its settings as a process starts
        os.execve(sys.executable, sys.orig_argv, os.environ | JOB_ENVIRONMENT)
    if arguments[0] == "--serve":
        return serve(frozen, int(arguments[1]))
    address, _, prefix = os.environ.get(SOCKET_VARIABLE, "").partition("\n")
    if prefix == sys.prefix:  # not so in a conda environment
        return delegate(address, arguments)
    from vestige.plan.runner import main

    return main(frozen, arguments)


def start_server(frozen: Path) -> object:
    """It ends with this process. Keep what is returned."""
    private = tempfile.TemporaryDirectory(prefix="vestige-")
    if len(address := f"{private.name}/jobs") > 100:  # too long for a socket's name
        return None
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(address)
        listener.listen(1024)
        command = [sys.executable, str(frozen), "--serve", str(listener.fileno())]
        server = subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=[listener.fileno()])
    atexit.register(server.terminate)  # or, if it is slow to start, it finds its folder gone
    os.environ[SOCKET_VARIABLE] = f"{address}\n{sys.prefix}"
    return private, server


def delegate(address: str, batches: list[str]) -> int:
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(address)
        socket.send_fds(
            connection, [batches[0].partition("/")[0].ljust(RULE_BYTES).encode()], [1, 2]
        )
        connection.sendall(json.dumps([batches, dict(os.environ)]).encode() + b"\n")
        for number in signal.SIGTERM, signal.SIGINT:
            signal.signal(number, lambda *_: connection.shutdown(socket.SHUT_WR))
        status = connection.recv(1)
    if not status:
        print("The job was killed, perhaps for want of memory.", file=sys.stderr)
    return status[0] if status else 1


def serve(frozen: Path, descriptor: int) -> int:
    """Accept jobs on an inherited socket, until standard input closes."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    listener = socket.socket(fileno=descriptor)
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        with listener.accept()[0] as connection:
            rule, streams, *_ = socket.recv_fds(connection, RULE_BYTES, 2)
            for module in *ALWAYS_PRELOADED, *PRELOADED.get(rule.decode().strip(), []):
                import_module(module)
            gc.freeze()  # or each job's collections would visit, and so copy, all that was imported
            if os.fork() == 0:
                try:
                    listener.close()
                    connection.sendall(bytes([_work(frozen, connection, streams)]))
                finally:
                    os._exit(0)
            for stream in streams:
                os.close(stream)
        with suppress(ChildProcessError):  # or ended jobs would use up a user's share of processes
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
    gc.unfreeze()  # or triton reports all that it holds as leaked
    return 0


def _work(frozen: Path, connection: socket.socket, streams: list[int]) -> int:
    from threadpoolctl import threadpool_limits

    from vestige.plan.runner import main

    def stop_with_client() -> None:
        connection.recv(1)
        os.kill(os.getpid(), signal.SIGTERM)

    for target, descriptor in enumerate(streams, 1):
        os.dup2(descriptor, target)
    batches, environment = json.loads(connection.makefile().readline())
    os.environ.update(environment)
    threads = int(environment["OMP_NUM_THREADS"])
    threadpool_limits(threads)
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(threads)
    threading.Thread(target=stop_with_client, daemon=True).start()
    try:
        return main(frozen, batches)
    except Exception:
        traceback.print_exc()
        return 1
    finally:
        sys.stdout.flush()
