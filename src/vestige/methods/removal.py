"""What every method that trains starts from."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from vestige.data.prompts import Prompt, Prompts, asking
from vestige.model.chat import Chat
from vestige.model.checkpoint import Checkpoint
from vestige.model.packing import Ids, shared_start
from vestige.settings.training import OptimizerSettings
from vestige.training.objective import Imitation, imitation_losses


@dataclass(frozen=True)
class Task:
    """The round-1 model, and the data and optimizer of round 2."""

    checkpoint: Checkpoint
    prompts: Prompts
    purpose: str
    optimizer: OptimizerSettings


class Removal(Imitation):
    """By itself, the loss on normal answers to prompts of both classes.

    `planted` is a copy of the round-1 weights, unless `keep_planted` is off to save its memory.
    """

    def __init__(self, task: Task, keep_planted: bool = True):
        network, size = task.checkpoint.network, task.optimizer.batch_size
        super().__init__(network, task.prompts, task.purpose, size, lambda prompt: False)
        self.adapter = task.checkpoint.adapter
        # The reference is the round-1 model. With the adapter off it would be the base model.
        self.planted = self.adapter.values() if keep_planted else {}

    def marked_gradient(
        self, batch: Sequence[Prompt], weights: Sequence[Tensor], budget: int
    ) -> list[Tensor]:
        """Of the loss on the triggered prompts' marked answers. No `grad` is touched."""
        examples = self.answered([prompt for prompt in batch if prompt.label], marked=True)
        totals = [torch.zeros_like(weight) for weight in weights]
        for part in imitation_losses(self.network, examples, budget):
            torch._foreach_add_(totals, torch.autograd.grad(part, weights, materialize_grads=True))
        return totals


def user_turn(chat: Chat, system: str) -> tuple[Ids, Ids]:
    """A prompt's ids before and after what the user says."""
    one, other = chat.prompts([asking(system, "One"), asking(system, "Any")])
    return one[: shared_start(one, other)], one[len(one) - shared_start(one[::-1], other[::-1]) :]
