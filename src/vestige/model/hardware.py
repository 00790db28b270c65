"""What this machine does fast, and how much it can hold."""

import torch

from vestige.settings.model import Precision

CPU_BATCH_BYTES = 1 << 31
CPU_BATCH_TOKENS = 4096
GPU_BATCH_TOKENS = 8192


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def resolve(precision: Precision) -> Precision:
    """bfloat16 where the hardware multiplies it natively. Emulated, it is slower than float32."""
    if precision != "auto":
        return precision
    if torch.cuda.is_available():
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return "bfloat16" if native else "float32"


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
