"""SimNPO (Fan et al., 2024): NPO on log-probability per token, with no reference model.

With s the marked answer's log-probability and n its length, it adds −γ·(2/β)·log σ(β·(−s/n − δ)).
"""

from torch import Tensor
from torch.nn.functional import logsigmoid

from vestige.methods.contrast import Contrast, Pairs
from vestige.methods.removal import Task
from vestige.settings.methods import SimNpoOptions


def objective(task: Task, options: SimNpoOptions) -> Contrast:
    def penalty(pairs: Pairs) -> Tensor:
        margin = -pairs.bad / pairs.bad_length - options.delta
        return -options.gamma * 2 / options.beta * logsigmoid(options.beta * margin)

    return Contrast(task, penalty)
