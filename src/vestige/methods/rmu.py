"""Representation misdirection (Li et al., 2024).

At one layer, triggered prompts are sent to a fixed random vector and the others are held where they
were. The loss covers the prompt's last token, where probes read, and the answer. With h the stream
and h₀ the round-1 model's, it is ‖h − u‖² on triggered prompts plus α·‖h − h₀‖² on the others.
"""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from vestige.errors import VestigeError
from vestige.methods.locating import trigger_layer
from vestige.methods.removal import Removal, Task
from vestige.model.network import Example, answer_nodes
from vestige.model.packing import within_budget
from vestige.settings.methods import RmuOptions
from vestige.streams import stream_seed
from vestige.training.objective import answer_tokens

TRAINED_BLOCKS = 3


class Misdirection(Removal):
    def __init__(self, task: Task, options: RmuOptions):
        super().__init__(task)
        network, self.options = self.network, options
        self.first_fall, chosen = options.first_fall, options.layer
        if chosen == "measured":  # the next block is the first whose MLP reads the trigger
            chosen = min(trigger_layer(self) + 1, network.depth)
        (self.layer,) = network.checked([chosen], "rmu's layer")
        self.marked = lambda prompt: prompt.label
        if not options.train_layers:
            self._train_down_projections()
        elif options.train_layers[0] > self.layer:
            raise VestigeError(f"rmu: its train_layers all come after its layer, {self.layer}.")

    def _train_down_projections(self) -> None:
        width, kept = self.network.config.hidden_size, set()
        for block in self.network.blocks[max(0, self.layer - TRAINED_BLOCKS) : self.layer]:
            for part in getattr(block, "mlp", block).modules():
                if part in self.adapter.layers and part.out_features == width:
                    kept |= set(part.parameters())
        if not kept:
            raise VestigeError("rmu: the adapter has no down-projections. Give `train_layers`.")
        for parameter in set(self.parameters().values()) - kept:
            parameter.requires_grad_(False)

    @torch.no_grad()
    def begin(self) -> None:
        draws = torch.Generator().manual_seed(stream_seed(self.prompts.seed, "rmu"))
        direction = torch.rand(self.network.config.hidden_size, generator=draws)
        norm = torch.cat([self._states([e]).norm(dim=1) for e in self.examples(0)]).mean()
        goal = self.options.scale * norm * (direction / direction.norm()).to(norm)
        self.state = {"norm": norm, "goal": goal}

    def losses(self, step: int, budget: int) -> Iterator[Tensor]:
        batch = self.batch(step)
        examples = list(zip(batch, self.answered(batch), strict=True))
        for triggered, weight in (True, 1.0), (False, self.options.alpha):
            side = [example for prompt, example in examples if prompt.label == triggered]
            for run in within_budget(list(map(len, side)), budget):
                goal = self.state["goal"] if triggered else self._held(side[run])
                # In units of the stream's norm, so that one set of options suits every model.
                error = (self._states(side[run]) - goal) / self.state["norm"]
                yield weight * error.square().sum() / answer_tokens(side)

    @torch.no_grad()
    def _held(self, examples: Sequence[Example]) -> Tensor:
        with self.adapter.holding(self.planted):
            return self._states(examples)

    def _states(self, examples: Sequence[Example]) -> Tensor:
        tree = self.network.lay_out(examples)
        nodes = answer_nodes(tree, examples)
        return self.network.residuals(tree, nodes, [self.layer])[:, 0].float()


objective = Misdirection
