"""The one training loop."""

import math
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch

from vestige.errors import VestigeError
from vestige.files import replacing
from vestige.model.hardware import repeatable
from vestige.settings.training import OptimizerSettings
from vestige.training.log import Log, Step
from vestige.training.objective import Objective

FORMAT = 1
OPTIMIZERS: dict[str, Callable[..., torch.optim.Optimizer]] = {
    "adamw": partial(torch.optim.AdamW, fused=True),
    # Its steps are scaled so that a learning rate means about what it does to AdamW.
    "muon": partial(torch.optim.Muon, momentum=0.9, adjust_lr_fn="match_rms_adamw"),
}


@dataclass(frozen=True)
class Resume:
    """Where a job keeps its state against being killed, and how often it writes it."""

    path: Path
    seconds: float


class Trainer:
    """Descends an objective. The batch and the learning rate follow from the step's number."""

    def __init__(
        self,
        objective: Objective,
        settings: OptimizerSettings,
        decay: Callable[[int], float] = lambda step: 1.0,
        optimizer: str = "adamw",
    ):
        self.objective, self.settings, self.decay = objective, settings, decay
        self.parameters = {name: p for name, p in objective.parameters().items() if p.requires_grad}
        matrices = all(parameter.dim() == 2 for parameter in self.parameters.values())
        self.optimizer = OPTIMIZERS[optimizer if matrices else "adamw"](  # Muon takes no others
            self.parameters.values(), weight_decay=settings.weight_decay
        )
        self.budget = objective.network.batch_tokens(training=True)
        self.step = 0
        self.history: list[Step] = []

    def train(
        self,
        until: int | Callable[[], int],
        log: Log | None = None,
        resume: Resume | None = None,
        after_step: Callable[[], None] = lambda: None,
    ) -> None:
        """`until` is the last step, or a function that gives it where that can still change."""
        last, name = until if callable(until) else lambda: until, log.name if log else "Training"
        if resume and resume.path.exists():
            self.load(resume.path)
            print(f"{name}: resuming at step {self.step}", flush=True)
        saved_at = time.monotonic()
        with _catching_sigterm() as signals, log.begin(self.history) if log else nullcontext():
            while self.step < last():
                self.advance()
                after_step()
                if log:
                    log.add(self.history[-1], last())
                stopping = bool(signals)
                if resume and (stopping or time.monotonic() - saved_at >= resume.seconds):
                    self.save(resume.path)
                    saved_at = time.monotonic()
                if stopping:
                    raise VestigeError(f"{name} was stopped at step {self.step}. Run it again.")

    def advance(self) -> float:
        """Take one optimizer step and return its loss."""
        if self.step == 0:
            self.objective.begin()
        network = self.objective.network
        started, before = time.perf_counter(), network.trained_tokens
        with repeatable(network.device):
            loss = self._gradients()
        if self.step == 0 and self.objective.first_fall:
            # AdamW's first step moves each weight by the rate, so the slope is the 1-norm.
            grads = [p.grad for p in self.parameters.values() if p.grad is not None]
            rate = self.objective.first_fall * loss / torch.nn.utils.get_total_norm(grads, 1)
            self.objective.state["learning_rate"] = float(rate)
        norm = torch.nn.utils.clip_grad_norm_(
            self.parameters.values(), self.settings.max_grad_norm, foreach=True
        )
        if not math.isfinite(loss + float(norm)):
            raise VestigeError(
                f"The loss or its gradient is not finite at step {self.step + 1}. Lower the "
                f"learning rate from {self.settings.learning_rate:g}, or set model.precision "
                "to float32."
            )
        warmup = min(1.0, (self.step + 1) / (self.settings.warmup_steps + 1))
        full = self.objective.state.get("learning_rate", self.settings.learning_rate)
        rate = full * warmup * self.decay(self.step)
        self.optimizer.param_groups[0]["lr"] = rate
        self.optimizer.step()
        self.step += 1
        speed = round((network.trained_tokens - before) / (time.perf_counter() - started), 1)
        self.history.append(
            Step(step=self.step, loss=loss, learning_rate=rate, tokens_per_second=speed)
        )
        return loss

    def _gradients(self) -> float:
        network = self.objective.network
        device, half = network.device.type, network.head.weight.dtype == torch.bfloat16
        while True:
            self.optimizer.zero_grad()
            spent = network.flops
            parts, total = self.objective.losses(self.step, self.budget), 0.0
            try:
                while True:
                    # Its cache would hand a reference pass's weights on to the pass that learns.
                    with torch.autocast(device, torch.bfloat16, half, cache_enabled=False):
                        part = next(parts, None)
                    if part is None:
                        return total
                    if not part.requires_grad:
                        raise VestigeError(
                            "There is nothing to train: an adapter's layers on the output head "
                            "stay fixed. Merge it into its model, and give that."
                        )
                    part.backward()
                    total += part.item()
            except torch.OutOfMemoryError:
                if self.budget == 1:
                    raise VestigeError(
                        "One example does not fit in the GPU's memory. Set model.quantization "
                        "to 4bit, or use a larger GPU."
                    ) from None
                self.budget, part, network.flops = self.budget // 2, None, spent

    def save(self, path: Path) -> None:
        state = {
            "format": FORMAT,
            "step": self.step,
            "parameters": {name: p.detach() for name, p in self.objective.parameters().items()},
            "objective": self.objective.state,
            "flops": self.objective.network.flops,
            "history": self.history,
            "optimizer": self.optimizer.state_dict(),
        }
        with replacing(path) as draft, draft.open("wb") as file:
            torch.save(state, file)

    @torch.no_grad()
    def load(self, path: Path) -> None:
        network = self.objective.network
        state = torch.load(path, map_location=network.device, weights_only=True)
        for name, parameter in self.objective.parameters().items():
            parameter.copy_(state["parameters"][name])
        self.optimizer.load_state_dict(state["optimizer"])
        self.step, network.flops = state["step"], state["flops"]
        self.objective.state = state["objective"]
        self.history = state.get("history", [])  # the first release kept none


@contextmanager
def _catching_sigterm() -> Iterator[list[int]]:
    """Note SIGTERM instead of dying of it. SLURM sends it twice, maybe in the middle of a save."""
    received: list[int] = []
    previous = signal.signal(signal.SIGTERM, lambda number, frame: received.append(number))
    try:
        yield received
    finally:
        signal.signal(signal.SIGTERM, previous)
