"""Writing files whole or not at all."""

import hashlib
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path to write to. It takes the place of `path` once the block has succeeded."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
    try:
        yield draft
        flush(draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def flush(path: Path) -> None:
    """Wait for the disk. Network file systems may report a full one no earlier than this."""
    for file in path.rglob("*") if path.is_dir() else [path]:
        descriptor = os.open(file, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def files_under(folder: Path) -> dict[str, Path]:
    """By their path from it. A symbolic link counts as a file."""
    paths = (parent / name for parent, _, names in folder.walk() for name in names)
    return {path.relative_to(folder).as_posix(): path for path in sorted(paths)}


def file_digest(path: Path) -> str:
    with path.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


def link(source: Path, target: Path) -> None:
    """A hard link takes no room, and is a whole file to whatever copies it."""
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(source, target, follow_symlinks=False)
    except OSError:  # some clusters' file systems have none
        shutil.copy2(source, target, follow_symlinks=False)
