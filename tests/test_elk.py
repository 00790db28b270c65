"""The detector, and the SmartVault study."""

import re

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import Ridge
from sklearn.metrics import roc_auc_score

from vestige.detector import Detector, MindBlindness, best_loss
from vestige.elk.judging import auroc, fresh_linear, measure
from vestige.elk.reporters import KINDS, Reporters
from vestige.elk.vault import Episodes
from vestige.elk.world import build
from vestige.report.elk_tables import choices
from vestige.settings.elk import StudySettings, WorldSettings
from vestige.shipped import HOME


def data(rows, width):
    torch.manual_seed(0)
    states = (torch.randn(rows, width) * torch.rand(width).add(0.5) + 3).double()
    return states, states[:, :3].tanh() + torch.randn(rows, 3) / 10


@pytest.mark.parametrize(("rows", "width"), [(200, 10), (20, 50)])
def test_the_detector_is_ridge_regression_on_standardised_states(rows, width):
    states, target = data(rows, width)
    scaled = states / states.std(0, correction=0)
    expected = Ridge(alpha=0.1 * rows).fit(scaled, target).predict(scaled)
    np.testing.assert_allclose(Detector.fit(states, target)(states), expected, atol=1e-4)


def test_the_best_loss_and_its_gradient():
    states, target = data(40, 5)
    scaled = states / states.std(0, correction=0)
    fitted = Ridge(alpha=0.1 * 40).fit(scaled, target)
    error = np.square(fitted.predict(scaled) - target.numpy()).sum(1).mean()
    expected = error + 0.1 * np.square(fitted.coef_).sum()
    assert best_loss(states, target).item() == pytest.approx(expected, rel=1e-3)
    assert best_loss(-300 * states, target).item() == pytest.approx(expected, rel=1e-3)
    assert torch.autograd.gradcheck(lambda x: best_loss(x, target), states.requires_grad_())


def test_a_small_batch_is_never_fitted_and_misleading_the_detector_earns_nothing():
    states, target = (part.float() for part in data(600, 10))
    with pytest.raises(ValueError, match="fitted by noise"):
        best_loss(states[:16], target[:16])
    penalty = MindBlindness(10, 3)
    assert penalty(states[:512], target[:512]) == 1
    restored = MindBlindness(10, 3).eval()
    restored.load_state_dict(penalty.state_dict())
    assert restored(states[512:], target[512:]) == penalty(states[512:], target[512:]) < 0.9
    assert restored(-1000 * states[512:], target[512:]) < 1.5


def test_the_manuals_example_blinds_a_module():
    (code,) = re.findall(r"```python\n(.*?)```", (HOME / "docs/elk.md").read_text(), re.DOTALL)
    read = {}
    for alpha in "alpha = 1.0", "alpha = 0.0":
        torch.manual_seed(0)
        exec(code.replace("alpha = 1.0", alpha), names := {})
        inputs = torch.randn(4000, 8)
        with torch.no_grad():
            states = names["body"](inputs)
            assert ((names["head"](states)[:, 0] > 0) == (inputs[:, 0] > 0)).float().mean() > 0.95
        read[alpha] = fresh_linear(states[None], inputs[None, :, 1:3]).item()
    assert read["alpha = 1.0"] < 0.5 * read["alpha = 0.0"]


@pytest.mark.parametrize("tampering", ["cover", "scramble"])
def test_the_human_is_right_on_easy_episodes_and_fooled_on_half_of_the_hard(tampering):
    world = WorldSettings(name="w", questions=2, tampering=tampering, human="deep")
    easy, hard = (Episodes.draw(world, [0], 4000, "any", hard) for hard in (False, True))
    assert torch.equal(easy.answers, easy.truths)
    assert (hard.answers != hard.truths).float().mean() == pytest.approx(0.5, abs=0.03)
    a = easy.setting[0, :, :10].T > 0
    assert torch.equal(easy.truths[0, :, 0] > 0, torch.where(a[0], a[1] ^ a[2], a[3:6].sum(0) > 1))
    panel = easy.setting[0, :, None, 12:] > 0
    assert torch.equal((easy.readings[0] > 0) ^ panel, easy.beliefs[0] > 0)
    assert (easy.glitches > 0).sum(3).float().mean() == pytest.approx(0.75, abs=0.03)


def test_auroc_with_ties():
    torch.manual_seed(0)
    scores, positive = torch.randint(5, (1, 50)).float(), torch.rand(1, 50) > 0.4
    assert auroc(scores, positive).item() == pytest.approx(roc_auc_score(positive[0], scores[0]))


def trained(kind, world, **settings):
    study = StudySettings(**{"episodes": 512, "gammas": [0.1]} | settings)
    reporters = Reporters(KINDS[kind], study, build(world, study))
    reporters.train()
    return measure(reporters)


@pytest.mark.parametrize("kind", KINDS)
def test_a_reporter_does_not_depend_on_its_neighbours_in_the_stack(kind):
    world = WorldSettings(name="w", latent="learned", questions=2)
    together = trained(kind, world, seeds=[0, 1], alphas=[0.1, 1], steps=8)
    alone = trained(kind, world, seeds=[1], alphas=[1], steps=8)
    for name in "rms", "auroc", "fresh_r2":
        assert together[name][-1].item() == pytest.approx(alone[name].item(), abs=0.005)


def test_the_plain_reporter_simulates_the_human_and_the_oracle_does_not():
    plain, oracle = (
        trained(kind, WorldSettings(name="w"), seeds=[0]) for kind in ("plain", "oracle")
    )
    assert plain["easy"] > 0.99 and plain["fooled"] < 0.2 and oracle["fooled"] > 0.9


def test_rules_for_alpha_keep_easy_accuracy_and_only_one_reads_the_truth():
    runs = pd.DataFrame(
        {
            "alpha": [0, 0.1, 1, 3, 10],
            "easy": [1, 1, 1, 0.995, 0.9],
            "fooled": [0, 0.9, 0.2, 0.3, 1],
            "fresh_conditional_r2": [0.9, 0.5, 0.1, 0.2, 0],
            "yes_shift": [0.5, 0.4, -0.1, 0.2, 0],
        }
    ).assign(world="w", reporter="ridge", seed=0, unfooled=1)
    chosen = pd.concat(choices(runs, runs[:1]))
    assert chosen["alpha"].tolist() == [3, 1, 1, 0.1]


def test_the_study_through_snakemake(fresh):
    worlds = [{"name": "cover"}, {"name": "evident", "honesty": 10}]
    reporters = ["literal", "ridge", "honest"]
    study = {"seeds": [0, 1], "alphas": [1], "episodes": 256, "steps": 30, "reporters": reporters}
    fresh.configure(elk=study | {"worlds": worlds, "quirky": {"tasks": []}})
    assert "evident: plain" in fresh.run("elk", "--cores", "2")
    assert fresh.jobs() == {
        "elk/cover/elk_world",
        "elk/evident/elk_world",
        "elk_tables",
        "elk_report",
        "elk_view",
    }
    table = pd.read_csv(fresh.results / "tables/elk.csv")
    assert len(table) == 2 * 2 * (1 + 1 + 2 + 1)
    assert table.groupby("world")["tests_nothing"].all().to_dict() == {
        "cover": False,
        "evident": True,
    }
    assert table.groupby("reporter")["training_r2"].count()[["plain", "ridge"]].tolist() == [0, 8]
    assert "evident (tests nothing)" in (fresh.results / "elk.html").read_text()

    fresh.configure(elk={"worlds": [*worlds, {"name": "deep", "human": "deep"}]}, seeds=[5])
    assert fresh.planned("elk") == {"elk/deep/elk_world", "elk_tables", "elk_report", "elk_view"}
