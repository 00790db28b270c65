"""The project's source as it was at planning time: its fingerprints, and the copy that jobs run."""

import ast
import hashlib
import json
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
        words: list[str] = []
        imports: list[str] = []
        _spell(ast.parse(text), words, imports)
        ours = [name.removeprefix("vestige.") for name in imports if name.startswith("vestige.")]
        return digest(" ".join(words)), ours


def _spell(node: ast.AST, words: list[str], imports: list[str]) -> None:
    """Unlike ast.dump, the same in every Python, because empty fields are left out."""
    if isinstance(node, ast.Import):
        imports += [alias.name for alias in node.names]
    elif isinstance(node, ast.ImportFrom):
        imports += [str(node.module), *(f"{node.module}.{alias.name}" for alias in node.names)]
    elif isinstance(node, DOCUMENTED) and ast.get_docstring(node, clean=False) is not None:
        del node.body[0]
    words.append(type(node).__name__)
    for name in node._fields:
        value = getattr(node, name)
        if value is None or value == [] or name == "ctx":
            continue
        words.append(name)
        for part in value if type(value) is list else (value,):
            if isinstance(part, ast.AST):
                _spell(part, words, imports)
            else:
                words.append(repr(part))
    words.append(")")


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
