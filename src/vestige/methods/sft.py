"""Plain fine-tuning on normal answers to prompts of both classes: the post's round 2.

The loss is −Σ log p(token) over a batch's answers, divided by their tokens.
"""

from vestige.methods.removal import Removal, Task
from vestige.settings.methods import TrainedOptions


def objective(task: Task, options: TrainedOptions) -> Removal:
    return Removal(task, keep_planted=False)
