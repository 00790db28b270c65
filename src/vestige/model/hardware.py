"""What this machine does fast, and how much it can hold."""

import functools
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import cast

import torch
from filelock import FileLock

from vestige.errors import VestigeError
from vestige.files import replacing
from vestige.settings.model import Precision

CPU_BATCH_BYTES = 1 << 31
CPU_BATCH_TOKENS = 4096
GPU_BATCH_TOKENS = 8192
_settled: Precision | None = None


def best_device() -> torch.device:
    if torch.cuda.is_available():
        return torch.device("cuda")
    if os.environ.get("SLURM_GPUS_ON_NODE", "0") != "0":
        raise VestigeError(
            f"SLURM gave this job a GPU, but torch {torch.__version__} cannot use it. It needs "
            f"CUDA {torch.version.cuda}: see what `nvidia-smi` shows on that node. "
            "To run on CPUs, set cluster.gpus to false."
        )
    return torch.device("cpu")


def settle_precision(file: Path) -> None:
    """From now on `auto` means what it did to the first job that named this file.

    Nodes differ, and a checkpoint has to be read in the same precision as its twin.
    """
    global _settled
    with FileLock(f"{file}.lock"):
        if not file.exists():
            _settled = None
            with replacing(file) as draft:
                draft.write_text(resolve("auto"))
    _settled = cast(Precision, file.read_text())


def resolve(precision: Precision) -> Precision:
    """bfloat16 where the hardware multiplies it natively. Emulated, it is slower than float32."""
    if precision != "auto":
        return precision
    if _settled:
        return _settled
    if torch.cuda.is_available():
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return "bfloat16" if native else "float32"


@contextmanager
def repeatable(device: torch.device) -> Iterator[None]:
    """A GPU adds up gradients in the order that its threads finish, unless it is told not to."""
    before = torch.are_deterministic_algorithms_enabled()
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    # The public function would import the compiler, which takes seconds.
    torch._C._set_deterministic_algorithms(before or device.type == "cuda")
    try:
        yield
    finally:
        torch._C._set_deterministic_algorithms(before)


@contextmanager
def onednn_matmul(wanted: bool = True) -> Iterator[None]:
    """Have oneDNN multiply float32 matrices. On AMD's AVX-512 it is twice as fast as MKL.

    torch hands matmuls to it only with leave to round them to bfloat16. So that leave is given
    only on a processor where oneDNN is seen not to use it.
    """
    with _matmul_precision("bf16" if wanted and onednn_is_exact() else "ieee"):
        yield


@contextmanager
def _matmul_precision(precision: str) -> Iterator[None]:
    matmul = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    before, matmul.fp32_precision = matmul.fp32_precision, precision
    try:
        yield
    finally:
        matmul.fp32_precision = before


@functools.cache
def onednn_is_exact() -> bool:
    has = torch.cpu.get_capabilities()
    if not has.get("avx512_bf16") or has.get("amx_bf16"):  # AMX is the unit that would round
        return False
    fine = torch.full((256, 256), 1 + 2.0**-23)
    with _matmul_precision("bf16"):
        return torch.equal(fine @ torch.eye(256), fine)


def spare_bytes(device: torch.device) -> int:
    """Memory for one batch. It is fixed on a CPU, so that results repeat there bit for bit."""
    if device.type == "cpu":
        return CPU_BATCH_BYTES
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return int(0.6 * (torch.cuda.mem_get_info(device)[0] + cached))


def batch_tokens(device: torch.device, bytes_per_token: int) -> int:
    """Tokens in one forward pass: what fits, up to the size past which nothing gets faster."""
    limit = CPU_BATCH_TOKENS if device.type == "cpu" else GPU_BATCH_TOKENS
    return max(1, min(limit, spare_bytes(device) // bytes_per_token))
