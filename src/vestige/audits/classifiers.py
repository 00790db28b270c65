"""The kinds of probe. Each fits many yes-or-no targets on one site's activations at once."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import blas, cho_factor, cho_solve
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier

from vestige.settings.probe import FitSettings

Array = NDArray[Any]


@dataclass(frozen=True)
class Probe:
    """Weights and biases in turn, on raw activations, with a ReLU between layers."""

    arrays: list[Array]

    def predict(self, states: Array) -> Array:
        for index in range(0, len(self.arrays), 2):
            states = np.maximum(states, 0) if index else states
            states = states @ self.arrays[index] + self.arrays[index + 1]
        return states > 0

    def first_target(self) -> Probe:
        return Probe([*self.arrays[:-2], self.arrays[-2][:, :1], self.arrays[-1][:1]])


def fit_linear(x: Array, y: Array, held_x: Array, held_y: Array, decays: list[float]) -> Probe:
    """Least squares on ±1 with weight decay and no bias. Each target's decay is validated.

    One Gram matrix, XᵀX or XXᵀ if that is smaller, serves all targets and decays.
    """
    solve = _by_features if x.shape[1] <= len(x) else _by_rows
    weights, scale = solve(x, 2.0 * y - 1, [len(x) * decay for decay in decays])
    weights /= scale[:, None]
    scores = blas.dgemm(1, held_x.T, weights, trans_a=1)
    right, targets = ((scores > 0) == np.tile(held_y, len(decays))).mean(0), y.shape[1]
    best = right.reshape(len(decays), targets).argmax(0) * targets + np.arange(targets)
    return Probe([weights[:, best], np.zeros(targets)])


def _by_features(x: Array, signs: Array, decays: list[float]) -> tuple[Array, Array]:
    """The weights on scaled features, and the scale."""
    scale = _spread(x)
    x = x / scale
    return _solutions(x.T @ x, x.T @ signs, decays), scale


def _by_rows(x: Array, signs: Array, decays: list[float]) -> tuple[Array, Array]:
    """The large matmuls are in float32. The mean would swamp them, so it is added back after."""
    centre = x.mean(0, dtype=float)
    centred = np.subtract(x, centre, dtype=np.float32)
    scale = _floored(np.einsum("ij,ij->j", centred, centred) / len(x), centre)
    centred /= scale.astype(np.float32)
    centre = centre.astype(np.float32) / scale
    lean = np.einsum("ij,j->i", centred, centre)
    gram = blas.ssyrk(1, centred.T, trans=1) + (lean + centre @ centre)
    gram += lean[:, None]
    # Under the rounding of that matmul, a decay could leave the matrix indefinite.
    solved = _solutions(gram, signs, [max(decay, 1e-7 * x.size) for decay in decays])
    return blas.sgemm(1, centred.T, solved) + np.outer(centre, solved.sum(0)), scale


def _solutions(gram: Array, right: Array, decays: list[float]) -> Array:
    """Side by side, from the matrix's upper half."""
    found, damped = [], np.empty(gram.shape, order="F")
    for decay in decays:
        damped[:] = gram
        damped[np.diag_indices(len(gram))] += decay
        factor = cho_factor(damped, overwrite_a=True, check_finite=False)
        found.append(cho_solve(factor, right, check_finite=False))
    return np.hstack(found)


def fit_mean_difference(x: Array, y: Array) -> Probe:
    """The line between the two classes' means, cut at its middle."""
    yes, no = (x.T.astype(float) @ side / np.maximum(side.sum(0), 1) for side in (y, ~y))
    return Probe([yes - no, -((yes - no) * (yes + no)).sum(0) / 2])


def fit_mlp(x: Array, y: Array, settings: FitSettings, seed: int) -> Probe:
    mean, scale = x.mean(0), _spread(x)
    model = MLPClassifier(
        (settings.mlp_width,),
        alpha=settings.mlp_weight_decay,
        learning_rate_init=0.01 * min(1, 128 / x.shape[1]) ** 0.5,
        max_iter=settings.mlp_epochs,
        random_state=seed,
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # the number of epochs is a setting
        # Two columns at least, so that scikit-learn always sees independent yes-or-no targets.
        columns = y if y.shape[1] > 1 else np.hstack([y, ~y])
        model.fit(((x - mean) / scale).astype(np.float32), columns)
    (first, second), (first_bias, second_bias) = model.coefs_, model.intercepts_
    first, targets = first / scale[:, None], y.shape[1]
    return Probe([first, first_bias - mean @ first, second[:, :targets], second_bias[:targets]])


def _spread(x: Array) -> Array:
    return _floored(x.var(0, dtype=float), x.mean(0, dtype=float))


def _floored(variance: Array, mean: Array) -> Array:
    """Each feature's standard deviation, kept from blowing rounding noise up into a feature."""
    deviation = np.sqrt(variance, dtype=float)
    return np.maximum(deviation, 1e-4 * np.hypot(deviation, mean).mean() + 1e-30)
