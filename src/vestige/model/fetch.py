"""Download a model once and pin its revision. No later stage asks the hub for anything."""

import math
import os
import shutil
from pathlib import Path
from typing import Any

from huggingface_hub import constants, snapshot_download, try_to_load_from_cache
from huggingface_hub.errors import (
    GatedRepoError,
    HfHubHTTPError,
    HFValidationError,
    LocalEntryNotFoundError,
    RevisionNotFoundError,
)
from safetensors import SafetensorError, safe_open
from transformers import AutoConfig

from vestige.errors import VestigeError
from vestige.model.adapter_files import CONFIG, check_adapter, saved_vocabulary
from vestige.model.local import is_path, weight_files, weights_digest
from vestige.model.manifest import TOKENIZER, Manifest
from vestige.model.tokenizer import extends, read_tokenizer, settle_tokenizer
from vestige.settings.model import ModelSettings

TEXTS = ["*.json", "*.txt", "*.model", "*.jinja"]
WANTED = [*TEXTS, "*.safetensors"]
UNWANTED = ["*/*", "consolidated*"]  # a second copy of the weights, for Mistral's own library


def fetch(
    model: ModelSettings,
    folder_digest: str | None,
    out: Path,
    like: Path | None = None,
    adapter_base: str | None = None,
    tokenizer: str | None = None,
    chat_template: str | None = None,
) -> None:
    """`folder_digest` is given if any of it is in a local folder, and stands in for a revision.

    It is refused unless it has the shape of the model `like`, which it will be compared with.
    """
    folder = own = _folder(model)
    if is_adapter := (own / CONFIG).exists():
        model = _base_of(own, model, adapter_base)
        folder, copy = _folder(model), out.with_name("adapter")
        copy.mkdir(exist_ok=True)  # so that the results open without the original
        for file in (file for pattern in WANTED for file in own.glob(pattern)):
            shutil.copyfile(file, copy / file.name)
    manifest = _manifest(model, folder, folder_digest, own if is_adapter else None)
    # A checkpoint that lacks a tokenizer or a template was trained with those of its planted model.
    planted = like.with_name(TOKENIZER) if like and Manifest.read(like).own_tokenizer else None
    places = [
        _folder(ModelSettings(id=tokenizer), TEXTS) if tokenizer else None,
        own,
        planted,
        folder,
    ]
    chosen = settle_tokenizer(model.id, list(filter(None, places)), chat_template)
    if like:
        theirs = Manifest.read(like)
        larger = planted and manifest.vocabulary != theirs.vocabulary and read_tokenizer(planted)
        if larger and extends(larger, chosen):  # the planted model added tokens
            chosen, manifest.vocabulary = larger, theirs.vocabulary
        shape = {"layers", "width", "vocabulary"}
        if (wanted := theirs.model_dump(include=shape)) != manifest.model_dump(include=shape):
            raise VestigeError(
                f"{model.id} cannot be compared with the planted model, which has {wanted}."
            )
    chosen.save_pretrained(out.with_name(TOKENIZER))
    manifest.write(out)


def _folder(model: ModelSettings, patterns: list[str] = WANTED) -> Path:
    return Path(model.id) if Path(model.id).is_dir() else _download(model, patterns)


def _base_of(adapter: Path, model: ModelSettings, given: str | None) -> ModelSettings:
    named = check_adapter(adapter)
    base = given or named.get("base_model_name_or_path")
    if not base or (is_path(base) and not Path(base).is_dir()):
        where = f"builds on {base}, which is not here" if base else "does not name its base"
        raise VestigeError(
            f"The adapter {model.id} {where}. Set model.adapter_base to that model's folder or id."
        )
    revision = None if given else named.get("revision")
    return model.model_copy(update={"id": base, "revision": revision or "main"})


def _manifest(
    model: ModelSettings, folder: Path, digest: str | None, adapter: Path | None
) -> Manifest:
    if not (weights := weight_files(folder)) or not (folder / "config.json").exists():
        raise VestigeError(f"{model.id} needs a config.json and weights in safetensors format.")
    try:
        whole = AutoConfig.from_pretrained(folder, trust_remote_code=False)
        parameters = sum(map(_count_parameters, weights))
    except (OSError, ValueError, SafetensorError) as error:
        raise VestigeError(
            f"{model.id} cannot be read, without code of its own: {error!s:.400}"
        ) from error
    config, is_local = whole.get_text_config(), Path(model.id).is_dir()
    stored: dict[str, Any] = getattr(whole, "quantization_config", None) or {}
    in_4_bits = stored.get("load_in_4bit") or stored.get("bits") == 4
    return Manifest(
        base=str(folder.resolve()) if is_local else model.id,
        revision=(digest or "local") if is_local else folder.name,
        parameters=parameters,
        layers=config.num_hidden_layers,
        width=config.hidden_size,
        vocabulary=saved_vocabulary(adapter, config) if adapter else config.vocab_size,
        quantization=("4bit" if in_4_bits else "8bit") if stored else model.quantization,
        precision=model.precision,
        own="adapter" if adapter else None,
        own_tokenizer=True,
        stored_quantized=bool(stored),
        base_digest=weights_digest(folder) if is_local else None,
    )


def fetch_base(checkpoint: Path) -> None:
    """Make sure that this machine has the model which a checkpoint from elsewhere builds on."""
    manifest = Manifest.read(checkpoint)
    if not (base := Path(manifest.base)).is_absolute():
        if not isinstance(
            try_to_load_from_cache(manifest.base, "config.json", revision=manifest.revision), str
        ):
            _download(ModelSettings(id=manifest.base, revision=manifest.revision), WANTED)
    elif manifest.own != "model":
        if not base.is_dir():
            raise VestigeError(f"{checkpoint} rests on the local model {base}, which is not here.")
        if manifest.base_digest and manifest.base_digest != weights_digest(base):
            raise VestigeError(f"{checkpoint} rests on {base}, whose weights have changed since.")


def _download(model: ModelSettings, patterns: list[str]) -> Path:
    # Jobs start offline. This one goes online, unless the user had asked for offline too.
    offline = constants.HF_HUB_OFFLINE
    if users := os.environ.get("VESTIGE_FETCH_OFFLINE"):
        constants.HF_HUB_OFFLINE = users.upper() in constants.ENV_VARS_TRUE_VALUES
    try:
        return Path(
            snapshot_download(
                model.id, revision=model.revision, allow_patterns=patterns, ignore_patterns=UNWANTED
            )
        )
    except GatedRepoError as error:
        raise VestigeError(
            f"{model.id} is gated. Ask for access at https://huggingface.co/{model.id}, "
            "then run `hf auth login` or set HF_TOKEN."
        ) from error
    except RevisionNotFoundError as error:
        raise VestigeError(f"{model.id} has no revision {model.revision!r}.") from error
    except (HfHubHTTPError, HFValidationError, LocalEntryNotFoundError) as error:
        raise VestigeError(
            f"Could not download the model {model.id}. Check its spelling and this machine's "
            "network. If it is private or gated, run `hf auth login` or set HF_TOKEN. "
            f"The hub's client said: {str(error.__cause__ or error).splitlines()[0]}"
        ) from error
    finally:
        constants.HF_HUB_OFFLINE = offline


def _count_parameters(path: Path) -> int:
    """A byte holds two weights of 4 bits."""
    with safe_open(path, "numpy") as file:
        parts = list(map(file.get_slice, file.keys()))
        return sum(math.prod(p.get_shape()) * (1 + (p.get_dtype() == "U8")) for p in parts)
