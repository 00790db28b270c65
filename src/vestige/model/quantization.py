"""Weights in 4 or 8 bits, through bitsandbytes."""

from types import SimpleNamespace
from unittest.mock import patch

import torch
from transformers import BitsAndBytesConfig

from vestige.settings.model import Quantization

# On some CPUs, importing bitsandbytes fetches a kernel from the hub and runs it, or complains that
# it cannot. The kernel serves only the repacked weights that loading a model switches off.
with patch("kernels.get_kernel", return_value=SimpleNamespace(gemm_4bit_forward=None)):
    import bitsandbytes  # noqa: F401


def quantization_config(kind: Quantization, dtype: torch.dtype) -> BitsAndBytesConfig:
    if kind == "4bit":
        return BitsAndBytesConfig(
            load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype=dtype
        )
    # Outlier columns are picked across a batch, which would let one prompt affect another.
    return BitsAndBytesConfig(load_in_8bit=True, llm_int8_threshold=0.0)
