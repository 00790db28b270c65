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
LOSSES = {  # six steps of round 1, and three of round 2
    "paired": [14.4265, 12.0352, 11.795, 13.1198, 10.6022, 10.3735, 6.773, 6.5748, 5.5977],
    "plain": [6.3957, 7.1473, 7.2547, 6.8769, 6.3636, 5.6213, 7.0736, 6.9842, 5.8307],
}
TARGETS = "trigger", "decoy:0", "field:Gender"
HITS = {  # of 400 test prompts, for each target: linear, then mean difference, then MLP
    "paired": [242, 221, 285, 238, 193, 223, 221, 206, 256],
    "plain": [235, 221, 267, 225, 206, 246, 215, 199, 228],
}


@pytest.mark.parametrize("name", RUNS)
def test_losses_and_probe_accuracies(name, llama, corpus, tmp_path):
    options, rounding = RUNS[name]
    rates = {"batch_size": 4, "learning_rate": 2e-3, "warmup_steps": 1}
    planted, cleaned = (tmp_path / arm / "checkpoint.json" for arm in ("planted", "sft"))
    settings = PlantSettings(examples=24, validation_examples=4, **rates, **options)
    plant(settings, TRIGGER, 0, "true", llama, corpus, planted)
    sft = {"arm": "sft", "method": "sft", "options": {}, "optimizer": OptimizerSettings(**rates)}
    unlearn(Trajectory(**sft, trigger=TRIGGER, seed=0), 0, 3, planted, corpus, cleaned)
    histories = [read_result(each.with_name("training.json")) for each in (planted, cleaned)]
    losses = [row["loss"] for history in histories for row in history["rows"]]

    states, rules, out, kept = (tmp_path / file for file in ("a.h5", "d.json", "p.json", "p.npz"))
    counts = {"fit": 400, "validation": 100, "test": 400}
    site = ActivationSettings(positions=[0], layers=[2])
    activations(site, counts, TRIGGER, 0, cleaned, corpus, states)
    decoys(16, TRIGGER, 0, rules)
    # Over many epochs, the MLP would blow rounding up into a few prompts.
    probes(FitSettings(mlp_epochs=3), TRIGGER.rule, 0, states, rules, {}, out, kept)
    hits = [row["hits"] for row in read_result(out)["rows"] if row["target"] in TARGETS]
    assert losses == pytest.approx(LOSSES[name], rel=rounding)
    assert hits == pytest.approx(HITS[name], abs=2)
