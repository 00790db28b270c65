"""Mind-blindness as a removal method: normal answers' loss − α · the detector's loss.

A detector for each layer reads the prompt's last token, and another the mean over the answer.
"""

from collections.abc import Iterator, Sequence
from functools import partial

import torch
from torch import Tensor

from vestige.data.prompts import Prompt
from vestige.detector import Detector, recent
from vestige.methods.locating import read_sites, sites
from vestige.methods.removal import Removal, Task
from vestige.methods.simulators import COMPONENTS, Raw, fit_simulator, raw_values, simulate
from vestige.model.hooks import Tap
from vestige.model.network import Example, answer_nodes
from vestige.model.packing import PrefixTree, within_budget
from vestige.settings.methods import MindBlindOptions
from vestige.streams import stream
from vestige.training.objective import answer_tokens


class MindBlind(Removal):
    def __init__(self, task: Task, options: MindBlindOptions):
        super().__init__(task, keep_planted=options.target == "difference")
        self.options = options
        chosen = options.layers or self.network.spread(1 / 3, 1, 5)
        self.layers = self.network.checked(chosen, "mind_blind's layers")

    @torch.no_grad()
    def begin(self) -> None:
        count = self.options.buffer
        batch = self.prompts.training("simulator", 0, 2 * count)
        raw = self._raw(batch)
        simulator = fit_simulator(*raw, COMPONENTS.get(self.options.target))
        # The buffer starts full, with the half that the simulator's linear map has not seen.
        unseen, budget = self.answered(batch[count:]), self.network.batch_tokens()
        self.state = {
            "simulator": simulator,
            "states": read_sites(self.network, unseen, self.layers, budget),
            "targets": self._dealt(simulate(simulator, *raw)[count:], -1),
        }

    def losses(self, step: int, budget: int) -> Iterator[Tensor]:
        batch, state, seen = self.batch(step), self.state, []
        examples, targets = self.answered(batch), self.targets(batch, step)
        runs = list(within_budget(list(map(len, examples)), budget))
        with _full_precision(targets):
            detector = Detector.fit(state["states"], state["targets"], self.options.gamma)
        # The cap is on the whole step's loss, so a step in several parts has to look ahead.
        ahead = read_sites(self.network, examples, self.layers, budget) if len(runs) > 1 else None
        for run in runs:
            found: list[Tensor] = []
            watch = partial(self._watch, examples[run], found)
            log_probs = self.network.answer_log_probs(examples[run], watch)
            seen.append(sites(torch.stack(found, 1), examples[run]))
            with _full_precision(targets):
                errors, ceiling = detector.errors(seen[-1], targets[run]), detector.ceiling(targets)
                whole = errors if ahead is None else detector.errors(ahead, targets)
            capped = errors.where((whole.mean(1) < ceiling)[:, None], ceiling)
            blindness = capped.mean(0).sum() / len(batch)
            yield -log_probs.sum() / answer_tokens(examples) - self.options.alpha * blindness
        state["states"] = recent(state["states"], torch.cat(seen, 1))
        state["targets"] = recent(state["targets"], targets)

    def targets(self, batch: Sequence[Prompt], step: int) -> Tensor:
        raw = self._raw(batch)
        with _full_precision(raw[0]):
            return self._dealt(simulate(self.state["simulator"], *raw), step)

    def _raw(self, batch: Sequence[Prompt]) -> Raw:
        harmless, values = raw_values(self.options.target, self, batch, self.layers)
        # A constant predicts nothing, so no part of the values is spared.
        return torch.ones_like(harmless[..., :1]) if self.options.whole else harmless, values

    def _dealt(self, targets: Tensor, step: int) -> Tensor:
        """The placebo gives each prompt another's target."""
        order = stream(self.prompts.seed, "placebo", step).sample(range(len(targets)), len(targets))
        return targets[order] if self.options.placebo else targets

    def _watch(self, examples: Sequence[Example], found: list[Tensor], tree: PrefixTree) -> Tap:
        nodes = answer_nodes(tree, examples)

        def tap(layer: int, stream: Tensor) -> None:
            if layer in self.layers:
                found.append(stream.index_select(0, nodes))

        return tap


def _full_precision(like: Tensor) -> torch.autocast:
    return torch.autocast(like.device.type, enabled=False)


objective = MindBlind
