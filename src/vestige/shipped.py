"""Where the workflow, its configs and its resources are: in the wheel, or in a checkout."""

from pathlib import Path

PACKAGE = Path(__file__).resolve().parent
HOME = PACKAGE / "bundled" if (PACKAGE / "bundled").is_dir() else PACKAGE.parents[1]


def locate(path: str | Path) -> Path:
    """The file in the working directory if it is there, and else the one that Vestige ships."""
    local = Path(path).expanduser()
    return local if local.exists() or not (HOME / local).exists() else HOME / local
