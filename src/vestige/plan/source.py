"""The project's source as it was at planning time, and the part of it that each stage reaches."""

import ast
import hashlib
import json
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from importlib.util import resolve_name
from pathlib import Path
from typing import Any

from vestige.files import replacing
from vestige.own import OwnClass
from vestige.shipped import PACKAGE

# An audit's methods serve different stages, so that redrawing its figure measures nothing again.
HOOKS = {"needs", "work", "measure", "rows", "table", "gap", "figure"}
CALLED = {"tables": {"rows", "table", "gap"}, "figures": {"figure"}, "report": set()}
CALLED["tuning"] = CALLED["tables"]
ALWAYS, EVERYTHING = "", "*"
FOLLOWED = Path(".snakemake/vestige-code")
Names = tuple[str, ...]


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]


class Source:
    def __init__(self, package: Path = PACKAGE):
        self.files = {
            path.relative_to(package).as_posix(): path.read_text(encoding="utf-8")
            for path in sorted([*package.rglob("*.py"), *package.glob("report/templates/*")])
            if not path.name.startswith(".")
        }
        self._reach, self._parse = cache(self._remembered), cache(_statements)
        self._kept = FOLLOWED / digest([self.files, sys.version])

    def reached(
        self, stage: str, entries: Sequence[str], own: Sequence[OwnClass] = ()
    ) -> tuple[dict[str, str], str]:
        """From entries such as model.fetch:fetch: a digest for each module, and one of them all."""
        texts = tuple((path, text) for each in own for path, text in each.texts.items())
        unused = tuple(sorted(HOOKS - CALLED.get(stage, {"measure"})))
        return self._reach(tuple(entries), texts, unused)

    def _remembered(self, *question: Any) -> tuple[dict[str, str], str]:
        """Parsing the source is most of what a plan costs."""
        file = self._kept / digest(question)
        with suppress(OSError, ValueError):
            return (modules := json.loads(file.read_bytes())), digest(modules)
        modules = self._follow(*question)
        with suppress(OSError), replacing(file) as draft:  # planning needs no leave to write
            draft.write_text(json.dumps(modules))
        return modules, digest(modules)

    def _follow(self, entries: Names, own: Sequence[Names], unused: Names) -> dict[str, str]:
        found: dict[str, set[str]] = defaultdict(set)
        split = (entry.removeprefix("vestige.").partition(":") for entry in entries)
        queue = [(f"vestige.{module}", name or EVERYTHING) for module, _, name in split]
        for path, text in own:
            for syntax, uses in self._parse("own.file", text, unused)[EVERYTHING]:
                found[path].add(syntax)
                queue += uses
        seen = set()
        for module, name in queue:
            file = module.removeprefix("vestige.").replace(".", "/")
            if (module, name) in seen or not module.startswith("vestige"):
                continue
            seen.add((module, name))
            if text := self.files.get(f"{file}.py", ""):
                named = self._parse(module, text, unused if "audits/" in file else ())
                for syntax, uses in named[name] + named[ALWAYS]:
                    found[f"{file}.py"].add(syntax)
                    queue += uses
                # A module's template has its name.
                if template := self.files.get(f"{file.replace('/', '/templates/')}.html"):
                    found[f"{file}.py"].add(template)
            elif name != EVERYTHING:  # a module, imported from its package
                queue.append((f"{module}.{name}", EVERYTHING))
        return {file: digest(sorted(found[file])) for file in sorted(found)}


def _statements(module: str, text: str, unused: Names) -> dict[str, list[Any]]:
    """By each name that they define: top-level statements' syntax, and the names that they use."""
    named, tree = defaultdict(list), ast.parse(text)
    for node in _without_docstring(tree):
        if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
            continue
        if isinstance(node, ast.ClassDef) and node.bases:
            node.body = [part for part in node.body if getattr(part, "name", None) not in unused]
        if isinstance(node, ast.Import | ast.ImportFrom):
            entries = [([name], (str(used), [used])) for name, used in _imports(module, node)]
        else:
            uses = set()
            for part in ast.walk(node):
                if isinstance(part, ast.ClassDef | ast.FunctionDef):
                    part.body = _without_docstring(part)
                elif isinstance(part, ast.Import | ast.ImportFrom):
                    uses |= {used for _, used in _imports(module, part)}
                elif isinstance(part, ast.Name):
                    uses.add((module, part.id))
            entries = [(_defined(node), (digest(ast.dump(node)), list(uses)))]
        for names, entry in entries:
            for name in *names, EVERYTHING:
                named[name].append(entry)
    return named


def _without_docstring(node: Any) -> list[ast.stmt]:
    return list(node.body[ast.get_docstring(node, clean=False) is not None :])


def _imports(module: str, node: ast.Import | ast.ImportFrom) -> Iterator[tuple[str, Any]]:
    for alias in node.names:
        if isinstance(node, ast.Import):
            yield alias.asname or alias.name.partition(".")[0], (alias.name, EVERYTHING)
        else:
            start = "." * min(node.level, module.count(".")) + (node.module or "")
            origin = resolve_name(start, module.rpartition(".")[0])
            yield (alias.asname or alias.name).strip("*"), (origin, alias.name)


def _defined(node: ast.stmt) -> list[str]:
    """A statement that defines nothing is there for its effect, so it always counts."""
    if isinstance(node, ast.ClassDef | ast.FunctionDef):
        return [node.name]
    parts = ast.walk(node) if isinstance(node, ast.Assign | ast.AnnAssign) else ()
    stored = [part for part in parts if isinstance(getattr(part, "ctx", None), ast.Store)]
    return [getattr(part, "id", ALWAYS) for part in stored] or [ALWAYS]
