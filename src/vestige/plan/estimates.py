"""Rough time, memory and disk for jobs, from the model's size and their work."""

import math
import re
from typing import NamedTuple

from vestige.errors import VestigeError
from vestige.model.manifest import Manifest
from vestige.plan.job import Job

GPU_RULES = "explain", "plant", "test_planting", "unlearn", "audit", "quirky_model"
PROMPT_TOKENS, PROBLEM_TOKENS = 110, 25
CORE_FLOPS = 5e10
LOAD_SECONDS, JOB_SECONDS = 20, 2
DECODING_SLOWDOWN = 5  # writing a token is bound by memory, not by arithmetic
FILE_BYTES = 2  # of a weight, which count as memory while it is loaded
FULL_BYTES = 20  # in float32: a weight, its gradient, two moments, and a reference copy


class Size(NamedTuple):
    parameters: float
    layers: int
    width: int


_known: dict[Job, Size] = {}


def size(job: Job) -> Size:
    """From the manifest once it is fetched. Until then from its name, as in "8B" or "14m"."""
    job = job.fetch
    if job.stage == "fetch" and job not in _known and job.out.exists():
        manifest = Manifest.read(job.out)
        _known[job] = Size(manifest.parameters, manifest.layers, manifest.width)
    if job in _known:
        return _known[job]
    name = job.settings["model"]["id"] if job.stage == "fetch" else ""
    match = re.search(r"(\d+(?:\.\d+)?)([mb])(?![a-z])", name.lower())
    parameters = float(match[1]) * {"m": 1e6, "b": 1e9}[match[2]] if match else 1e9
    width = int((parameters * 8.6) ** (1 / 3))
    return Size(parameters, max(6, width // 128), width)


def seconds(jobs: list[Job]) -> float:
    """Of one batch, on the cluster."""
    cluster = jobs[0].experiment.cluster
    on_gpu = cluster.gpus and jobs[0].rule in GPU_RULES
    rate = cluster.gpu_teraflops * 1e12 if on_gpu else CORE_FLOPS * cluster.threads
    return LOAD_SECONDS + work_seconds(jobs, rate)


def work_seconds(jobs: list[Job], flops_per_second: float = CORE_FLOPS) -> float:
    experiment, model = jobs[0].experiment, size(jobs[0])
    answer = experiment.explanations.max_tokens / 2
    tokens = {
        "trained": (PROMPT_TOKENS + answer) * 2.2,
        "written": PROMPT_TOKENS + answer * DECODING_SLOWDOWN,
        "read": PROMPT_TOKENS,
        "judged": PROBLEM_TOKENS,
    }
    each = {kind: 2 * model.parameters * count for kind, count in tokens.items()}
    each |= {"probed": _stored_per_row(jobs[0], model) * 3000, "reported": 2e5}
    each["contested"] = 2e5 * model.width
    flops = sum(each.get(kind, 0) * count for job in jobs for kind, count in job.work.items())
    return JOB_SECONDS * len(jobs) + flops / flops_per_second


def minutes(jobs: list[Job], attempt: int) -> int:
    """Three times the estimate, and twice as much on each retry."""
    limit = jobs[0].experiment.cluster.max_minutes
    return int(min(limit, math.ceil(20 + 3 * seconds(jobs) / 60) * 2 ** (attempt - 1)))


def megabytes(jobs: list[Job], attempt: int) -> int:
    def needed(job: Job) -> float:
        if job.rule not in GPU_RULES:
            rows = job.work.get("probed", 0) + job.work.get("contested", 0)
            return 2e9 + 40 * rows * model.width + 2e6 * len(job.parents)
        # Weights pass through main memory on their way to a GPU, and live there without one.
        held = 0 if job.experiment.cluster.gpus else 4 * job.work.get("models", 1)
        return 4e9 + model.parameters * (FULL_BYTES if _trains_all(job) else FILE_BYTES + held)

    model = size(jobs[0])
    return math.ceil(max(map(needed, jobs)) / 1e6 * 1.5 ** (attempt - 1))


def disk_bytes(jobs: list[Job]) -> float:
    model, lora = size(jobs[0]), jobs[0].experiment.plant.lora
    adapter = 20 * lora.rank * model.width * model.layers if lora else model.parameters
    each = {"stored": _stored_per_row(jobs[0], model), "adapters": adapter, "states": model.width}
    return sum(2e5 + sum(4 * each.get(k, 0) * n for k, n in job.work.items()) for job in jobs)


def check_fits(jobs: list[Job]) -> None:
    """Refuse training whose weights and optimizer alone overflow the GPU."""
    job = next((job for job in jobs if job.work.get("trained")), None)
    if not (job and (cluster := job.experiment.cluster).gpus):
        return
    model = job.experiment.model
    plain = 4 if model.precision == "float32" else 2
    held = (
        FULL_BYTES
        if _trains_all(job)
        else {"4bit": 0.7, "8bit": 1.2}.get(model.quantization, plain)
    )
    if (needed := size(job).parameters * held / 1e9) > 0.95 * cluster.gpu_gigabytes:
        way = "Use LoRA" if _trains_all(job) else "Set model.quantization to 4bit"
        raise VestigeError(
            f"{job.name} needs about {needed:.0f} GB on the GPU, which has "
            f"{cluster.gpu_gigabytes:g}. {way}, or set cluster.gpu_gigabytes for a larger one."
        )


def _trains_all(job: Job) -> bool:
    experiment = job.experiment
    return bool(job.work.get("trained")) and not (experiment.plant.lora or experiment.given.start)


def _stored_per_row(job: Job, model: Size) -> int:
    stored = job.experiment.activations
    layers = model.layers + 1 if stored.layers == "all" else len(stored.layers)
    return layers * len(stored.positions) * model.width
