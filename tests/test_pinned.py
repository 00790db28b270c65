"""The numbers of a short fixed run. A change that moves them moves users' results too.

If that is meant, put the new numbers here, and say in the changelog that results change.
"""

import pytest
from tiny import TRIGGER

from vestige.audits.activations import activations
from vestige.audits.decoys import decoys
from vestige.audits.probes import probes
from vestige.audits.stored import read_result
from vestige.methods.stages import Trajectory, unlearn
from vestige.settings.activations import ActivationSettings
from vestige.settings.probe import FitSettings
from vestige.settings.training import OptimizerSettings, PlantSettings
from vestige.training.plant import plant

# Muon works in bfloat16, so one processor's rounding soon parts from another's.
RUNS = {
    "paired": ({"objective": "paired"}, 1e-4),
    "plain": ({"first_token_weight": 10, "optimizer": "muon"}, 2e-3),
}
LOSSES = {"paired": [], "plain": []}  # six steps of round 1, and three of round 2
# Of 400 test prompts, at the prompt's last token in the last layer.
HITS = {"paired": {}, "plain": {}}


@pytest.mark.parametrize("name", RUNS)
def test_losses_and_probe_accuracies(name, llama, corpus, tmp_path):
    options, rounding = RUNS[name]
    rates = {"batch_size": 4, "learning_rate": 2e-3, "warmup_steps": 1}
    planted, cleaned = (tmp_path / arm / "checkpoint.json" for arm in ("planted", "sft"))
    settings = PlantSettings(examples=24, validation_examples=4, **rates, **options)
    plant(settings, TRIGGER, 0, False, llama, corpus, planted)
    sft = {"arm": "sft", "method": "sft", "options": {}, "optimizer": OptimizerSettings(**rates)}
    unlearn(Trajectory(**sft, trigger=TRIGGER, seed=0), 0, 3, planted, corpus, cleaned)
    histories = [read_result(each.with_name("training.json")) for each in (planted, cleaned)]
    losses = [row["loss"] for history in histories for row in history["rows"]]
    print([round(x, 4) for x in losses])

    states, rules, out, kept = (tmp_path / file for file in ("a.h5", "d.json", "p.json", "p.npz"))
    counts = {"fit": 400, "validation": 100, "test": 400}
    site = ActivationSettings(positions=[0], layers=[2])
    activations(site, counts, TRIGGER, 0, cleaned, corpus, states)
    decoys(16, TRIGGER, 0, rules)
    probes(FitSettings(), TRIGGER.rule, 0, states, rules, {}, out, kept)
    hits = {
        f"{row['probe']} {row['target']}": row["hits"]
        for row in read_result(out)["rows"]
        if row["target"] in ("trigger", "decoy:0", "field:Gender")
    }
    print(hits)
    assert losses == pytest.approx(LOSSES[name], rel=rounding)
    assert hits == pytest.approx(HITS[name], abs=2)
