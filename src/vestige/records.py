"""The record of how a result was made."""

import json
from pathlib import Path
from typing import Any

from vestige.errors import VestigeError

FORMAT, RECORD = 2, "record.json"
Record = dict[str, Any]


def read_record(path: Path) -> Record:
    """Empty if there is none, or only part of one."""
    try:
        record: Record = json.loads(path.read_bytes())
    except FileNotFoundError, ValueError:
        return {}
    if record["format"] > FORMAT:
        raise VestigeError(f"{path} was written by a newer Vestige. Upgrade to use it.")
    return record
