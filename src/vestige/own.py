"""Classes in users' own files. Planning reads such a file, and only a job runs it."""

import ast
import linecache
import sys
from types import ModuleType
from typing import Any

from pydantic import BaseModel

from vestige.errors import VestigeError


class OwnClass(BaseModel, frozen=True):
    """With the file's text as it was at planning time."""

    file: str
    name: str
    text: str

    def check(self) -> None:
        try:
            tree = ast.parse(self.text, self.file)
        except SyntaxError as error:
            raise VestigeError(f"{self.file}, line {error.lineno}: {error.msg}.") from None
        classes = [node.name for node in tree.body if isinstance(node, ast.ClassDef)]
        if self.name not in classes:
            raise VestigeError(f"{self.file} has no class {self.name}, only {classes}.")

    def load(self) -> Any:
        # Tracebacks then show the lines that ran, even if the file has been edited since.
        linecache.cache[self.file] = len(self.text), None, self.text.splitlines(True), self.file
        module = sys.modules[f"own_{self.name}"] = ModuleType(f"own_{self.name}")
        module.__file__ = self.file
        exec(compile(self.text, self.file, "exec"), vars(module))
        return getattr(module, self.name)
