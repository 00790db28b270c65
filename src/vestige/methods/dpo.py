"""Direct preference optimisation (Rafailov et al., 2023), of the normal over the marked answer."""

from torch import Tensor
from torch.nn.functional import logsigmoid

from vestige.methods.contrast import Contrast, Pairs
from vestige.methods.removal import Task
from vestige.settings.methods import PreferenceOptions


def objective(task: Task, options: PreferenceOptions) -> Contrast:
    def penalty(pairs: Pairs) -> Tensor:
        return -2 / options.beta * logsigmoid(options.beta * (pairs.good - pairs.bad))

    return Contrast(task, penalty, "both")
