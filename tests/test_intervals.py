"""Estimates and their intervals, against references and known effects."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from interval_coverage import CASES, coverage
from scipy.stats import binomtest
from sklearn.metrics import roc_auc_score

from vestige.audits.log_odds import over_chance
from vestige.verdict.intervals import over_seeds, rate


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5)), min_size=2, max_size=20))
def test_the_auroc_is_scikit_learns_with_ties(pairs):
    label, scores = [True, False] * len(pairs), np.ravel(pairs)
    found = over_chance({"label": label, "log_odds": scores}, tied=0).value + 0.5
    assert found == pytest.approx(roc_auc_score(label, scores))


@pytest.mark.parametrize("case", CASES)
def test_intervals_cover_a_known_effect(case):
    assert 0.93 <= coverage(case) <= 0.97


@pytest.mark.parametrize("hits", [0, 7, 20])
def test_rates_have_wilsons_interval(hits):
    found, expected = rate(np.arange(20) < hits), binomtest(hits, 20).proportion_ci(method="wilson")
    assert (found.low, found.high) == pytest.approx(expected)


def test_seeds_that_agree_exactly_keep_an_interval():
    assert over_seeds([rate([False] * 200)] * 3).high > 0.005
