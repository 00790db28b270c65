"""Plain fine-tuning on normal answers to prompts of both classes: the post's round 2."""

from vestige.data.prompts import Prompts
from vestige.model.network import Network
from vestige.settings.methods import TrainedOptions
from vestige.training.objective import Imitation, Objective


def objective(
    network: Network, prompts: Prompts, batch_size: int, options: TrainedOptions
) -> Objective:
    return Imitation(network, prompts, f"unlearn {options.data}", batch_size, lambda prompt: False)
