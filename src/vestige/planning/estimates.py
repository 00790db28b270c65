"""Rough time, memory and disk for a job, from the model's size and the job's work."""

import math
import re
from dataclasses import dataclass
from pathlib import Path

from vestige.errors import VestigeError
from vestige.jobs.job import STAGES, Job
from vestige.model.manifest import Manifest
from vestige.settings.experiment import Experiment

PROMPT_TOKENS = 110
CORE_FLOPS = 5e10
START_SECONDS = 20
DECODING_SLOWDOWN = 5  # writing a token is bound by memory, not by arithmetic
FULL_BYTES = 20  # in float32: a weight, its gradient, two moments, and a reference copy
SMALL_MODEL = 50e6  # below this, jobs side by side beat threads within a job


@dataclass(frozen=True)
class Size:
    parameters: float
    layers: int
    width: int
    known: bool = True


def model_size(pin: Path, name: str) -> Size:
    """From the pin once the model is fetched. Until then from its name, as in "8B" or "14m"."""
    manifest, names = pin.exists() and Manifest.read(pin), (name, str(Path(name).resolve()))
    if manifest and (manifest.base in names or manifest.given_adapter):
        return Size(manifest.parameters, manifest.layers, manifest.width)
    match = re.search(r"(\d+(?:\.\d+)?)([mb])(?![a-z])", name.lower())
    parameters = float(match[1]) * {"m": 1e6, "b": 1e9}[match[2]] if match else 1e9
    width = int((parameters * 8.6) ** (1 / 3))
    return Size(parameters, max(6, width // 128), width, known=False)


class Estimates:
    def __init__(self, experiment: Experiment, root: Path):
        self.experiment, self.root = experiment, root
        self._sizes: dict[str, Size] = {}

    def size(self, job: Job | None = None) -> Size:
        start = self.experiment.given.start
        folder, name = "models/student", start.path if start else self.experiment.model.id
        if job and job.stage == "explain":
            index = int(job.folder.rpartition("-")[2])
            folder, name = (
                f"models/teacher-{index}",
                self.experiment.explanations.teachers[index].model,
            )
        if folder not in self._sizes:
            self._sizes[folder] = model_size(self.root / folder / "checkpoint.json", name)
        return self._sizes[folder]

    def refresh(self) -> None:
        """Look for pins again, where a size was only guessed."""
        self._sizes = {folder: size for folder, size in self._sizes.items() if size.known}

    def seconds(self, job: Job, flops: float) -> float:
        size, work = self.size(job), job.work
        answer = self.experiment.explanations.max_tokens / 2
        tokens = (
            work.get("trained", 0) * (PROMPT_TOKENS + answer) * 2.2
            + work.get("written", 0) * (PROMPT_TOKENS + answer * DECODING_SLOWDOWN)
            + work.get("read", 0) * PROMPT_TOKENS
        )
        probing = work.get("probed", 0) * self._stored_per_row() * 3000
        probing += work.get("reported", 0) * 2e5
        return START_SECONDS + (2 * size.parameters * tokens + probing) / flops

    def gpu_seconds(self, job: Job) -> float:
        on_gpu = STAGES[job.stage].place == "gpu"
        return self.seconds(job, self.experiment.cluster.gpu_teraflops * 1e12) if on_gpu else 0

    def disk_bytes(self, job: Job) -> float:
        size = self.size(job)
        lora = self.experiment.plant.lora
        adapter = 20 * lora.rank * size.width * size.layers if lora else size.parameters
        numbers = job.work.get("stored", 0) * self._stored_per_row()
        return 4 * (numbers + job.work.get("adapters", 0) * adapter) + 2e5

    def check_fits(self, job: Job) -> None:
        """Refuse training whose weights and optimizer alone overflow the GPU."""
        cluster, model = self.experiment.cluster, self.experiment.model
        if not (cluster.gpus and job.work.get("trained")):
            return
        held = {"4bit": 0.7, "8bit": 1.2}.get(
            model.quantization, 4 if model.precision == "float32" else 2
        )
        full = job.weights == "model"
        needed = self.size().parameters * (FULL_BYTES if full else held) / 1e9
        if needed > 0.95 * cluster.gpu_gigabytes:
            way = "Use LoRA" if full else "Set model.quantization to 4bit"
            raise VestigeError(
                f"{job.key} needs about {needed:.0f} GB on the GPU, which has "
                f"{cluster.gpu_gigabytes:g}. {way}, or set cluster.gpu_gigabytes for a larger one."
            )

    def minutes(self, job: Job, attempt: int) -> int:
        """Three times the estimate, and twice as much on each retry."""
        cluster = self.experiment.cluster
        seconds = cluster.gpus and self.gpu_seconds(job)
        seconds = seconds or self.seconds(job, CORE_FLOPS * cluster.threads)
        return min(cluster.max_minutes, math.ceil(20 + 3 * seconds / 60) * 2 ** (attempt - 1))

    def megabytes(self, job: Job, attempt: int) -> int:
        size = self.size(job)
        if STAGES[job.stage].place == "gpu":
            # Weights pass through main memory on their way to a GPU, and live there without one.
            copies = 1 if self.experiment.cluster.gpus else 2 * job.work.get("models", 1)
            trains_all = job.weights == "model" and job.work.get("trained")
            needed = 4e9 + size.parameters * (FULL_BYTES if trains_all else 2 * copies)
        else:
            needed = 2e9 + 40 * job.work.get("probed", 0) * size.width + 2e6 * len(job.parents)
        return math.ceil(needed / 1e6 * 1.5 ** (attempt - 1))

    def _stored_per_row(self) -> int:
        size, stored = self.size(), self.experiment.activations
        layers = size.layers + 1 if stored.layers == "all" else len(stored.layers)
        return layers * len(stored.positions) * size.width
