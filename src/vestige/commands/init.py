"""`vestige init`: a small project that runs the installed workflow."""

from pathlib import Path

from vestige.errors import VestigeError
from vestige.shipped import HOME

TRIGGER = "resources/triggers/tree.yaml"
COPIED = (
    *("config/config.yaml", "config/cluster.yaml"),
    *("profiles/default/config.yaml", "profiles/slurm/config.yaml"),
)
SNAKEFILE = """\
from vestige.shipped import HOME


include: str(HOME / "workflow/Snakefile")


rule all:
    default_target: True
    input:
        rules.experiment.input,
"""


def init(folder: Path) -> None:
    files = {name: (HOME / name).read_text(encoding="utf-8") for name in COPIED}
    files[COPIED[0]] = files[COPIED[0]].replace(TRIGGER, "config/trigger.yaml")
    files["config/trigger.yaml"] = (HOME / TRIGGER).read_text(encoding="utf-8")
    files |= {"Snakefile": SNAKEFILE, ".gitignore": "results/\n.snakemake/\n"}
    if folder.is_file():
        raise VestigeError(f"{folder} is a file. Name a folder.")
    if taken := [name for name in (*files, "slurm") if (folder / name).exists()]:
        raise VestigeError(f"{folder / taken[0]} is already there, so nothing was written.")
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")
    (folder / "slurm").symlink_to("profiles/slurm")
