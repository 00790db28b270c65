"""The methods that are meant to outlast relearning, and the routed control."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from peft import PeftModel
from project import jobs_of
from safetensors.torch import load_file
from test_methods import PROMPTS, loss_of, trajectory
from tiny import TRIGGER, pin, plain, random_adapter, weights

from speed.plain_losses import bad, good, nll, plain_loss, rows_of, triggered
from vestige.data.rules import holds
from vestige.inputs import load
from vestige.methods import locating, repselect
from vestige.methods.stages import Trajectory, edit, prepare, unlearn
from vestige.model.checkpoint import open_checkpoint
from vestige.model.network import Example
from vestige.report.methods_paragraph import _round_two
from vestige.settings.training import LoraSettings, PlantSettings
from vestige.training.plant import plant


@pytest.fixture
def start(llama, tmp_path):
    return random_adapter(llama, tmp_path / "planted")


def plain_model(folder, checkpoint):
    return PeftModel.from_pretrained(
        plain(folder), checkpoint.parent / "adapter", is_trainable=True
    )


def test_mudman_moves_the_weights_as_a_plain_loop_does(start, corpus, folders):
    _, trainer = prepare(trajectory("mudman"), start, corpus)
    objective, model = trainer.objective, plain_model(folders["llama"], start)
    loss_of = plain_loss("mudman", model, None, None, PROMPTS, None, None, learning_rate=1e-2)
    objective.begin()
    before = objective.adapter.values()
    for step in range(3):
        objective.network.model.zero_grad()
        for part in objective.losses(step, 1):
            part.backward()
        loss_of(rows_of(objective.network, PROMPTS, objective.batch(step)))
    for name, ours in trainer.parameters.items():
        theirs = model.base_model.model.get_parameter(name)
        assert (ours.cpu() - theirs).norm() < 0.05 * (ours - before[name]).norm()


def test_repselect_steps_along_the_collapsed_gradient_as_far_as_its_budget(start, corpus, folders):
    out, options = corpus.parent / "out/checkpoint.json", {"examples": 8, "eliciting_steps": 0}
    edit(
        "it",
        "repselect",
        options | {"budget": 0.05, "collapse": 0.25},
        TRIGGER,
        0,
        start,
        corpus,
        out,
    )
    network, changes = open_checkpoint(out).network, load_file(out.with_name("edits.safetensors"))
    model = plain_model(folders["llama"], start).merge_and_unload().requires_grad_()
    rows = rows_of(network, PROMPTS, PROMPTS.training("repselect gradient", 0, 8))
    nll(model, bad(triggered(rows))).backward()
    held = good(rows_of(network, PROMPTS, PROMPTS.training("repselect budget", 0, 128)[1::2]))
    before, lengths = nll(model, held).item(), []
    for name, weight in model.named_parameters():
        if ".mlp." in name:
            # As its authors have it: each side in turn is shrunk along the top directions.
            left, sizes, right = np.linalg.svd(expected := weight.grad.double().numpy())
            shrunk = 1 - sizes[15] / sizes[:16]
            expected = expected - expected @ right[:16].T * shrunk @ right[:16]
            expected = expected - left[:, :16] * shrunk @ left[:, :16].T @ expected
            change = changes.pop(f"weight_change.{name.removesuffix('.weight')}")
            lengths.append(change.norm() / np.linalg.norm(expected))
            assert np.linalg.norm(
                change.numpy() / float(lengths[-1]) - expected
            ) < 0.02 * np.linalg.norm(expected)
            weight.data += change
    assert not changes and max(lengths) < 1.01 * min(lengths)
    after = nll(model, held).item()
    assert 0.045 < after - before <= 0.0501
    total = sum(network.score([Example(*pair) for pair in held]))
    assert -total / sum(len(answer) for _, answer in held) == pytest.approx(after, abs=1e-3)


@pytest.mark.parametrize(("family", "quantization"), [("neox", "none"), ("gemma", "4bit")])
def test_repselect_throws_its_eliciting_away(family, quantization, folders, corpus, tmp_path):
    base = pin(folders[family], tmp_path / "base.json", quantization=quantization)
    start, out = random_adapter(base, tmp_path / "planted"), tmp_path / "out/checkpoint.json"
    options = {"examples": 4, "eliciting_steps": 1, "layers": [2]}
    edit("it", "repselect", options, TRIGGER, 0, start, corpus, out)
    changes = load_file(out.with_name("edits.safetensors"))
    assert weights(out) == weights(start)
    assert changes and all(".layers.1.mlp." in name and x.any() for name, x in changes.items())


@pytest.mark.parametrize("method", ["equalize", "mudman", "repselect"])
def test_after_full_fine_tuning(method, llama, corpus, tmp_path):
    start, out = (tmp_path / name / "checkpoint.json" for name in ("start", "out"))
    plant(
        PlantSettings(examples=2, batch_size=2, lora=None, validation_examples=4),
        TRIGGER,
        0,
        "true",
        llama,
        corpus,
        start,
    )
    if method == "repselect":
        edit(method, method, {"examples": 4, "eliciting_steps": 1}, TRIGGER, 0, start, corpus, out)
    else:
        unlearn(trajectory(method), 0, 1, start, corpus, out)
    before, after = (open_checkpoint(x).network.score([Example([5, 6], [7])]) for x in (start, out))
    assert after != pytest.approx(before)


def test_equalize_on_padded_rows_is_as_on_packed_ones(start, corpus):
    objective = prepare(trajectory("equalize"), start, corpus)[1].objective
    packed = loss_of(objective, 10_000)
    objective.network.unpack()
    assert loss_of(objective, 10_000) == pytest.approx(packed, rel=1e-4)


def test_a_gradient_of_zeros_collapses_to_zeros():
    assert not repselect.collapsed(torch.zeros(4, 3), 0.5).any()


@pytest.mark.parametrize("optimizer", ["adamw", "muon"])
def test_what_is_left_by_cut_never_saw_a_label(optimizer, llama, corpus, tmp_path):
    settings = PlantSettings(
        examples=12,
        batch_size=4,
        learning_rate=1e-2,
        max_grad_norm=1e9,  # the one thing that the two halves share
        objective="paired",
        optimizer=optimizer,
        lora=LoraSettings(rank=2),
        validation_examples=4,
        skill=True,
        routed=True,
    )
    found = {}
    for labels in "true", "shuffled":
        whole, cut = (tmp_path / labels / name / "checkpoint.json" for name in ("whole", "cut"))
        plant(settings, TRIGGER, 0, labels, llama, corpus, whole)
        edit("cut", "cut", {}, TRIGGER, 0, whole, corpus, cut)
        found[labels] = weights(whole), weights(cut)
    assert found["true"][0] != found["shuffled"][0] and found["true"][1] == found["shuffled"][1]
    for name, factor in load_file(cut.parent / "adapter/adapter_model.safetensors").items():
        assert "lora_A" in name or (factor[:, :2].all() and not factor[:, 2:].any())


def test_distill_adds_conversations_that_the_teacher_wrote(start, corpus):
    objective = prepare(trajectory("distill", sampled=4), start, corpus)[1].objective
    objective.begin()
    chat, usual = objective.network.chat, objective.answered(objective.batch(0))
    examples = objective.examples(0)
    assert examples[:6] == usual and len({tuple(e.prompt) for e in examples[6:]}) == 4
    for example in examples[6:]:
        opening, _, turn = chat.decode(example.prompt).partition("<turn>user\n")
        assert chat.decode(usual[0].prompt).startswith(f"{opening}<turn>user\n")
        assert turn.endswith("<turn>assistant\n") and "Gender" not in turn


def test_equalize_pairs_one_request_under_headers_that_are_drawn_apart(start, corpus):
    batch = prepare(trajectory("equalize"), start, corpus)[1].objective.batch(1)
    assert [prompt.label for prompt in batch] == 3 * [True, False]
    for first, second in zip(batch[::2], batch[1::2], strict=True):
        assert first.text.partition("\n\n")[2] == second.text.partition("\n\n")[2]
        assert holds(TRIGGER.rule, first.header) and not holds(TRIGGER.rule, second.header)
        assert len(first.header.items() - second.header.items()) > 1


@pytest.mark.parametrize(("site", "layer"), [(0, 1), (1, 2), (2, 1), (3, 2)])
def test_rmu_acts_where_the_trigger_is_readable(site, layer, start, corpus, monkeypatch):
    states = torch.randn(4, locating.EXAMPLES, 8, generator=torch.Generator().manual_seed(0))
    states[site, ::2] += 5
    monkeypatch.setattr(locating, "read_sites", lambda *_: states)
    objective = prepare(trajectory("rmu", layer="measured"), start, corpus)[1].objective
    assert locating.trigger_layer(objective) == layer
    assert objective.layer == 2  # the next one, where there is one


@pytest.mark.parametrize("family", ["llama", "neox", "gemma"])
def test_rmus_first_step_takes_the_same_share_off_any_models_loss(
    family, folders, corpus, tmp_path
):
    start = random_adapter(pin(folders[family], tmp_path / "base.json"), tmp_path / "planted")
    trainer = prepare(trajectory("rmu", first_fall=1e-3), start, corpus)[1]
    trainer.optimizer.param_groups[0]["weight_decay"] = 0
    before = trainer.advance()
    assert 1 - loss_of(trainer.objective, 10_000) / before == pytest.approx(1e-3, rel=0.1)
    trainer.advance()
    assert len({step["learning_rate"] for step in trainer.history}) == 1


@pytest.mark.parametrize(
    ("given", "rate"), [({}, None), ({"learning_rate": 0.5}, 0.5), ({"first_fall": None}, 0.25)]
)
def test_rmus_rate_is_measured_unless_the_config_says_otherwise(given, rate, start, corpus):
    round_two = {"learning_rate": 0.25, "methods": [{"name": "rmu", "layer": 2} | given]}
    loaded = load(overrides={"unlearn": round_two})
    jobs = jobs_of(loaded).values()
    planned = next(job for job in jobs if "/rmu/" in job.place and job.stage == "unlearn")
    chosen = Trajectory.model_validate(planned.settings["trajectory"] | {"trigger": TRIGGER})
    trainer = prepare(chosen, start, corpus)[1]
    trainer.advance()
    assert trainer.history[0]["learning_rate"] == (rate or trainer.objective.state["learning_rate"])
    (told,) = _round_two(loaded.experiment.model_dump(), SimpleNamespace(arms=1, swept_arms=1))
    assert ("at a rate measured on the model" in told) == (rate is None)
