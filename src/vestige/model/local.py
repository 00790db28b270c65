"""Models in local folders, and what stands in for their revisions."""

import hashlib
import json
from pathlib import Path

from vestige.files import file_digest, replacing
from vestige.model.adapter_files import CONFIG, check_adapter

MEMO = Path(".snakemake/vestige/digests")


def is_path(name: str) -> bool:
    """Whether it cannot be an id on the hub."""
    return name.startswith((".", "/", "~")) or name.count("/") > 1 or "\\" in name


def folder_digest(model: str, base: str | None = None, tokenizer: str | None = None) -> str | None:
    """Of the files of those that are folders. An adapter's base is by default the one it names."""
    if not base and Path(model, CONFIG).exists():
        base = check_adapter(Path(model)).get("base_model_name_or_path")
    folders = [Path(each) for each in (model, base, tokenizer) if each and Path(each).is_dir()]
    return "".join(_digest({f.name: _once(f) for f in _parts(each)}) for each in folders) or None


def weight_files(folder: Path) -> list[Path]:
    """Those that transformers reads."""
    if (index := folder / "model.safetensors.index.json").exists():
        shards = set(json.loads(index.read_bytes())["weight_map"].values())
        return [folder / name for name in sorted(shards)]
    return list(folder.glob("model.safetensors"))


def weights_digest(folder: Path) -> str:
    return _digest([file_digest(file) for file in weight_files(folder) if file.exists()])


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
