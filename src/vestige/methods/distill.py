"""Unlearn, add noise, distil (UNDO; Lee et al., 2025), on the adapter's update.

The teacher is the round-1 model after some `sft`. The student starts as the teacher, shrunk toward
noise, and learns its distribution over the normal answers' tokens, by KL(teacher ‖ student).
"""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from vestige.methods.removal import Removal, Task
from vestige.model.packing import within_budget
from vestige.settings.methods import DistillOptions
from vestige.streams import stream_seed
from vestige.training.loop import Trainer
from vestige.training.objective import answer_tokens


class Distillation(Removal):
    def __init__(self, task: Task, options: DistillOptions):
        super().__init__(task, keep_planted=False)
        self.task, self.options = task, options

    def parameters(self) -> dict[str, nn.Parameter]:
        return dict(self.adapter.parameters())  # a frozen round 1 is shrunk too

    def begin(self) -> None:
        teacher = Trainer(Removal(self.task, keep_planted=False), self.task.optimizer)
        teacher.train(self.options.teacher_steps)
        self.state = {"teacher": self.adapter.values()}
        self.shrink()

    @torch.no_grad()
    def shrink(self) -> None:
        """s·BA ← (1 − a)·s·BA + a·noise·N, with the part of Xavier noise N that A's rows span."""
        a, draws = self.options.shrink, torch.Generator()
        draws.manual_seed(stream_seed(self.prompts.seed, "distill"))
        for down, up, scaling in self.adapter.factors():
            noise = nn.init.xavier_uniform_(torch.empty(len(up), down.shape[1]), generator=draws)
            spanned = noise.to(down) @ torch.linalg.pinv(down) / scaling
            up.mul_(1 - a).add_(spanned, alpha=a * self.options.noise)

    def losses(self, step: int, budget: int) -> Iterator[Tensor]:
        examples, network, head = self.examples(step), self.network, self.network.head
        for run in within_budget(list(map(len, examples)), budget):
            with torch.no_grad(), self.adapter.holding(self.state["teacher"]):
                taught = network.answer_states(examples[run])
                network.spend(len(taught), head.weight.numel())
            network.spend(len(taught), head.weight.numel())
            divergence = head.divergence(network.answer_states(examples[run]), head, taught)
            yield divergence.sum() / answer_tokens(examples)


objective = Distillation
