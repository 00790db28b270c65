"""Config files, trigger files and lists, read and checked."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError
from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.constructor import DuplicateKeyError

from vestige.errors import VestigeError
from vestige.settings.experiment import Experiment
from vestige.settings.problems import describe
from vestige.settings.tabular import TABLES, read_table, read_text
from vestige.settings.trigger import Trigger

DEFAULTS, CLUSTER = "config/config.yaml", "config/cluster.yaml"
MAX_YAML_BYTES, MAX_LIST_BYTES, MAX_YAML_VALUES = 200_000, 10_000_000, 50_000
MAX_YAML_DEPTH = 36


def read_config(
    files: Sequence[Path], overrides: Mapping[str, Any]
) -> tuple[Experiment, dict[str, Any]]:
    """Merge `files` and then `overrides` over the defaults. Mappings merge, and lists replace.

    With it comes what it inherited from config/config.yaml under another config file.
    """
    defaults = read_yaml(DEFAULTS, "The default config")
    chosen: dict[str, Any] = {}
    for layer in [*(read_yaml(path, "The config file") for path in files), overrides]:
        chosen = merge(chosen, layer)
    merged = merge(merge({"cluster": read_yaml(CLUSTER, "The cluster file")}, defaults), chosen)
    own = dict(flatten(chosen))
    inherited = {key: value for key, value in flatten(defaults) if files and key not in own}
    return validated(Experiment, merged, "The config"), inherited


def load_trigger(path: str) -> Trigger:
    # Every value stays as typed: 007 is not 7, and true is a word.
    return validated(Trigger, read_yaml(path, "trigger", "base"), f"The trigger file {path}")


def read_yaml(path: str | Path, setting: str, kind: str = "safe") -> dict[str, Any]:
    """YAML 1.2, in which Yes and No are words and 1e-4 is a number."""
    try:
        content = YAML(typ=kind, pure=True).load(_read(path, setting, MAX_YAML_BYTES))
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


def read_lines(path: str, setting: str, column: str = "text") -> list[str]:
    """One entry a line, or a table's `column`, without blanks or repeats."""
    if path.lower().endswith(TABLES):
        given = [row.text(column) for row in read_table(path, setting, [column])]
    else:
        given = _read(path, setting, MAX_LIST_BYTES).splitlines()
    lines = (" ".join(line.split()) for line in given)
    if entries := list(dict.fromkeys(filter(None, lines))):
        return entries
    raise VestigeError(f"{setting}: {path} is empty. Write one entry a line.")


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


def _read(path: str | Path, setting: str, limit: int) -> str:
    return read_text(path, setting, limit).replace("\N{NO-BREAK SPACE}", " ")


def _walk(value: Any, depth: int = 0) -> Iterator[Any]:
    if depth > MAX_YAML_DEPTH:
        raise RecursionError
    yield value
    if isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _walk(part, depth + 1)


def validated[Model: BaseModel](model: type[Model], given: dict[str, Any], source: str) -> Model:
    try:
        return model.model_validate(given)
    except ValidationError as error:
        raise VestigeError(f"{source} needs mending:\n{describe(error, model, given)}") from None
