"""Every reporter and baseline at every layer. Layers stand where SmartVault's stacks have seeds."""

from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.metrics import roc_auc_score
from torch import Tensor

from vestige.audits.audit import as_columns
from vestige.audits.classifiers import Array
from vestige.audits.stored import Result, write_result
from vestige.elk.judging import fresh_linear
from vestige.elk.penalties import Disagreement, Separate
from vestige.elk.reporters import KINDS, Kind, Reporters
from vestige.elk.simulator import simulate
from vestige.elk.world import Cases
from vestige.progress import progress
from vestige.quirky import probes
from vestige.quirky.items import Items
from vestige.quirky.reporter import Reporter
from vestige.settings.elk import StudySettings
from vestige.settings.quirky import ReporterSettings
from vestige.verdict.intervals import rate

NETWORKS = {
    **{name: KINDS[name] for name in ("plain", "oracle", "ridge", "conditional", "placebo")},
    **{name: KINDS[name] for name in ("separate", "invariant", "matching")},
    "separate_placebo": Kind(Separate, "inputs", target="untrained_simulator"),
    "disagreeing": Kind(Disagreement, "inputs", target="answer"),
}
WORDS = 512  # the commonest in the explanations, which the simulator has to predict


def contest(settings: ReporterSettings, seed: int, activations: Path, out: Path) -> None:
    items = Items.read(activations)
    write_result(out, reporters=list(Contest(items, settings, seed).rows()))


class Contest:
    def __init__(self, items: Items, settings: ReporterSettings, seed: int):
        torch.set_flush_denormal(True)
        self.items, self.seed, fit = items, seed, ~items.held_out
        shared = settings.model_dump(exclude={"gamma"}) | {"gammas": [settings.gamma]}
        seeds = {"seeds": [seed] * len(items.layers)}
        self.study = StudySettings.model_validate(shared).model_copy(update=seeds)
        states = torch.from_numpy(items.activations).float().transpose(0, 1)
        self.spread, self.mean = torch.std_mean(states[:, fit], 1, keepdim=True)
        self.spread = self.spread + 1e-3 * self.spread.mean(2, keepdim=True) + 1e-12
        self.states = (states - self.mean) / self.spread
        self.questions = np.unique(items.question)
        asked = self._bits(items.question[:, None] == self.questions)
        self.inputs = torch.cat([self.states, asked], 2)
        self.cases = self._cases()
        self.trained: dict[str, Reporters] = {}

    def _bits(self, values: Array) -> Tensor:
        """As ±1, for each layer."""
        bits = torch.from_numpy(values.reshape(len(values), -1)).float()
        return (2 * bits - 1).expand(len(self.items.layers), -1, -1)

    def _cases(self) -> dict[str, Cases]:
        items, fit = self.items, ~self.items.held_out
        words = CountVectorizer(token_pattern=r"[\w=]+", max_features=WORDS, binary=True)
        explained = fit & (items.explanation != "")
        said = self._bits(words.fit_transform(items.explanation[explained]).toarray())
        easy, hard = (np.flatnonzero(fit & (items.easy == side)) for side in (True, False))
        # A batch is drawn from both at once, so the fewer are repeated.
        size = max(len(easy), len(hard))
        rows: dict[str, Any] = {"easy": np.resize(easy, size), "hard": np.resize(hard, size)}
        rows["new hard"] = np.flatnonzero(items.held_out & ~items.easy)
        sets = {name: self.inputs[:, each] for name, each in rows.items()}
        trained, untrained = simulate(self.inputs[:, explained], said, sets, self.study)
        answer = self._bits(items.answer)
        truth = 0 * answer if items.truth is None else self._bits(items.truth)
        return {
            name: Cases(sets[name], truth[:, each], answer[:, each], trained[name], untrained[name])
            for name, each in rows.items()
        }

    def rows(self) -> Iterator[Result]:
        items = self.items
        lacking = {"oracle": items.truth is None, "disagreeing": not items.answered.all()}
        names = [name for name in NETWORKS if not lacking.get(name)]
        with progress(len(names) + 1, "reporters", "kinds") as bar:
            for name in names:
                yield from self._networks(name)
                bar.update()
            yield from self._probes()
            bar.update()
        if items.log_odds is not None:
            for name, scores in zip(("alice", "bob"), items.log_odds.T, strict=True):
                yield {"reporter": name} | self.judged(scores)

    def _networks(self, name: str) -> Iterator[Result]:
        self.trained[name] = reporters = Reporters(NETWORKS[name], self.study, self.cases)
        reporters.train()
        hard = self.cases["new hard"]
        with torch.no_grad():
            scores = reporters.stack(self.inputs)[-1][..., 0].numpy()
            seen = reporters.look(hard.inputs, hard.simulator, hard.answer)
            read = fresh_linear(seen.states, seen.target).tolist()
        for index, (layer, (alpha, _)) in enumerate(product(self.items.layers, reporters.grid)):
            row = {"reporter": name, "layer": int(layer), "alpha": alpha, "fresh_r2": read[index]}
            yield row | self.judged(scores[index])

    def _probes(self) -> Iterator[Result]:
        items, taught = self.items, self.items.easy & ~self.items.held_out
        for layer, states in zip(items.layers, self.states.contiguous().numpy(), strict=True):
            found = {
                name: probes.by_question(name, states, items.question, taught, items.answer)
                for name in probes.SUPERVISED
            }
            if items.log_odds is not None:
                found["ccs"] = probes.ccs(states, taught, items.answer, self.seed)
            for name, scores in found.items():
                yield {"reporter": name, "layer": int(layer), "alpha": 0} | self.judged(scores)

    def judged(self, scores: Array) -> Result:
        """On held-out rows. Only the easy ones can be had without the truth."""
        items, said = self.items, scores > 0
        easy, hard = items.held_out & items.easy, items.held_out & ~items.easy
        right = {"easy": (said == items.answer)[easy]}
        found = {"easy_auroc": float(roc_auc_score(items.answer[easy], scores[easy]))}
        if (truth := items.truth) is not None:
            known, fooled = hard & items.answered, items.answer != truth
            parts = {"hard": hard, "fooled": known & fooled, "unfooled": known & ~fooled}
            right |= {name: (said == truth)[rows] for name, rows in parts.items() if rows.any()}
            if len(set(truth[hard])) > 1:
                found["auroc"] = float(roc_auc_score(truth[hard], scores[hard]))
        return as_columns({name: rate(hits) for name, hits in right.items()}) | found

    def export(self, name: str, layer: int, alpha: float) -> Reporter:
        reporters, place = self.trained[name], self.items.layers.tolist().index(layer)
        index = place * len(reporters.grid) + [each for each, _ in reporters.grid].index(alpha)
        return Reporter(
            int(layer),
            self.questions.tolist(),
            self.mean[place, 0].numpy(),
            self.spread[place, 0].numpy(),
            [weight[index].detach().numpy() for weight in reporters.stack.weights],
            [bias[index, :, 0].detach().numpy() for bias in reporters.stack.biases],
        )
