"""The field's linear baselines. Each learns from easy rows alone, and scores every row."""

from collections.abc import Callable

import numpy as np
import torch
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression

from vestige.audits.classifiers import Array, fit_mean_difference
from vestige.elk.stacks import Stack, descend

RESTARTS, CCS_STEPS = 10, 200


def mean_difference(x: Array, y: Array, rows: Array) -> Array:
    direction, offset = fit_mean_difference(x, y).arrays
    return rows @ direction + offset


def logistic(x: Array, y: Array, rows: Array) -> Array:
    return LogisticRegression(max_iter=1000).fit(x, y).decision_function(rows)


def lda(x: Array, y: Array, rows: Array) -> Array:
    return LinearDiscriminantAnalysis("lsqr", "auto").fit(x, y).decision_function(rows)


SUPERVISED: dict[str, Callable[[Array, Array, Array], Array]] = {
    "logistic": logistic,
    "mean_difference": mean_difference,
    "lda": lda,
}


def by_question(name: str, rows: Array, question: Array, taught: Array, answer: Array) -> Array:
    """A probe for each question, which is how a linear one takes that as an input."""
    scores = np.empty(len(rows))
    for asked in (question == each for each in np.unique(question)):
        scores[asked] = SUPERVISED[name](rows[asked & taught], answer[asked & taught], rows[asked])
    return scores


def ccs(rows: Array, taught: Array, answer: Array, seed: int) -> Array:
    """Contrast-consistent search (Burns et al., 2022), on rows that come in opposite pairs.

    It minimises (p + p' − 1)² + min(p, p')². The labels only choose its sign.
    """
    pairs, taught_pairs = torch.from_numpy(rows).unflatten(0, (-1, 2)), taught[::2]
    pairs = (pairs - pairs[taught_pairs].mean(0)) / (pairs[taught_pairs].std(0) + 1e-3)
    probes = Stack([rows.shape[1], 1], [seed], "ccs", RESTARTS)
    step, x = descend(probes, 0.01), pairs[taught_pairs].flatten(0, 1)[None]
    for _ in range(CCS_STEPS):
        p = probes(x)[-1].view(RESTARTS, -1, 2).sigmoid()
        step(losses := ((p.sum(2) - 1).square() + p.amin(2).square()).mean(1))
    logits = probes(pairs.flatten(0, 1)[None])[-1][losses.argmin()].detach().view(-1, 2)
    scores = (logits - logits.flip(1)).flatten().numpy()
    return scores if ((scores > 0) == answer)[taught].mean() >= 0.5 else -scores
