"""An audit's result on disk: versioned JSON, with a list per measure and an entry per prompt."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from vestige.errors import VestigeError, check_format

FORMAT = 1
Result = dict[str, Any]
Results = Mapping[str, Result]  # one checkpoint's, by audit


def write_result(path: Path, **result: Any) -> None:
    try:
        text = json.dumps({"format": FORMAT, **result}, allow_nan=False)
    except ValueError as error:
        raise VestigeError(
            f"The model gave numbers that are not finite for {path.name}. "
            "Lower the learning rate, or set model.precision to float32."
        ) from error
    path.write_text(text, encoding="utf-8")


def read_result(path: Path) -> Result:
    result: Result = json.loads(path.read_bytes())
    check_format(path, result.pop("format"), FORMAT)
    return result
