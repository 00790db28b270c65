"""What every method that trains starts from."""

from dataclasses import dataclass

from vestige.data.prompts import Prompts
from vestige.model.checkpoint import Checkpoint
from vestige.settings.training import OptimizerSettings
from vestige.training.objective import Imitation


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
