"""What stands in for the revision of a model in a local folder."""

import hashlib
import json
from pathlib import Path

from vestige.files import file_digest, replacing
from vestige.model.adapter_files import CONFIG, check_adapter

MEMO = Path(".snakemake/vestige/digests")


def folder_digest(folder: Path) -> str | None:
    """Of its files, and for an adapter of its base's too. None if it is no folder."""
    if not folder.is_dir():
        return None
    base = (folder / CONFIG).exists() and check_adapter(folder).get("base_model_name_or_path")
    folders = [folder, Path(base)] if base and Path(base).is_dir() else [folder]
    return "".join(_digest({f.name: _once(f) for f in _parts(each)}) for each in folders)


def _parts(folder: Path) -> list[Path]:
    """A trainer's checkpoint also holds its optimizer, which is large and is never read."""
    files = filter(Path.is_file, sorted(folder.iterdir()))
    return [file for file in files if file.suffix not in (".pt", ".pth", ".bin")]


def _once(file: Path) -> str:
    """Weights are large, so each version is hashed once."""
    status = file.stat()
    known = MEMO / _digest([str(file.resolve()), status.st_size, status.st_mtime_ns])
    if not known.exists():
        with replacing(known) as draft:
            draft.write_text(file_digest(file))
    return known.read_text()


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:20]
