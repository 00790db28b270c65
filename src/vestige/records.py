"""The record of how a result was made."""

import json
from pathlib import Path
from typing import Any

from vestige.errors import check_format

FORMAT, RECORD = 2, "record.json"
Record = dict[str, Any]


def read_record(path: Path) -> Record:
    """Empty if there is none, or only part of one."""
    try:
        record: Record = json.loads(path.read_bytes())
    except FileNotFoundError, ValueError:
        return {}
    check_format(path, record["format"], FORMAT)
    return record
