"""Classes in users' own files. Planning reads such a file, and only a job runs it."""

import ast
import sys
from collections.abc import Iterator
from importlib import import_module
from importlib.abc import SourceLoader
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_loader
from pathlib import Path, PurePosixPath
from typing import Any, Self

from pydantic import BaseModel

from vestige.errors import VestigeError
from vestige.text import read_text

MAX_BYTES = 200_000
FOLDER = "vestige_own"  # the package that the file's folder poses as, for relative imports


class OwnClass(BaseModel, frozen=True):
    """With the text, at planning time, of its file and of all that it imports from beside it."""

    file: str
    name: str
    texts: dict[str, str]  # by path from the file's folder

    @property
    def reference(self) -> str:
        return f"{self.file}:{self.name}"

    @classmethod
    def read(cls, reference: str) -> Self:
        file, _, name = reference.rpartition(":")
        folder, texts, queue = Path(file).parent, {}, [Path(file).name]
        for path in queue:
            texts[path] = read_text(folder / path, reference, MAX_BYTES)
            try:
                tree = ast.parse(texts[path], path)
            except SyntaxError as error:
                raise VestigeError(f"{folder / path}, line {error.lineno}: {error.msg}.") from None
            classes = [node.name for node in tree.body if isinstance(node, ast.ClassDef)]
            if path == queue[0] and name not in classes:
                raise VestigeError(f"{file} has no class {name}, only {classes}.")
            beside = {each for each in _candidates(tree, path) if (folder / each).is_file()}
            queue += sorted(beside - set(queue))
        return cls(file=file, name=name, texts=texts)

    def load(self) -> Any:
        # Another user's file may have left modules of the same names behind.
        for name, module in list(sys.modules.items()):
            if isinstance(getattr(module, "__dict__", {}).get("__loader__"), _Texts):
                del sys.modules[name]
        sys.meta_path.insert(0, _Texts(Path(self.file), self.texts))
        return getattr(import_module(f"{FOLDER}.__main__"), self.name)


def _candidates(tree: ast.Module, path: str) -> Iterator[str]:
    """The files that its imports would mean, if they are there."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            level, module = getattr(node, "level", 0), getattr(node, "module", None) or ""
            start = PurePosixPath(path).parts[:-level] if level else ()
            for alias in node.names:
                parts = [*start, *filter(None, f"{module}.{alias.name}".split("."))]
                for end in range(1, len(parts) + 1) if parts[0] != "vestige" else ():
                    yield from ("/".join(parts[:end]) + last for last in (".py", "/__init__.py"))


class _Texts(SourceLoader):
    """Imports the texts as they were read, whatever has been edited since."""

    def __init__(self, file: Path, texts: dict[str, str]):
        self.file, self.texts = file, texts

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        return spec_from_loader(name, self) if self._path(name) else None

    def _path(self, name: str) -> str | None:
        stem = "/".join(name.removeprefix(FOLDER).split(".")).lstrip("/")
        if name.startswith(FOLDER) and stem in ("", "__main__"):
            return self.file.name if stem else "__init__.py"
        if any(path.startswith(f"{stem}/") for path in self.texts):
            return f"{stem}/__init__.py"
        return f"{stem}.py" if f"{stem}.py" in self.texts else None

    def get_filename(self, name: str) -> str:
        return str(self.file.parent / str(self._path(name)))

    def get_data(self, path: str) -> bytes:
        return self.texts.get(Path(path).relative_to(self.file.parent).as_posix(), "").encode()
