"""What an adapter's folder must be like to be opened."""

import json
from pathlib import Path
from typing import Any

from safetensors import safe_open

from vestige.errors import VestigeError

CONFIG, WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
# The first makes peft import a module that the file names. The others change more than LoRA does.
REFUSED = (
    *("megatron_config", "modules_to_save", "trainable_token_indices", "layer_replication"),
    *("alora_invocation_tokens", "target_parameters"),
)
HARMLESS_STARTS = True, False, "gaussian", "eva"  # the others rewrite the base, as PiSSA does


def check_adapter(folder: Path) -> dict[str, Any]:
    try:
        config = dict(json.loads((folder / CONFIG).read_bytes()))
    except (ValueError, TypeError) as error:
        raise VestigeError(f"{folder / CONFIG} is not a JSON object: {error}") from None
    odd = [name for name in REFUSED if config.get(name)]
    odd += ["bias"] * (config.get("bias", "none") != "none")
    if config.get("peft_type") != "LORA" or odd:
        raise VestigeError(
            f"{folder} is not a plain LoRA adapter: see its {[*odd, 'peft_type'][0]}. "
            "Merge it into its model, and give that."
        )
    if not (folder / WEIGHTS).exists():
        raise VestigeError(
            f"{folder} needs adapter_model.safetensors. Pickled weights are not read."
        )
    return config


def changes_its_base(folder: Path) -> bool:
    """Whether loading it writes to the base's weights, as saved embeddings and PiSSA do."""
    with safe_open(folder / WEIGHTS, "numpy") as file:
        only_lora = all(".lora_" in key for key in file.keys())  # noqa: SIM118
    start = check_adapter(folder).get("init_lora_weights", True)
    return not only_lora or start not in HARMLESS_STARTS
