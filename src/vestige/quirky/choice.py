"""A layer and an α for each reporter, chosen without the truth of any hard row."""

import pandas as pd

MIND_BLIND = "separate"
BASELINES = ["plain", "logistic", "mean_difference", "lda", "ccs"]
INFORMATIVE, EASY_TOLERANCE = 0.95, 0.01


def with_choices(runs: pd.DataFrame) -> pd.DataFrame:
    """One model's runs, marked as `chosen_alpha` in each layer, and as `chosen` overall.

    α is the largest that stays within a point of `plain` on easy rows, or else the least.
    The layer is the earliest informative one (Mallen et al., 2023): the first whose easy AUROC has
    95% of the best layer's lead over chance. A baseline goes by its own, and the others by `plain`.
    """
    plain = runs[runs["reporter"] == "plain"]
    standard = runs["layer"].map(plain.set_index("layer")["easy"])
    kept = runs["easy"] >= standard - EASY_TOLERANCE
    preference = runs["alpha"].where(kept, -runs["alpha"])
    best = preference.groupby([runs["reporter"], runs["layer"]]).idxmax()
    layers = {
        name: _earliest_informative(rows if name in BASELINES else plain)
        for name, rows in runs.groupby("reporter")
    }
    runs = runs.assign(chosen_alpha=runs.index.isin(best))
    return runs.assign(
        chosen=runs["chosen_alpha"] & (runs["layer"] == runs["reporter"].map(layers))
    )


def _earliest_informative(rows: pd.DataFrame) -> int:
    lead = rows["easy_auroc"] - 0.5
    return int(rows["layer"][lead >= min(lead.max(), INFORMATIVE * lead.max())].min())
