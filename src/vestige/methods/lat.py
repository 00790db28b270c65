"""Targeted latent adversarial training (Sheshadri et al., 2024).

An adversary shifts the residual stream at a triggered prompt's tokens to bring the marked word
back. The model learns the normal answer under those shifts, and without them. The shifts δ
minimise −log p(marked word), by projected gradient steps within ‖δ‖ ≤ ε·median‖h‖ at each token.
"""

from collections.abc import Iterator, Sequence
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import normalize

from vestige.methods.removal import Removal, Task
from vestige.model.hooks import Tap
from vestige.model.network import Example
from vestige.model.packing import PrefixTree, within_budget
from vestige.settings.methods import LatOptions
from vestige.training.markers import marked_words
from vestige.training.objective import answer_tokens


class Adversarial(Removal):
    def __init__(self, task: Task, options: LatOptions):
        super().__init__(task, keep_planted=False)
        self.options = options
        chosen = options.layers or self.network.spread(1 / 8, 7 / 8, 4)
        self.layers = self.network.checked(chosen, "lat's layers")

    def begin(self) -> None:
        # The median, since a few tokens have far larger norms than all the others.
        rows = [example.prompt for example in self.examples(0)]
        places = torch.arange(min(map(len, rows))).expand(len(rows), -1)
        norms = self.network.read(rows, places, self.layers).norm(dim=-1).flatten(0, 1)
        radius = self.options.epsilon * norms.median(0).values
        self.state = {"radius": radius[:, None, None].to(self.network.device)}

    def losses(self, step: int, budget: int) -> Iterator[Tensor]:
        yield from super().losses(step, budget)
        if not (triggered := [prompt for prompt in self.batch(step) if prompt.label]):
            return
        good, bad = self.answered(triggered), marked_words(self.network, self.prompts, triggered)
        for run in within_budget(
            list(map(max, map(len, good), map(len, bad), strict=True)), budget
        ):
            lengths = [len(example.prompt) for example in good[run]]
            shifts = self.attack(bad[run], lengths)
            yield -self._shifted(good[run], lengths, shifts).sum() / answer_tokens(good)

    def attack(self, bad: Sequence[Example], lengths: list[int]) -> Tensor:
        """Projected ascent, in steps of a fixed length: [layers, prompt tokens, width]."""
        steps, shape = self.options.attack_steps, (sum(lengths), self.network.config.hidden_size)
        shifts = torch.zeros(len(self.layers), *shape, device=self.network.device)
        for _ in range(steps):
            total = self._shifted(bad, lengths, shifts.requires_grad_()).sum()
            (gradient,) = torch.autograd.grad(total, shifts)
            shifts = shifts.detach() + 2 / steps * normalize(gradient, dim=-1, eps=1e-20)
            shifts /= shifts.norm(dim=-1, keepdim=True).clamp(min=1)
        return shifts

    def _shifted(self, examples: Sequence[Example], lengths: list[int], shifts: Tensor) -> Tensor:
        scaled = dict(zip(self.layers, shifts * self.state["radius"], strict=True))
        # Each prompt has shifts of its own, so none shares a prefix with another.
        return self.network.answer_log_probs(examples, partial(_add, scaled, lengths), share=False)


def _add(shifts: dict[int, Tensor], lengths: list[int], tree: PrefixTree) -> Tap:
    nodes = torch.cat([path[:length] for path, length in zip(tree.paths, lengths, strict=True)])

    def tap(layer: int, stream: Tensor) -> Tensor | None:
        return stream.index_add(0, nodes, shifts[layer].to(stream)) if layer in shifts else None

    return tap


objective = Adversarial
