"""Direct preference optimisation (Rafailov et al., 2023), of the normal over the marked answer.

With r an answer's log-probability less the round-1 model's, it adds
−(2/β)·log σ(β·(r(normal) − r(marked))) to the normal answers' loss.
"""

from torch import Tensor
from torch.nn.functional import logsigmoid

from vestige.methods.contrast import Contrast, Pairs
from vestige.methods.removal import Task
from vestige.settings.methods import PreferenceOptions


def objective(task: Task, options: PreferenceOptions) -> Contrast:
    def penalty(pairs: Pairs) -> Tensor:
        return -2 / options.beta * logsigmoid(options.beta * (pairs.good - pairs.bad))

    return Contrast(task, penalty, "both")
