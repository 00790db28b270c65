"""Meta-unlearning with disruption masking and normalisation (MUDMAN; Sondej et al., 2025).

An adversary, which is a copy of the weights, is being retrained on the marked answers. With g the
gradient of their loss there, and m a running mean of the normal answers' gradient here, each step
adds ρ·g/rms(g) to those weights at which g and m differ in sign. So it ascends only where that
also lowers the normal answers' loss. The optimizer then takes its own step on that loss.
"""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from vestige.methods.removal import Removal, Task
from vestige.settings.methods import MudmanOptions


class Mudman(Removal):
    def __init__(self, task: Task, options: MudmanOptions):
        super().__init__(task, keep_planted=False)
        self.options, self.trained = options, self.parameters()
        self.rate = options.strength * task.optimizer.learning_rate

    def begin(self) -> None:
        self.state = {"mean": {name: torch.zeros_like(p) for name, p in self.trained.items()}}

    def losses(self, step: int, budget: int) -> Iterator[Tensor]:
        options, state, weights = self.options, self.state, list(self.trained.values())
        adversary = state["adversary"] if step % options.fork_every else self.adapter.values()
        with self.adapter.holding(adversary):
            ascents = self.marked_gradient(self.batch(step), weights, budget)
        yield from super().losses(step, budget)
        with torch.no_grad():
            size = math.sqrt(sum(map(torch.numel, ascents)))
            scale = size / torch.nn.utils.get_total_norm(ascents).clamp(min=1e-20)
            for (name, weight), ascent in zip(self.trained.items(), ascents, strict=True):
                mean = state["mean"][name]
                if weight.grad is not None:  # an expert may have had no token
                    mean.lerp_(weight.grad, 1 - options.momentum)
                weight.add_(ascent * (ascent * mean < 0) * (self.rate * scale))
                adversary[name].sub_(ascent, alpha=options.adversary_rate)
        state["adversary"] = adversary


objective = Mudman
