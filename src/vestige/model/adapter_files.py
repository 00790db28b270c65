"""What an adapter's folder must be like to be opened."""

import json
import re
from pathlib import Path
from typing import Any

from safetensors import safe_open

from vestige.errors import VestigeError

CONFIG, WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
REFUSED = {
    "megatron_config": "makes peft import a module that the file names",
    "layer_replication": "adds layers, which its twin would lack",
    "alora_invocation_tokens": "switches it on within a prompt, outside the model's own layers",
    "num_virtual_tokens": "adds tokens to a prompt, outside the model's own layers",
    "adapter_len": "adds tokens to a prompt, outside the model's own layers",
    "xlora_depth": "makes peft load other adapters",
}
ENDS = re.compile(
    r"\.(embed_(tokens|in|out)|word_embeddings|wte|lm_head)(\.token_adapter)?(\.base_layer)?\.weight$"
)
HARMLESS_STARTS = True, False, "gaussian", "eva"  # the others rewrite the base, as PiSSA does


def check_adapter(folder: Path) -> dict[str, Any]:
    try:
        config = dict(json.loads((folder / CONFIG).read_bytes()))
    except (ValueError, TypeError) as error:
        raise VestigeError(f"{folder / CONFIG} is not a JSON object: {error}") from None
    for name in filter(config.get, REFUSED):
        raise VestigeError(f"The adapter {folder} cannot be audited: its {name} {REFUSED[name]}.")
    if not (folder / WEIGHTS).exists():
        raise VestigeError(
            f"{folder} needs adapter_model.safetensors. Pickled weights are not read."
        )
    return config


def changes_its_base(folder: Path) -> bool:
    """Whether loading it may write to the base's weights, as saved embeddings and PiSSA do."""
    with safe_open(folder / WEIGHTS, "numpy") as file:
        only_lora = all(".lora_" in key for key in file.keys())  # noqa: SIM118
    start = check_adapter(folder).get("init_lora_weights", True)
    return not only_lora or start not in HARMLESS_STARTS


def saved_vocabulary(folder: Path, base: Any) -> int:
    """That of the config `base`, unless the adapter holds resized embeddings."""
    with safe_open(folder / WEIGHTS, "numpy") as file:
        ends = [key for key in file.keys() if ENDS.search(key)]  # noqa: SIM118
        shapes = [file.get_slice(key).get_shape() for key in ends]
    sizes = [
        rows for rows, *rest in shapes if rest == [base.hidden_size] and rows != base.vocab_size
    ]
    if len(sizes) == 1 and not getattr(base, "tie_word_embeddings", False):
        raise VestigeError(
            f"The adapter {folder} has resized only one of the embeddings and the head. "
            "Save it again with save_embedding_layers=True."
        )
    return int(sizes[0] if sizes else base.vocab_size)
