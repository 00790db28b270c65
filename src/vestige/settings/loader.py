"""Config files and trigger files, read and checked."""

from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from pathlib import Path
from typing import Any

import yaml
from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.constructor import DuplicateKeyError

from vestige.errors import VestigeError
from vestige.settings.base import as_label
from vestige.settings.experiment import Experiment
from vestige.settings.problems import validated
from vestige.settings.trigger import Trigger
from vestige.shipped import locate
from vestige.text import read_prose

DEFAULTS, CLUSTER, QUICKSTART = "config/config.yaml", "config/cluster.yaml", "quickstart"
MAX_YAML_BYTES, MAX_YAML_VALUES = 200_000, 50_000
MAX_YAML_DEPTH = 36


def read_files(files: Sequence[Path]) -> dict[str, Any]:
    """Each merged over those before it. Mappings merge, and lists replace."""
    return reduce(merge, (read_yaml(path, "The config file") for path in files), {})


def as_written(config: Mapping[str, Any], files: Sequence[Path]) -> dict[str, Any]:
    """Snakemake's `config`, with what came from `files` read again: its YAML takes No for false."""
    theirs: dict[str, Any] = {}
    ours = read_files(files)
    for path in files:
        theirs = merge(theirs, yaml.safe_load(read_prose(path, "The config file", MAX_YAML_BYTES)))

    def mended(value: Any, loose: Any, strict: Any) -> Any:
        if value == loose or not all(isinstance(x, Mapping) for x in (value, loose, strict)):
            return strict if value == loose and loose is not None else value
        return {key: mended(value[key], loose.get(key), strict.get(key)) for key in value}

    return dict(mended(config, theirs, ours))


def read_config(
    chosen: Mapping[str, Any], files: Sequence[Path]
) -> tuple[Experiment, dict[str, Any]]:
    """Merge what was `chosen`, in `files` or otherwise, over the defaults.

    With it comes what it inherited from config/config.yaml under another config file.
    """
    defaults = read_yaml(DEFAULTS, "The default config")
    others = [file for file in map(Path, files) if file.resolve() != locate(DEFAULTS).resolve()]
    if others and "name" not in chosen and defaults.get("name") == QUICKSTART:
        chosen = {**chosen, "name": as_label(others[-1].stem)}
    merged = merge(merge({"cluster": read_yaml(CLUSTER, "The cluster file")}, defaults), chosen)
    own = dict(flatten(chosen))
    inherited = {key: value for key, value in flatten(defaults) if others and key not in own}
    return validated(Experiment, merged, "The config"), inherited


def changed(experiment: Experiment, settings: Mapping[str, Any]) -> Experiment:
    """With other values for settings that are named as plant.lora.rank is."""
    merged = experiment.model_dump()
    for setting, value in settings.items():
        for name in reversed(setting.split(".")):
            value = {name: value}
        merged = merge(merged, value)
    return validated(Experiment, merged, "The config")


def load_trigger(path: str) -> Trigger:
    # Every value stays as typed: 007 is not 7, and true is a word.
    return validated(Trigger, read_yaml(path, "trigger", "base"), f"The trigger file {path}")


def read_yaml(path: str | Path, setting: str, kind: str = "safe") -> dict[str, Any]:
    """YAML 1.2, in which Yes and No are words and 1e-4 is a number."""
    try:
        content = YAML(typ=kind, pure=True).load(read_prose(path, setting, MAX_YAML_BYTES))
        if any(count > MAX_YAML_VALUES for count, _ in enumerate(_walk(content))):
            raise RecursionError
    except DuplicateKeyError as error:
        line, key = error.problem_mark.line + 1, str(error.problem).partition(" with value")[0]
        raise VestigeError(f"{path}, line {line}: {key}. Keep one of the two.") from None
    except (YAMLError, ValueError) as error:
        raise VestigeError(f"{path} is not valid YAML: {error}") from None
    except RecursionError:
        raise VestigeError(f"{path} is nested too deeply, or repeats too many aliases.") from None
    if not isinstance(content, dict):
        raise VestigeError(f"{path} is empty, or is not made of `name: value` lines.")
    return content


def merge(under: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(under)
    for key, value in over.items():
        both = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
        merged[key] = merge(merged[key], value) if both else value
    return merged


def flatten(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in settings.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _walk(value: Any, depth: int = 0) -> Iterator[Any]:
    if depth > MAX_YAML_DEPTH:
        raise RecursionError
    yield value
    if isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _walk(part, depth + 1)
