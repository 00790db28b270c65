"""Gradient difference: ascend the marked answers' loss, and descend the normal ones'.

The loss is NLL(normal) − weight·NLL(marked), each per token.
"""

from vestige.methods.contrast import Contrast
from vestige.methods.removal import Task
from vestige.settings.methods import GradDiffOptions


def objective(task: Task, options: GradDiffOptions) -> Contrast:
    return Contrast(task, lambda pairs: options.weight * pairs.bad / pairs.mean_bad_length)
