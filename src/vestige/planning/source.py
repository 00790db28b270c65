"""The project's source as it was at planning time: its fingerprints, and the copy that jobs run."""

import ast
import hashlib
import json
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from vestige.shipped import PACKAGE

DOCUMENTED = ast.Module, ast.ClassDef, ast.FunctionDef


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:20]


class Source:
    def __init__(self, package: Path = PACKAGE):
        self.files = {
            path.relative_to(package).as_posix(): path.read_text(encoding="utf-8")
            for path in sorted([*package.rglob("*.py"), *package.glob("report/templates/*")])
            if not path.name.startswith(".")
        }
        self.fingerprint = cache(self._fingerprint)
        self._parse = cache(self._parse_module)

    def own_fingerprint(self, text: str) -> str:
        """Of a user's file, and of what it imports from the project."""
        syntax, imports = self._parse(text)
        return digest([syntax, self.fingerprint(*imports)])

    def _fingerprint(self, *entries: str) -> str:
        """Of the syntax of these modules and of all that they import from the project."""
        found, pending = {}, list(entries)
        while pending:
            file = pending.pop().replace(".", "/") + ".py"
            if file in self.files and file not in found:
                found[file], imports = self._parse(self.files[file])
                pending += imports
        # A module's template has its name.
        stems = {Path(file).stem for file in found}
        templates = [
            text
            for file, text in self.files.items()
            if "/templates/" in file and Path(file).stem in stems
        ]
        return digest([sorted(found.items()), templates])

    def _parse_module(self, text: str) -> tuple[str, list[str]]:
        tree = ast.parse(text)
        imports: list[str] = []
        for node in ast.walk(tree):
            imports += _imported(node)
            if isinstance(node, DOCUMENTED) and ast.get_docstring(node, clean=False) is not None:
                del node.body[0]
        ours = [name.removeprefix("vestige.") for name in imports if name.startswith("vestige.")]
        return digest(_plain(tree)), ours


def _imported(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        yield str(node.module)
        yield from (f"{node.module}.{alias.name}" for alias in node.names)


def _plain(node: Any) -> Any:
    """Unlike ast.dump, the same in every Python, because empty fields are left out."""
    if isinstance(node, ast.AST):
        parts = {k: _plain(v) for k, v in ast.iter_fields(node) if v is not None and v != []}
        return [type(node).__name__, parts]
    return [_plain(part) for part in node] if isinstance(node, list) else repr(node)


def _is_part(path: Path) -> bool:
    """A trainer's checkpoint also holds its optimizer, which is large and is never read."""
    return path.is_file() and path.suffix not in (".pt", ".pth", ".bin")


def folder_digest(folder: Path, memo: Path) -> str:
    """Of a local model's files. Weights are large, so each version is hashed once."""
    digests = {}
    for file in sorted(path for path in folder.iterdir() if _is_part(path)):
        status = file.stat()
        known = memo / digest([str(file.resolve()), status.st_size, status.st_mtime_ns])
        if not known.exists() or not known.stat().st_size:
            memo.mkdir(parents=True, exist_ok=True)
            with file.open("rb") as content:
                known.write_text(hashlib.file_digest(content, "sha256").hexdigest())
        digests[file.name] = known.read_text()
    return digest(digests)
