"""Download a model once and pin its revision. No later stage asks the hub for anything."""

import json
import math
import os
import shutil
from pathlib import Path

from huggingface_hub import constants, snapshot_download, try_to_load_from_cache
from huggingface_hub.errors import (
    GatedRepoError,
    HfHubHTTPError,
    HFValidationError,
    LocalEntryNotFoundError,
    RevisionNotFoundError,
)
from safetensors import safe_open

from vestige.errors import VestigeError
from vestige.model.adapter_files import CONFIG, check_adapter
from vestige.model.manifest import Manifest
from vestige.settings.model import ModelSettings

WANTED = ["*.json", "*.safetensors", "*.txt", "*.model", "*.jinja"]


def fetch(
    model: ModelSettings, folder_digest: str | None, out: Path, like: Path | None = None
) -> None:
    """`folder_digest` is given for a local folder, and stands in for its revision.

    It is refused unless it has the shape of the pin `like`, which it will be compared with.
    """
    folder, adapter = Path(model.id) if folder_digest else _download(model), None
    if (folder / CONFIG).exists():
        named, adapter = check_adapter(folder), out.with_name("adapter")
        adapter.mkdir(exist_ok=True)  # a copy, so that the results open without the original
        for file in (file for pattern in WANTED for file in folder.glob(pattern)):
            shutil.copyfile(file, adapter / file.name)
        base = {
            "id": named.get("base_model_name_or_path"),
            "revision": named.get("revision") or "main",
        }
        if not base["id"]:
            raise VestigeError(f"{folder / CONFIG} does not say which model it builds on.")
        model = model.model_copy(update=base)
        folder_digest = "local" if Path(model.id).is_dir() else None
        folder = Path(model.id) if folder_digest else _download(model)
    weights = sorted(folder.glob("*.safetensors"))
    if not weights or not (folder / "config.json").exists():
        raise VestigeError(f"{model.id} needs a config.json and weights in safetensors format.")
    config = json.loads((folder / "config.json").read_bytes())
    config = config.get("text_config", config)
    pin = Manifest(
        base=str(folder.resolve()) if folder_digest else model.id,
        revision=folder_digest or folder.name,
        parameters=sum(map(_count_parameters, weights)),
        layers=config.get("num_hidden_layers") or config.get("num_layers") or config["n_layer"],
        width=config.get("hidden_size") or config.get("d_model") or config["n_embd"],
        vocabulary=config["vocab_size"],
        quantization=model.quantization,
        precision=model.precision,
        own="adapter" if adapter else None,
    )
    shape = {"layers", "width", "vocabulary"}
    if like and (theirs := Manifest.read(like).model_dump(include=shape)) != pin.model_dump(
        include=shape
    ):
        raise VestigeError(
            f"{model.id} cannot be compared with the planted model, which has {theirs}."
        )
    pin.write(out)


def fetch_base(checkpoint: Path) -> None:
    """Make sure that this machine has the model which a checkpoint from elsewhere builds on."""
    pin = Manifest.read(checkpoint)
    if not Path(pin.base).is_absolute():
        if not isinstance(
            try_to_load_from_cache(pin.base, "config.json", revision=pin.revision), str
        ):
            _download(ModelSettings(id=pin.base, revision=pin.revision))
    elif not Path(pin.base).is_dir() and pin.own != "model":
        raise VestigeError(f"{checkpoint} rests on the local model {pin.base}, which is not here.")


def _download(model: ModelSettings) -> Path:
    # Jobs start offline. This one goes online, unless the user had asked for offline too.
    offline = constants.HF_HUB_OFFLINE
    if users := os.environ.get("VESTIGE_FETCH_OFFLINE"):
        constants.HF_HUB_OFFLINE = users.upper() in constants.ENV_VARS_TRUE_VALUES
    try:
        return Path(
            snapshot_download(
                model.id, revision=model.revision, allow_patterns=WANTED, ignore_patterns="*/*"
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
    with safe_open(path, "numpy") as file:
        return sum(math.prod(file.get_slice(name).get_shape()) for name in file.keys())  # noqa: SIM118
