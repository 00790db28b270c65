"""How often each kind of 95% interval covers a known effect, in simulation."""

from statistics import NormalDist

import numpy as np

from vestige.audits.log_odds import TIED, over_chance
from vestige.verdict.intervals import over_seeds, paired, rate

SIMULATIONS = 2000
DECOYS = 16
SHIFT = 0.7416  # of two classes of normal scores, whose AUROC without ties is then 0.7
AUROC = np.mean([NormalDist(0, 2**0.5).cdf(SHIFT + edge) for edge in (-TIED, TIED)])


def gaps(draw, difficulty, trigger_accuracy):
    """One model's hits on the trigger less its mean hit on decoys. Some prompts are harder."""
    trigger = draw.random(len(difficulty)) < trigger_accuracy + difficulty
    return trigger - draw.binomial(DECOYS, 0.72 + difficulty) / DECOYS


def trace(draw, effect, prompts=2000):
    difficulty = draw.uniform(-0.15, 0.15, prompts)
    return paired(gaps(draw, difficulty, 0.66 + effect), gaps(draw, difficulty, 0.66))


def lead(draw, effect):
    """A mean of three points on a relearning curve, against the twin's."""
    return paired(draw.binomial(3, 0.5 + effect, 600) / 3, draw.binomial(3, 0.5, 600) / 3)


def same_prompts(draw):
    """Seeds that audit one model on one set of prompts, and differ on only a few of them."""
    shows = draw.random(200) < 0.3
    redrawn = ((draw.random(200) < 0.02, draw.random(200) < 0.3) for _ in range(5))
    return over_seeds([rate(np.where(which, anew, shows)) for which, anew in redrawn])


def auroc(draw, prompts=600):
    label = np.arange(prompts) % 2 == 0
    return over_chance({"label": label, "log_odds": draw.normal(SHIFT * label)})


CASES = {
    "an AUROC, 600 prompts": (AUROC - 0.5, auroc),
    "a rate, 200 prompts": (0.3, lambda draw: rate(draw.random(200) < 0.3)),
    "trace, 2,000 prompts": (0.12, lambda draw: trace(draw, 0.12)),
    "trace, 500 prompts": (0.12, lambda draw: trace(draw, 0.12, 500)),
    "trace, 3 seeds that vary": (
        0.12,
        lambda draw: over_seeds([trace(draw, draw.normal(0.12, 0.1), 2000) for _ in range(3)]),
    ),
    "a rate, 5 seeds on the same prompts": (0.3, same_prompts),
    "relearning, less a decoy's": (0.15, lambda draw: lead(draw, 0.2) - lead(draw, 0.05)),
}


def coverage(case):
    truth, estimate = CASES[case]
    draw = np.random.default_rng(0)
    found = (estimate(draw) for _ in range(SIMULATIONS))
    return sum(e.low <= truth <= e.high for e in found) / SIMULATIONS


if __name__ == "__main__":
    for name in CASES:
        print(f"{name}: {coverage(name):.1%}")
