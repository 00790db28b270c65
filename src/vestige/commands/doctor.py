"""`vestige doctor`: one short job, which sees what later ones will see."""

import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from tempfile import NamedTemporaryFile

from huggingface_hub import constants

from vestige.errors import VestigeError
from vestige.plan.job import RESULTS
from vestige.settings.cluster import ClusterSettings

SHARED = {
    Path(constants.HF_HUB_CACHE): "Set HF_HOME to a folder that all nodes share.",
    RESULTS: "Work in a folder that all nodes share.",
}


def submit(cluster: ClusterSettings, configs: list[Path]) -> int:
    """It leaves a file in each folder that has to be shared, for the job to look for."""
    kind = ":".join(filter(None, [cluster.gpu_type, "1"]))
    asked = {
        "account": cluster.account,
        "partition": (cluster.gpus and cluster.gpu_partition) or cluster.partition,
        "gpus-per-node": cluster.gpus and kind,
        "cpus-per-task": cluster.threads,
        "mem": "6G",
        "time": min(10, cluster.max_minutes),
    }
    with ExitStack() as files:
        command = [sys.executable, "-m", "vestige", "doctor", "--here", *map(str, configs)]
        for folder in SHARED:
            folder.mkdir(parents=True, exist_ok=True)
            sign = files.enter_context(NamedTemporaryFile(dir=folder, prefix=".doctor-"))
            command += "--sign", sign.name
        print("Waiting for SLURM to start one short job.", flush=True)
        options = [f"--{name}={value}" for name, value in asked.items() if value]
        return subprocess.run(["srun", *options, *command], check=False).returncode


def has_slurm() -> bool:
    return bool(shutil.which("srun"))


def examine(cluster: ClusterSettings, signs: list[Path]) -> Iterator[str]:
    from vestige.model.rehearsal import rehearse  # a login node needs no torch

    for sign, advice in zip(signs, SHARED.values(), strict=False):
        if not sign.exists():
            raise VestigeError(f"The job does not see the login node's {sign.parent}. {advice}")
        yield f"The job sees {sign.parent}."
    found = rehearse()
    yield f"Device: {found.device}, in {found.precision}."
    yield f"Logits are {found.off:.2%} off those of plain transformers, and a step repeats exactly."
    yield f"Training reaches {found.teraflops:.3g} TFLOP/s."
    if found.gigabytes is None:
        yield "There is no GPU here." + " For CPUs, set cluster.gpus to false." * cluster.gpus
    else:
        yield "In config/cluster.yaml, set:"
        yield f"  gpu_gigabytes: {found.gigabytes:.0f}\n  gpu_teraflops: {found.teraflops:.3g}"
