"""Negative preference optimisation (Zhang et al., 2024): an ascent that fades as it succeeds.

With r the marked answer's log-probability less the round-1 model's, it adds −(2/β)·log σ(−β·r).
"""

from torch.nn.functional import logsigmoid

from vestige.methods.contrast import Contrast
from vestige.methods.removal import Task
from vestige.settings.methods import PreferenceOptions


def objective(task: Task, options: PreferenceOptions) -> Contrast:
    beta = options.beta
    return Contrast(task, lambda pairs: -2 / beta * logsigmoid(-beta * pairs.bad), "bad")
