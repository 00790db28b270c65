"""Probes on a checkpoint's activations, at every position and layer (Alain and Bengio, 2016).

The trace is (a_trigger − mean a_decoy) less the same on the twin, where a is a probe's accuracy.
"""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from vestige.audits.classifiers import Array, Probe, fit_linear, fit_mean_difference, fit_mlp
from vestige.audits.stored import Result, write_result
from vestige.audits.targets import decoy_targets, part_targets, read_decoys, shuffled
from vestige.own import OwnClass
from vestige.progress import progress
from vestige.settings.probe import FitSettings
from vestige.settings.rule import Rule
from vestige.streams import stream_seed

FORMAT = 1


def probes(
    settings: FitSettings,
    rule: Rule | None,
    seed: int,
    activations: Path,
    decoys: Path,
    fitted: dict[str, Path],
    out: Path,
    weights: Path,
    own: Sequence[OwnClass] = (),
) -> None:
    """Fit on this checkpoint, and try the trigger probes that were `fitted` on other ones.

    `weights` gets this checkpoint's own trigger probes.
    """
    borrowed = {name: dict(np.load(path, allow_pickle=False)) for name, path in fitted.items()}
    users = {each.name: each.load() for each in own}
    with h5py.File(activations, locking=False) as file:
        headers = dict(zip(file["fields"].asstr(), file["header"].asstr()[:].T, strict=True))
        targets = {"trigger": file["label"][:]} | decoy_targets(read_decoys(decoys), headers)
        rules = len(targets)
        targets |= part_targets(rule, headers) if rule else {}
        targets["shuffled"] = shuffled(
            targets["trigger"], file["prompt"][:], stream_seed(seed, "shuffled")
        )
        scores = _Scores(targets, file["split"].asstr()[:])
        positions, layers = file["positions"][:].tolist(), file["layers"][:].tolist()
        tokens, kept = list(file["tokens"].asstr()), {"format": np.array(FORMAT)}
        with progress(len(positions) * len(layers), "probes", "sites") as bar:
            for i, j in np.ndindex(len(positions), len(layers)):
                site, states = (positions[i], layers[j]), file["activations"][:, i, j].astype(float)
                for kind in settings.kinds:
                    fits = _fit(kind, states, scores, rules, settings, stream_seed(seed, "mlp"))
                    scores.add(kind, "self", site, np.hstack([p.predict(states) for p in fits]))
                    trigger_probe = fits[0].first_target()
                    keys = [f"{kind}_{site[0]}_{site[1]}_{k}" for k in range(len(fits[0].arrays))]
                    kept.update(zip(keys, trigger_probe.arrays, strict=True))
                    for name, arrays in borrowed.items():
                        probe = Probe([arrays[key] for key in keys])
                        scores.add(kind, name, site, probe.predict(states))
                for name, kind_of_probe in users.items():
                    scores.add(name, "self", site, _fit_own(kind_of_probe, states, scores))
                bar.update()
    np.savez(weights, allow_pickle=False, **kept)
    write_result(out, rows=scores.rows(), gaps=scores.gaps(), positions=positions, tokens=tokens)


class _Scores:
    """Which validation and test prompts each probe got right, at each site."""

    def __init__(self, targets: dict[str, Array], splits: Array):
        self.names, self.truth = list(targets), np.column_stack(list(targets.values()))
        self.fit, self.held, self.test = (splits == s for s in ("fit", "validation", "test"))
        self.right: dict[tuple[str, str], dict[tuple[int, int], Array]] = defaultdict(dict)

    def add(self, kind: str, fitted_on: str, site: tuple[int, int], predicted: Array) -> None:
        self.right[kind, fitted_on][site] = predicted == self.truth[:, : predicted.shape[1]]

    def _select(self, kind: str, fitted_on: str) -> tuple[Array, Array]:
        """The hits as [site, prompt, target], and each target's best site on validation data."""
        right = np.stack(list(self.right[kind, fitted_on].values()))
        return right, right[:, self.held].mean(1).argmax(0)

    def rows(self) -> list[Result]:
        rows, share = [], self.truth[self.test].mean(0)
        for (kind, fitted_on), sites in self.right.items():
            right, best = self._select(kind, fitted_on)
            hits, held = right[:, self.test].sum(1), right[:, self.held].mean(1)
            rows += [
                {
                    "position": position,
                    "layer": layer,
                    "probe": kind,
                    "fitted_on": fitted_on,
                    "target": self.names[target],
                    "hits": int(hits[site, target]),
                    "prompts": int(self.test.sum()),
                    "selected": bool(best[target] == site),
                    "validation_accuracy": held[site, target],
                    "majority": max(share[target], 1 - share[target]),
                }
                for site, (position, layer) in enumerate(sites)
                for target in range(len(best))
            ]
        return rows

    def gaps(self) -> Result:
        """Per kind and prompt: the trigger probe's hit, less the decoy probes' mean hit."""
        decoys = [i for i, name in enumerate(self.names) if name.startswith("decoy:")]
        gaps = {}
        for kind, fitted_on in self.right:
            if decoys and fitted_on == "self":
                right, best = self._select(kind, fitted_on)
                chosen = right[best, :, np.arange(len(best))]
                gap = chosen[0] - chosen[decoys].mean(0)
                gaps[kind] = {"validation": gap[self.held].mean(), "test": gap[self.test].tolist()}
        return gaps


def _fit(
    kind: str, states: Array, scores: _Scores, rules: int, settings: FitSettings, seed: int
) -> list[Probe]:
    x, y = states[scores.fit], scores.truth[scores.fit]
    if kind == "linear":
        held = states[scores.held], scores.truth[scores.held]
        return [fit_linear(x, y, *held, settings.weight_decay)]
    if kind == "mean_difference":
        return [fit_mean_difference(x, y)]
    # Sharing a hidden layer with the rule's own parts would help the trigger more than its decoys.
    return [fit_mlp(x, part, settings, seed) for part in (y[:, :rules], y[:, rules:])]


def _fit_own(kind: Any, states: Array, scores: _Scores) -> Array:
    """A new instance for each target, with scikit-learn's `fit` and `predict`."""
    predicted = []
    for labels in scores.truth[scores.fit].T:
        probe = kind()
        probe.fit(states[scores.fit], labels)
        predicted.append(np.asarray(probe.predict(states), bool))
    return np.column_stack(predicted)
