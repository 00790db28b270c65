"""`sweep`: an experiment for each combination of the listed values."""

import hashlib
import math
from itertools import product
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from vestige.settings.base import as_label

MAX_VARIANTS = 100
FIXED = "name", "sweep", "cluster", "elk"


def _is_sound(sweep: dict[str, list[Any]]) -> dict[str, list[Any]]:
    if math.prod(map(len, sweep.values())) > MAX_VARIANTS:
        raise ValueError(f"its lists of values must give at most {MAX_VARIANTS} experiments")
    for setting, values in sweep.items():
        if setting.partition(".")[0] in FIXED:
            raise ValueError(f"{setting} cannot be swept")
        if len(set(map(repr, values))) < len(values):
            raise ValueError(f"{setting} lists a value twice")
    return sweep


Sweep = Annotated[dict[str, Annotated[list[Any], Field(min_length=1)]], AfterValidator(_is_sound)]


def variants(name: str, sweep: dict[str, list[Any]]) -> dict[str, dict[str, Any]]:
    """Each one's settings, under a name such as study-pythia-14m-rank4."""
    named = [_named(setting, sweep[setting]).items() for setting in sorted(sweep)]
    return {
        "-".join([name, *(words for words, _ in chosen)]): {
            setting: value for setting, (_, value) in zip(sorted(sweep), chosen, strict=True)
        }
        for chosen in (product(*named) if sweep else ())
    }


def _named(setting: str, values: list[Any]) -> dict[str, Any]:
    """A value goes by a checksum where it has parts, or where its words are another's too."""
    last = setting.rpartition(".")[2]

    def words(value: Any) -> str:
        if isinstance(value, str):
            return as_label(value.rstrip("/").rpartition("/")[2].removesuffix(".yaml"))
        return last if isinstance(value, list | dict) else as_label(f"{last}{value}".lower())

    def checksum(value: Any) -> str:
        shared = sum(words(other).lower() == words(value).lower() for other in values) > 1
        needed = shared or isinstance(value, list | dict)
        return f"_{hashlib.sha256(repr(value).encode()).hexdigest()[:6]}" * needed

    return {words(value) + checksum(value): value for value in values}
