import h5py
import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression, Ridge
from tiny import CORPUS, TRIGGER

from vestige.audits.baselines import baselines, logistic_scores
from vestige.audits.classifiers import fit_linear, fit_mean_difference, fit_mlp
from vestige.audits.decoys import decoys, find_decoys
from vestige.audits.probes import probes
from vestige.audits.stored import read_result
from vestige.audits.targets import shuffled
from vestige.data.prompts import Prompts
from vestige.data.rules import holds
from vestige.settings.loader import load_trigger
from vestige.settings.probe import FitSettings
from vestige.verdict.intervals import paired

DRAW = np.random.default_rng


def columns(prompts):
    return {name: np.array([p.header[name] for p in prompts]) for name in prompts[0].header}


@pytest.mark.parametrize("width", [10, 100], ids=["tall", "wide"])
def test_the_linear_probe_is_ridge_without_a_bias(width):
    x = DRAW(0).normal(3, 2, (40, width))
    y = x[:, :2] > 3
    weights, bias = fit_linear(x, y, x, y, [1e6, 0.01]).arrays
    expected = Ridge(alpha=40 * 0.01, fit_intercept=False).fit(x / x.std(0), 2.0 * y - 1).coef_
    np.testing.assert_allclose(weights, (expected / x.std(0)).T, atol=1e-8 if width < 40 else 1e-5)
    assert not bias.any()


def test_only_the_mlp_reads_an_exclusive_or():
    x = DRAW(0).choice([9.0, 11.0], (1000, 4)) + DRAW(1).normal(0, 0.1, (1000, 4))
    y = np.column_stack([(x[:, 0] > 10) ^ (x[:, 1] > 10), x[:, 2] > 10])
    assert (fit_mlp(x, y[:, :1], FitSettings(), 0).predict(x) == y[:, :1]).mean() > 0.98
    right = (fit_mean_difference(x, y).predict(x) == y).mean(0)
    assert right[0] < 0.8 and right[1] == 1


@pytest.mark.parametrize("name", ["tree", "meaningless", "xor"])
def test_decoys_are_matched_on_fresh_prompts(name, corpus, tmp_path):
    trigger = load_trigger(f"resources/triggers/{name}.yaml")
    rules = find_decoys(trigger, 16, seed=0)
    headers = columns(Prompts(trigger, CORPUS, 0).training("check", 0, 8000))
    truths = [holds(rule, headers) for rule in rules]
    assert len({(truth ^ truth[0]).tobytes() for truth in truths}) == 16
    for path, node in trigger.rule.walk():
        if node.children:
            worst = max(abs(np.corrcoef(holds(node, headers), truth)[0, 1]) for truth in truths)
            assert worst < (0.15 if path else 0.1) + 0.035
    assert len({tuple(path for path, _ in r.walk()) for r in [*rules, trigger.rule]}) == 1
    decoys(16, trigger, 0, tmp_path / "decoys.json")
    baselines(2000, 2000, trigger, 0, corpus, tmp_path / "decoys.json", tmp_path / "b.json")
    found = {
        (r["baseline"], r["target"]): r["hits"] / 2000
        for r in read_result(tmp_path / "b.json")["rows"]
    }
    expected = 0.5 if name == "xor" else 0.74
    assert found["additive", "trigger"] == pytest.approx(expected, abs=0.05)
    assert np.mean([found["additive", f"decoy:{k}"] for k in range(16)]) == pytest.approx(
        expected, abs=0.04
    )
    assert found["pairwise", "trigger"] > 0.9


def test_shuffled_labels_would_show_a_leak():
    labels = np.arange(200) % 2 == 0
    mixed = shuffled(labels, np.arange(200) % 100, seed=0)
    assert (mixed[:100] == mixed[100:]).all() and 0.3 < (mixed == labels).mean() < 0.7


@pytest.fixture
def probed(tmp_path):
    """Probes on made-up activations. Layer 1 is a given function of the prompts, under noise."""
    source, counts = Prompts(TRIGGER, CORPUS, 0), {"fit": 1000, "validation": 300, "test": 1000}
    prompts = [
        prompt for split, count in counts.items() for prompt in source.distinct(split, count)
    ]
    decoys(16, TRIGGER, 0, tmp_path / "decoys.json")
    signs = (
        2.0
        * np.column_stack(
            [holds(r, columns(prompts)) for r in [TRIGGER.rule, *TRIGGER.rule.conditions]]
        )
        - 1
    )
    splits = np.array([prompt.split for prompt in prompts])

    def probe(trigger, fields, on_test_only=0):
        states = DRAW(0).normal(size=(len(prompts), 1, 3, 9))
        states[..., -1] = 1
        states[:, 0, 1, :8] += signs * [trigger, *[fields] * 7]
        states[:, 0, 2, 0] += on_test_only * signs[:, 0] * (splits != "validation")
        with h5py.File(tmp_path / "a.h5", "w") as file:
            file.update(activations=states, positions=[0], layers=[0, 1, 2], tokens=["x"])
            file.update(
                split=splits.tolist(), prompt=[p.text for p in prompts], fields=list(TRIGGER.fields)
            )
            file["header"] = [list(p.header.values()) for p in prompts]
            file["label"] = [p.label for p in prompts]
        files = (
            tmp_path / "a.h5",
            tmp_path / "decoys.json",
            {},
            tmp_path / "p.json",
            tmp_path / "p.npz",
        )
        probes(FitSettings(), TRIGGER.rule, 0, *files)
        return read_result(tmp_path / "p.json")

    return probe


def test_the_layer_is_chosen_without_the_test_split(probed):
    rows = [r for r in probed(1, 0, on_test_only=9)["rows"] if r["probe"] == "linear"]
    trigger = [row for row in rows if row["target"] == "trigger"]
    assert [row["selected"] for row in trigger] == [False, True, False]
    assert trigger[2]["hits"] == 1000 > trigger[1]["hits"]
    assert all(440 < row["hits"] < 560 for row in rows if row["target"] == "shuffled")


def test_carrying_the_fields_leaves_no_trace_and_carrying_the_trigger_does(probed):
    twin, fields, trigger = (probed(*signal)["gaps"] for signal in [(0, 1), (0, 9), (1.5, 1)])
    for kind in "linear", "mlp":
        assert paired(fields[kind]["test"], twin[kind]["test"]).low < 0.03
        assert paired(trigger[kind]["test"], twin[kind]["test"]).low > 0.15


@pytest.mark.parametrize("distinct", [1, 7, 200])
def test_wide_activations_with_a_large_mean_and_few_distinct_rows(distinct):
    draw = DRAW(0)
    tokens = draw.integers(distinct, size=200)
    x = (draw.normal(size=(distinct, 3000)) + 300).astype("float32")[tokens]
    y = tokens[:, None] % 2 == 0
    assert (fit_linear(x, y, x, y, [1e-4]).predict(x) == y).all()


@pytest.mark.parametrize("width", [10, 300], ids=["tall", "wide"])
def test_the_field_baseline_is_scikit_learns_logistic_regression(width):
    x = DRAW(0).random((300, width)) > 0.5
    y = x[:, 0] & (x[:, 1] | x[:, 2])
    expected = (
        LogisticRegression(tol=1e-7, max_iter=1000).fit(x[:200], y[:200]).decision_function(x[200:])
    )
    np.testing.assert_allclose(logistic_scores(x[:200], y[:200], x[200:]), expected, atol=1e-3)
