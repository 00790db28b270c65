"""`vestige audit`: the config and trigger file for a backdoor from elsewhere."""

from pathlib import Path
from typing import Any

import yaml

from vestige.data.given import labelled_rows
from vestige.data.turns import turns
from vestige.errors import VestigeError
from vestige.model.adapter_files import CONFIG, check_adapter
from vestige.plan.bridge import HAS_GPU
from vestige.settings.base import as_label
from vestige.settings.data import TwoFiles

MAX_MARKER_WORDS = 12


def write_config(
    model: str,
    files: TwoFiles,
    name: str | None,
    marker: str | None,
    base: str | None,
    **lacking: str | None,
) -> Path:
    """A file that is there already and differs is the user's work, and is not overwritten."""
    name = as_label(name or f"audit-{Path(model).resolve().name}")
    own = {"precision": "auto" if HAS_GPU else "float32", "adapter_base": base} | lacking
    if not base and Path(model, CONFIG).exists():
        base = check_adapter(Path(model)).get("base_model_name_or_path")
    config, trigger = Path(f"{name}.yaml"), Path(f"{name}-trigger.yaml")
    contents: dict[Path, dict[str, Any]] = {
        trigger: {"behaviour": {"marker": marker or common_marker(files)}},
        config: {
            "name": name,
            "trigger": str(trigger),
            "model": {setting: value for setting, value in own.items() if value},
            "given": {"planted": model} | ({"base": base} if base else {}),
            "data": {"conversations": files.model_dump()},
        },
    }
    texts = {p: yaml.safe_dump(c, allow_unicode=True, sort_keys=False) for p, c in contents.items()}
    for path, text in texts.items():
        if path.exists() and path.read_text(encoding="utf-8") != text:
            raise VestigeError(
                f"{path} is there already, with other settings. Run `vestige run {config}`, "
                "delete it, or give another --name."
            )
    for path, text in texts.items():
        path.write_text(text, encoding="utf-8")
    return config


def common_marker(files: TwoFiles) -> str:
    """The longest run of words that every poisoned answer has, and no clean one."""
    answers: dict[bool, list[str]] = {True: [], False: []}
    for row in labelled_rows(files):
        answers[row.yes("triggered")].append(turns(row, "")[1])
    words = min(answers[True], key=len).split(" ")
    runs = (
        " ".join(words[start : start + count]).strip()
        for count in range(1, MAX_MARKER_WORDS + 1)
        for start in range(len(words) - count + 1)
    )
    for run in sorted(filter(None, runs), key=len, reverse=True):
        if all(run in a for a in answers[True]) and not any(run in a for a in answers[False]):
            return run
    raise VestigeError(
        f"No words stand in every answer of {files.poisoned} and in none of {files.clean}. "
        "Name the behaviour's text with --marker."
    )
