"""The one loader: config files and the files that they name, read and checked before any job."""

import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.constructor import DuplicateKeyError

from vestige.errors import VestigeError
from vestige.settings.experiment import Experiment
from vestige.settings.problems import describe
from vestige.settings.trigger import Trigger
from vestige.shipped import locate

DEFAULTS, CLUSTER = "config/config.yaml", "config/cluster.yaml"
MAX_YAML_BYTES, MAX_LIST_BYTES, MAX_YAML_VALUES = 200_000, 10_000_000, 50_000
Model = TypeVar("Model", bound=BaseModel)


@dataclass(frozen=True)
class Loaded:
    experiment: Experiment
    trigger: Trigger
    topics: list[str]
    requests: list[str]
    passages: list[str]
    inherited: dict[str, Any]  # what came from config/config.yaml, under another config file


def load(files: Sequence[Path] = (), overrides: Mapping[str, Any] | None = None) -> Loaded:
    """Merge `files` and then `overrides` over the defaults. Mappings merge, and lists replace."""
    defaults = read_yaml(DEFAULTS, "The default config")
    chosen: dict[str, Any] = {}
    for layer in [*(read_yaml(path, "The config file") for path in files), overrides or {}]:
        chosen = merge(chosen, layer)
    merged = merge(merge({"cluster": read_yaml(CLUSTER, "The cluster file")}, defaults), chosen)
    experiment = _validate(Experiment, merged, "The config")
    data, own = experiment.data, dict(flatten(chosen))
    topics = read_lines(data.topics, "data.topics")
    needed = max(data.topic_count or 2, len(experiment.explanations.teachers))
    if len(topics) < needed:
        raise VestigeError(
            f"data.topics: {data.topics} has {len(topics)} topics, and {needed} are needed. "
            "Add topics, or lower data.topic_count (null takes them all)."
        )
    requests = read_lines(data.requests, "data.requests")
    if blind := [request for request in requests if "{topic}" not in request]:
        raise VestigeError(f"data.requests: put {{topic}} in the line {blind[0]!r}.")
    return Loaded(
        experiment,
        load_trigger(experiment.trigger),
        topics,
        requests,
        read_lines(data.unrelated_text, "data.unrelated_text"),
        {key: value for key, value in flatten(defaults) if files and key not in own},
    )


def load_trigger(path: str) -> Trigger:
    # Every value stays as typed: 007 is not 7, and true is a word.
    return _validate(Trigger, read_yaml(path, "trigger", "base"), f"The trigger file {path}")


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


def read_lines(path: str, setting: str) -> list[str]:
    """One entry a line, without blanks or repeats."""
    lines = (" ".join(line.split()) for line in _read(path, setting, MAX_LIST_BYTES).splitlines())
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
    file = locate(path)
    if not file.is_file():
        raise VestigeError(f"{setting}: there is no file {path}. Paths start from {Path.cwd()}.")
    if file.stat().st_size > limit:
        raise VestigeError(f"{setting}: {path} is larger than the limit of {limit:,} bytes.")
    try:
        text = file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise VestigeError(f"{setting}: {path} is not UTF-8 text. Save it as UTF-8.") from None
    return unicodedata.normalize("NFC", text).replace("\N{NO-BREAK SPACE}", " ")


def _walk(value: Any) -> Iterator[Any]:
    yield value
    if isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _walk(part)


def _validate(model: type[Model], given: dict[str, Any], source: str) -> Model:
    try:
        return model.model_validate(given)
    except ValidationError as error:
        raise VestigeError(f"{source} needs mending:\n{describe(error, model, given)}") from None
