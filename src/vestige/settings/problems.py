"""Turning a failed validation into one message that names each setting and its fix."""

from collections.abc import Iterator
from difflib import get_close_matches
from typing import Any, cast, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from vestige.errors import VestigeError
from vestige.settings.methods import OPTIONS
from vestige.settings.unlearn import MethodSettings

MAX_LISTED = 8


def validated[Model: BaseModel](model: type[Model], given: dict[str, Any], source: str) -> Model:
    try:
        return model.model_validate(given)
    except ValidationError as error:
        raise VestigeError(f"{source} needs mending:\n{describe(error, model, given)}") from None


def describe(error: ValidationError, model: type[BaseModel], given: Any) -> str:
    fixes: dict[str, list[str]] = {}
    for problem in error.errors():
        place = _place(problem, given)
        shown = "".join(f"[{p}]" if isinstance(p, int) else f".{p}" for p in place).lstrip(".")
        fixes.setdefault(shown, []).append(_fix(problem, model, place))
    lines = [
        f"  {place}{': ' if place else ''}{'; or '.join(dict.fromkeys(texts))}"
        for place, texts in fixes.items()
    ]
    return "\n".join(lines[:MAX_LISTED])


def _place(problem: ErrorDetails, given: Any) -> list[str | int]:
    """The problem's path, less the names that pydantic gives to the members of a union."""
    place: list[str | int] = []
    for part in problem["loc"]:
        if (isinstance(given, dict) and part in given) or (
            isinstance(given, list) and isinstance(part, int) and part < len(given)
        ):
            place.append(part)
            given = cast(Any, given)[part]
    return [*place, problem["loc"][-1]] if problem["type"] == "missing" else place


def _fix(problem: ErrorDetails, model: type[BaseModel], place: list[str | int]) -> str:
    if problem["type"] == "extra_forbidden":
        known = _names_at(model, place[:-1])
        close = get_close_matches(str(place[-1]), known, n=1)
        return "unknown setting; " + (
            f"did you mean {close[0]}?" if close else f"use one of {known}"
        )
    if problem["type"] == "missing":
        return "missing; add it"
    if problem["type"] == "model_type":
        return "give its settings as `name: value` lines"
    if problem["type"] == "value_error":
        return str(problem["ctx"]["error"])
    if place[-1:] == ["key_env"]:
        return "give the name of an environment variable, not the key itself"
    if problem["type"] == "string_pattern_mismatch":
        return "use letters, digits, dots, dashes and underscores, and start with a letter or digit"
    return f"{problem['msg'].replace('Input should', 'should')}, not {problem['input']!r:.60}"


def _names_at(model: type[BaseModel], place: list[str | int]) -> list[str]:
    for part in place:
        fields = {field.alias or name: field for name, field in model.model_fields.items()}
        if part in fields:
            model = next(_models(fields[str(part)].annotation), model)
    models: list[type[BaseModel]] = [model]
    if model is MethodSettings:
        models += OPTIONS.values()
    return sorted({f.alias or name for each in models for name, f in each.model_fields.items()})


def _models(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _models(argument)
