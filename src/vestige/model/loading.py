"""Loading a pinned base model, from files that are already on this machine."""

from pathlib import Path
from typing import Any

import torch
import transformers
from transformers import AutoModelForCausalLM, AutoTokenizer, BitsAndBytesConfig

from vestige.errors import VestigeError
from vestige.model.attention import IMPLEMENTATION, Packed
from vestige.model.chat import Chat
from vestige.model.hardware import best_device, resolve
from vestige.model.manifest import Manifest
from vestige.model.network import Network
from vestige.model.packing import Forest


def load_base(manifest: Manifest) -> Network:
    transformers.logging.disable_progress_bar()
    torch.set_flush_denormal(True)
    dtype = getattr(torch, resolve(manifest.precision))
    source: dict[str, Any] = {"local_files_only": True, "trust_remote_code": False}
    if not Path(manifest.base).is_dir():
        source["revision"] = manifest.revision
    try:
        tokenizer = AutoTokenizer.from_pretrained(manifest.base, **source)
        model = AutoModelForCausalLM.from_pretrained(
            manifest.base,
            dtype=dtype,
            device_map=best_device().type,
            use_safetensors=True,
            use_kernels=False,  # they would be downloaded from the hub
            quantization_config=_quantization(manifest, dtype),
            **source,
        )
    except OSError as error:
        raise VestigeError(
            f"{manifest.base} at revision {manifest.revision} is not on this machine. "
            "Set HF_HOME to the folder that it was fetched to, or fetch it again with "
            f"`hf download {manifest.base} --revision {manifest.revision}`."
        ) from error
    return adopt(model, tokenizer)


def adopt(model: Any, tokenizer: Any) -> Network:
    """Freeze a transformers model and switch it to packed attention."""
    model.eval().requires_grad_(False)
    for module in model.modules():
        # With this on, bitsandbytes repacks 4-bit weights for inference, and gradients then stop.
        if hasattr(module, "support_avx512bf16_for_cpu"):
            module.support_avx512bf16_for_cpu = False
    stops = model.generation_config.eos_token_id
    context = getattr(model.config.get_text_config(), "max_position_embeddings", 1 << 20)
    network = Network(
        model, Chat(tokenizer, context, stops if isinstance(stops, list) else [stops])
    )
    _switch_attention(network)
    return network


def _quantization(manifest: Manifest, dtype: torch.dtype) -> BitsAndBytesConfig | None:
    if manifest.quantization == "4bit":
        return BitsAndBytesConfig(
            load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype=dtype
        )
    if manifest.quantization == "8bit":
        # Outlier columns are picked across a batch, which would let one prompt affect another.
        return BitsAndBytesConfig(load_in_8bit=True, llm_int8_threshold=0.0)
    return None


@torch.no_grad()
def _switch_attention(network: Network) -> None:
    """Refuse a model that would give wrong numbers when packed, as recurrent layers do."""
    model, row = network.model, [9, 10, 11]
    kinds = set(getattr(network.config, "layer_types", None) or [])
    supported = model.is_backend_compatible() and kinds <= {"full_attention", "sliding_attention"}
    if supported:
        model.set_attn_implementation(IMPLEMENTATION)
        forests = [Forest.of([other, row], network.device) for other in ([3, 4], [5, 6])]
        first, second = (network.run(Packed(forest))[-len(row) :] for forest in forests)
        own = model(
            input_ids=forests[0].tokens[None],
            position_ids=forests[0].positions[None],
            use_cache=False,
            layout=Packed(forests[0]),
        ).logits[0, -len(row) :]
        supported = _close(first, second) and _close(network.head.logits(first), own.float())
    if not supported:
        raise VestigeError(
            f"{type(model).__name__} is not supported. Vestige needs a decoder whose layers mix "
            "tokens by full or sliding attention alone, such as Llama, Qwen, Gemma or GPT-NeoX."
        )


def _close(a: torch.Tensor, b: torch.Tensor) -> bool:
    return bool((a - b).norm() <= 0.02 * b.norm())
