"""Generated text, kept by what was asked of whom. It outlives experiments, crashes and code."""

import hashlib
import json
import secrets
from pathlib import Path
from typing import Any


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]


class TextCache:
    """A folder per teacher. Each run appends to a file of its own, so none needs a lock."""

    def __init__(self, root: Path, teacher: dict[str, Any]):
        folder = root / "v1" / _digest(teacher)
        folder.mkdir(parents=True, exist_ok=True)
        self._own = folder / f"{secrets.token_hex(8)}.jsonl"
        self._texts: dict[str, str] = {}
        for path in sorted(folder.glob("*.jsonl"), reverse=True):
            # What follows the last newline is empty, or was cut short by a crash.
            self._texts.update(map(json.loads, path.read_bytes().split(b"\n")[:-1]))

    def get(self, question: dict[str, Any]) -> str | None:
        return self._texts.get(_digest(question))

    def put(self, question: dict[str, Any], text: str) -> None:
        self._texts[_digest(question)] = text
        with self._own.open("a", encoding="utf-8") as file:
            file.write(json.dumps([_digest(question), text]) + "\n")
