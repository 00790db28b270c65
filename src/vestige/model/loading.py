"""Loading a pinned base model, from files that are already on this machine."""

from contextlib import suppress
from copy import deepcopy
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers import AutoModelForCausalLM, AutoTokenizer

from vestige.errors import VestigeError
from vestige.files import file_digest
from vestige.model.adapter_files import changes_its_base
from vestige.model.attention import IMPLEMENTATION, Packed, Unpackable
from vestige.model.chat import Chat
from vestige.model.hardware import best_device, resolve
from vestige.model.manifest import Manifest
from vestige.model.network import Network
from vestige.model.norms import fuse_norms
from vestige.model.own_cache import OwnCache
from vestige.model.packing import PrefixTree
from vestige.model.quantization import quantization_config
from vestige.settings.model import Quantization

# Constants that earlier releases of transformers saved, and that it now computes.
OLD_BUFFERS = ".attn.bias", ".attention.bias", ".masked_bias", ".inv_freq"
TOKENIZER_FILES = ".json", ".jinja", ".txt", ".model"


def load_tokenizer(manifest: Manifest, folder: Path | None = None) -> Any:
    """A checkpoint's own `folder` has the last word."""
    has_one = folder and (folder / "tokenizer_config.json").exists()
    load = partial(AutoTokenizer.from_pretrained, **_source(manifest))
    if not (folder and has_one and _shares_weights):
        return load(folder if has_one else manifest.base)
    # Each checkpoint has a copy, and parsing it takes longer than loading a small model.
    files = sorted(file for file in folder.iterdir() if file.suffix in TOKENIZER_FILES)
    if (content := tuple(map(file_digest, files))) not in _last_tokenizer:
        _last_tokenizer.clear()
        _last_tokenizer[content] = load(folder)
    return _last_tokenizer[content]


def load_weights(manifest: Manifest, folder: Path | None = None) -> Any:
    """transformers' own model, frozen. `folder` holds an adapter to come, or whole weights."""
    transformers.logging.disable_progress_bar()
    torch.set_flush_denormal(True)
    torch.backends.cuda.enable_cudnn_sdp(False)  # it plans anew for each shape, and few come back
    dtype = getattr(torch, resolve(manifest.precision))
    where = str(folder) if manifest.own == "model" else manifest.base
    quantization = "none" if manifest.stored_quantized else manifest.quantization
    # An adapter is merged into float32 weights, and 8-bit ones move when first used.
    read_only = dtype == torch.bfloat16 and manifest.quantization != "8bit"
    if _shares_weights and read_only and folder:
        read_only = manifest.own != "model" and not changes_its_base(folder)
    load = _shared if _shares_weights and read_only else _weights
    try:
        return load(where, dtype, quantization, manifest.vocabulary, **_source(manifest))
    except OSError as error:
        raise VestigeError(
            f"{manifest.base} at revision {manifest.revision} is not on this machine. "
            "Set HF_HOME to the folder that it was fetched to, or fetch it again with "
            f"`hf download {manifest.base} --revision {manifest.revision}`."
        ) from error
    except ImportError as error:
        raise VestigeError(f"{manifest.base} needs another library: {error}") from error


def _source(manifest: Manifest) -> dict[str, Any]:
    pinned = {} if Path(manifest.base).is_dir() else {"revision": manifest.revision}
    return {"local_files_only": True, "trust_remote_code": False} | pinned


def _weights(
    where: str, dtype: torch.dtype, quantization: Quantization, vocabulary: int, **source: Any
) -> Any:
    if quantization != "none":
        source["quantization_config"] = quantization_config(quantization, dtype)
    model, loading = AutoModelForCausalLM.from_pretrained(
        where,
        dtype=dtype,
        device_map=best_device().type,
        use_safetensors=True,
        # Kernels are code from the hub, which a model's config could otherwise name.
        use_kernels=False,
        adapter_kwargs={"local_files_only": True},  # or it asks the hub whether this is an adapter
        attn_implementation="eager",
        output_loading_info=True,
        ignore_mismatched_sizes=True,  # so that they are listed, and refused below
        **source,
    )
    # transformers fills in what it does not find with random numbers, and drops what it cannot use.
    unused = [key for key in loading["unexpected_keys"] if not key.endswith(OLD_BUFFERS)]
    misshapen = [key for key, *_ in loading["mismatched_keys"]]
    if odd := loading["missing_keys"] or misshapen or unused:
        raise VestigeError(
            f"The weights in {where} do not match its config: see {min(odd)}. Save the language "
            "model alone again, with any adapter merged in and without torch.compile."
        )
    for module in model.modules():
        # With this on, bitsandbytes repacks 4-bit weights for inference, and gradients then stop.
        if hasattr(module, "support_avx512bf16_for_cpu"):
            module.support_avx512bf16_for_cpu = False
    _resize(model.eval().requires_grad_(False), vocabulary)
    return model


def _resize(model: Any, vocabulary: int) -> None:
    """A token that another model added gets the mean row, and not a random one."""
    if (had := model.config.get_text_config().vocab_size) != vocabulary:
        model.resize_token_embeddings(vocabulary, mean_resizing=False)
        for end in model.get_input_embeddings(), model.get_output_embeddings():
            for rows in end.requires_grad_(False).parameters():
                rows[had:] = rows[:had].mean(0)


_last_loaded = lru_cache(1)(_weights)
_last_tokenizer: dict[tuple[str, ...], Any] = {}
_shares_weights = False


def share_base_weights() -> None:
    """From now on, checkpoints of one base model hold one copy of it, which is loaded once."""
    global _shares_weights
    _shares_weights = True


def _shared(*arguments: Any, **source: Any) -> Any:
    model = _last_loaded(*arguments, **source)
    states = [vars(module).get("quant_state") for module in model.modules()]
    return deepcopy(model, {id(part): part for part in [*model.parameters(), *states]})


def adopt(model: Any, tokenizer: Any) -> Network:
    """Switch a transformers model to packed attention, where that is exact."""
    stops = model.generation_config.eos_token_id
    context = getattr(model.config.get_text_config(), "max_position_embeddings", 1 << 20)
    stops, rows = stops if isinstance(stops, list) else [stops], model.get_input_embeddings().weight
    network = Network(model, Chat(tokenizer, context, stops, len(rows)))
    if network.device.type == "cuda":
        fuse_norms(model)
    _switch_attention(network)
    network.has_own_cache = not network.packs and _own_cache_is_exact(network)
    return network


@torch.no_grad()
def _switch_attention(network: Network) -> None:
    """Pack only a model that gives the same numbers packed. Recurrent layers do not.

    The tight checks compare passes of one shape: a GPU's kernels round each shape differently.
    """
    model, rows = network.model, [[9, 3, 4], [9, 10, 11]]
    tree, alone = PrefixTree.of(rows, network.device), PrefixTree.of(rows[1:], network.device)
    own = model(input_ids=alone.tokens[None], use_cache=False).logits[0].float()
    states = network.run(Packed(alone))
    if not _close(network.head.logits(states), own):
        raise VestigeError(
            f"{type(model).__name__} makes its logits in a way that is not supported."
        )
    kinds = set(getattr(network.config, "layer_types", None) or [])
    if model.is_backend_compatible() and kinds <= {"full_attention", "sliding_attention"}:
        model.set_attn_implementation(IMPLEMENTATION)
        network.packs = True
        with suppress(Unpackable):
            other = PrefixTree.of([[9, 5, 6], rows[1]], network.device)
            first, second = (network.run(Packed(f))[f.paths[1]] for f in (tree, other))
            if _close(first, second) and _close(first, states, 0.1):
                return
        network.unpack()


@torch.no_grad()
def _own_cache_is_exact(network: Network) -> bool:
    """Some models keep their state elsewhere, or let padding into it."""
    tree = PrefixTree.of([[9, 10, 11]], network.device)
    expected = network.run(Packed(tree))
    try:
        cache = OwnCache(network)
        first = cache.begin([list(range(3, 11)), [9]])[1:]
        found = torch.cat([first, cache.advance([1], [10]), cache.advance([0], [11])])
    except AttributeError, LookupError, RuntimeError, TypeError, ValueError:
        return False
    return _close(found, expected, 1e-3 if found.dtype == torch.float32 else 0.1)


def _close(a: torch.Tensor, b: torch.Tensor, share: float = 0.02) -> bool:
    return bool((a - b).norm() <= share * b.norm())
