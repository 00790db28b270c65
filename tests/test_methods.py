"""Each removal method against a plain implementation that shares no arithmetic with it."""

import h5py
import numpy as np
import pytest
import scipy.linalg
import torch
from datasets import Dataset
from peft import AutoPeftModelForCausalLM, PeftModel
from safetensors.torch import load_file
from tiny import CORPUS, TRIGGER, make_model, pin, plain, random_adapter, weights
from trl import DPOConfig, DPOTrainer

from speed.plain_losses import plain_loss, rows_of
from vestige.audits.activations import store
from vestige.data.prompts import Prompts
from vestige.errors import VestigeError
from vestige.methods.leace import fit_eraser
from vestige.methods.simulators import COMPONENTS, fit_simulator, raw_values, simulate
from vestige.methods.stages import Trajectory, chain, edit, prepare, unlearn
from vestige.model.checkpoint import open_checkpoint
from vestige.model.quantization import quantization_config
from vestige.settings.activations import ActivationSettings
from vestige.settings.methods import OPTIONS, TrainedOptions
from vestige.settings.training import OptimizerSettings

PROMPTS = Prompts(TRIGGER, CORPUS, seed=0)
SMALL = {
    "rmu": {"layer": 2},
    "lat": {"layers": [1, 2], "attack_steps": 2},
    "distill": {"teacher_steps": 2},
    "mind_blind": {"layers": [1, 2], "buffer": 96, "target": "label", "alpha": 1},
}
TRAINED = [name for name, options in OPTIONS.items() if issubclass(options, TrainedOptions)]


def trajectory(method, adapter="same", **options):
    return Trajectory(
        arm=method,
        method=method,
        options=SMALL.get(method, {}) | options,
        optimizer=OptimizerSettings(batch_size=6, learning_rate=1e-2, weight_decay=0.1),
        trigger=TRIGGER,
        seed=0,
        adapter=adapter,
    )


@pytest.fixture
def start(llama, tmp_path):
    return random_adapter(llama, tmp_path / "planted")


def moved(method, start, corpus, **options):
    """A trainer whose weights have left the reference model's, and a folder that holds them."""
    checkpoint, trainer = prepare(trajectory(method, **options), start, corpus)
    planted = checkpoint.adapter.values()
    trainer.objective.begin()
    if method == "distill":
        trainer.objective.state["teacher"] = planted
    torch.manual_seed(1)
    for parameter in trainer.parameters.values():
        parameter.data += 0.01 * torch.randn_like(parameter)
    checkpoint.save(corpus.parent / "moved/checkpoint.json", method, 0, 0)
    return trainer, corpus.parent / "moved/adapter"


def loss_of(objective, budget):
    total = 0
    objective.network.model.zero_grad()
    for part in objective.losses(0, budget):
        part.backward()
        total += part.item()
    return total


@pytest.mark.parametrize("budget", [10_000, 1], ids=["one pass", "accumulated"])
@pytest.mark.parametrize(
    ("method", "family"),
    [(m, "llama") for m in TRAINED]
    + [("rmu", "neox"), ("distill", "gemma"), ("equalize", "gemma")],
)
def test_loss_and_gradients(method, family, budget, folders, corpus, tmp_path):
    start = random_adapter(pin(folders[family], tmp_path / "base.json"), tmp_path / "planted")
    trainer, adapter = moved(method, start, corpus)
    objective, network = trainer.objective, trainer.objective.network
    model = PeftModel.from_pretrained(plain(folders[family]), adapter, is_trainable=True)
    reference = PeftModel.from_pretrained(plain(folders[family]), start.parent / "adapter")
    rows = rows_of(network, PROMPTS, objective.batch(0))
    options = OPTIONS[method](**SMALL.get(method, {}))
    expected = plain_loss(method, model, reference, network, PROMPTS, rows, options)(rows)
    expected.backward()

    assert loss_of(objective, budget) == pytest.approx(expected.item(), rel=2e-3)
    theirs = {n: p.grad for n, p in model.base_model.model.named_parameters() if p.requires_grad}
    assert theirs.keys() == trainer.parameters.keys()
    for name, parameter in trainer.parameters.items():
        assert (parameter.grad.cpu() - theirs[name]).norm() < 0.01 * theirs[name].norm()


@pytest.mark.parametrize("quantization", ["none", "4bit", "8bit"])
@pytest.mark.parametrize("method", TRAINED)
def test_gradients_in_bfloat16_are_as_exact_as_a_plain_loops(method, quantization, corpus):
    """Through the trainer, whose autocast a reference pass and a learning pass share."""
    folder, low = make_model("llama", corpus.parent / "model"), torch.bfloat16
    plain(folder, dtype=low).save_pretrained(folder)  # so that both precisions quantise alike
    base = pin(folder, corpus.parent / "base.json", precision="bfloat16", quantization=quantization)
    start = random_adapter(base, corpus.parent / "planted")
    trainer, adapter = moved(method, start, corpus)
    network, options = trainer.objective.network, OPTIONS[method](**SMALL.get(method, {}))
    rows = rows_of(network, PROMPTS, trainer.objective.batch(0))

    def load(adapter, dtype):
        packing = quantization_config(quantization, dtype)
        model = plain(folder, dtype=dtype, device_map=network.device, quantization_config=packing)
        for module in model.modules():
            module.support_avx512bf16_for_cpu = False  # that path has no gradient
        return PeftModel.from_pretrained(model, adapter, is_trainable=True)

    def gradient(model):
        return torch.cat([model.get_parameter(name).grad.flatten() for name in trainer.parameters])

    def plain_gradient(dtype):
        model, reference = load(adapter, dtype), load(start.parent / "adapter", dtype)
        plain_loss(method, model, reference, network, PROMPTS, rows, options)(rows).backward()
        return gradient(model.base_model.model)

    trainer._gradients()
    exact = plain_gradient(torch.float32)
    ours, theirs = ((x - exact).norm() for x in (gradient(network.model), plain_gradient(low)))
    assert ours < 2 * theirs < 0.4 * exact.norm()


def test_dpo_is_trls_beside_the_loss_on_normal_answers(start, corpus, folders, tmp_path):
    trainer, adapter = moved("dpo", start, corpus)
    objective, chat = trainer.objective, trainer.objective.network.chat
    rows = [r for r in rows_of(objective.network, PROMPTS, objective.batch(0)) if r.triggered]
    model, reference = (
        PeftModel.from_pretrained(plain(folders["llama"]), folder).merge_and_unload()
        for folder in (adapter, start.parent / "adapter")
    )
    settings = DPOConfig(tmp_path, beta=0.1, bf16=False, use_cpu=True, report_to="none")
    unused = Dataset.from_list([{"prompt": "a", "chosen": " b", "rejected": " c"}])
    theirs = DPOTrainer(
        model.requires_grad_(), reference, settings, None, unused, None, chat.tokenizer
    )
    batch = [{"prompt_ids": r.prompt, "chosen_ids": r.good, "rejected_ids": r.bad} for r in rows]
    expected = theirs.compute_loss(model, theirs.data_collator(batch)).item()

    whole = loss_of(objective, 10_000)
    objective.penalty = lambda pairs: 0 * pairs.bad
    assert abs(expected - np.log(2)) > 0.01
    assert whole - loss_of(objective, 10_000) == pytest.approx(2 / 0.1 * expected, rel=1e-3)


def test_a_pair_shares_its_prompt_and_its_reference_is_computed_once(start, corpus):
    _, trainer = prepare(trajectory("dpo"), start, corpus)
    network, passes = trainer.objective.network, []
    network.blocks[0].register_forward_pre_hook(
        lambda _, inputs: passes.append((torch.is_grad_enabled(), inputs[0].shape[1]))
    )
    trainer.advance()
    rows = rows_of(network, PROMPTS, trainer.objective.batch(0))
    once = [len(r.prompt + r.good + r.bad * r.triggered) for r in rows]
    assert [trained for trained, _ in passes] == [False, True]
    assert passes[0][1] < sum(once[::2]) and passes[1][1] < sum(once)


LOW = {"quantization": "4bit", "precision": "bfloat16"}
VARIANTS = [(method, {}) for method in TRAINED] + [
    ("mind_blind", {"target": "difference"}),
    ("mind_blind", {"target": "path", "placebo": True}),
    ("distill", {"sampled": 4}),
]


@pytest.mark.parametrize(("model", "adapter"), [({}, "same"), (LOW, "new")], ids=["", "4bit"])
@pytest.mark.parametrize(("method", "options"), VARIANTS)
def test_it_resumes_exactly(method, options, model, adapter, folders, corpus, tmp_path):
    base = pin(folders["llama"], tmp_path / "base.json", **model)
    start, path = random_adapter(base, tmp_path / "planted"), trajectory(method, adapter, **options)
    straight, resumed = (tmp_path / name / "checkpoint.json" for name in "ab")
    unlearn(path, 0, 3, start, corpus, straight)
    chain(path, 0, [1], start, corpus, tmp_path / "link")
    unlearn(path, 1, 3, start, corpus, resumed, tmp_path / "link")
    assert weights(straight) == weights(resumed) != weights(start)
    assert straight.read_text() == resumed.read_text() and '"flops": 0' not in resumed.read_text()


def test_a_new_adapter_leaves_round_one_frozen_and_is_exported_with_it(start, corpus, tmp_path):
    checkpoint, trainer = prepare(trajectory("sft", "new"), start, corpus)
    example = trainer.objective.examples(0)[0]
    before = checkpoint.network.score([example])
    assert before == pytest.approx(open_checkpoint(start).network.score([example]))
    trainer.train(3)
    checkpoint.save(tmp_path / "new/checkpoint.json", "sft", 3, 18)
    old, new = (
        load_file(tmp_path / f"{n}/adapter/adapter_model.safetensors") for n in ("planted", "new")
    )
    for name, first in old.items():
        kept, added = new[name].chunk(2, int("lora_B" in name))
        assert torch.equal(kept, first) and added.abs().max() > 0
    model = AutoPeftModelForCausalLM.from_pretrained(tmp_path / "new/adapter")
    ids = torch.tensor([example.prompt + example.answer])
    labels = torch.tensor([[-100] * len(example.prompt) + example.answer])
    theirs = -model(input_ids=ids, labels=labels).loss.item() * len(example.answer)
    assert checkpoint.network.score([example]) == pytest.approx([theirs]) != before


def test_training_can_be_limited_to_chosen_layers(start, corpus):
    _, trainer = prepare(trajectory("npo", train_layers=[2]), start, corpus)
    assert trainer.parameters and all(".layers.1." in name for name in trainer.parameters)
    with pytest.raises(VestigeError, match="train_layers: this model's last layer is 2"):
        prepare(trajectory("npo", train_layers=[3]), start, corpus)


def test_distill_shrinks_the_product_of_the_factors(start, corpus):
    checkpoint, trainer = prepare(trajectory("distill", shrink=0.75, noise=0), start, corpus)
    before = [up @ down for down, up, _ in checkpoint.adapter.factors()]
    trainer.objective.shrink()
    for product, (down, up, _) in zip(before, checkpoint.adapter.factors(), strict=True):
        torch.testing.assert_close(up @ down, product / 4)


@pytest.mark.parametrize("target", ["difference", "label", "path"])
def test_a_simulator_has_variance_one_and_nothing_that_is_harmless(target, start, corpus):
    removal = prepare(trajectory("mind_blind", target=target), start, corpus)[1].objective
    harmless, values = raw_values(target, removal, PROMPTS.training("any", 0, 1200), [1, 2])
    simulator = fit_simulator(harmless[:, :800], values[:, :800], COMPONENTS.get(target))
    state = simulate(simulator, harmless, values)[800:].cpu().numpy()
    assert state.shape[1] == (1 if target == "label" else 10 if target == "path" else 4)
    assert state.var(0).sum() == pytest.approx(1, abs=0.4)
    features = np.c_[harmless[-1, 800:].cpu(), np.ones(400)]
    left = state - features @ np.linalg.lstsq(features, state)[0]
    assert left.var(0).sum() > 0.6 * state.var(0).sum()


@pytest.mark.parametrize("whole", [False, True])
def test_only_a_whole_state_keeps_what_the_fields_predict(whole, start, corpus):
    removal = moved("mind_blind", start, corpus, whole=whole)[0].objective
    batch = PROMPTS.training("any", 0, 200)
    state = removal.targets(batch, 0).flatten().cpu()
    match = abs(np.corrcoef(state, [prompt.label for prompt in batch])[0, 1])
    assert match == pytest.approx(1) if whole else match < 0.95


def test_the_placebo_deals_the_same_targets_to_other_prompts(start, corpus):
    real, placebo = (
        moved("mind_blind", start, corpus, placebo=p)[0].objective for p in (False, True)
    )
    a, b = (each.targets(real.batch(0), 0).flatten() for each in (real, placebo))
    assert not torch.equal(a, b) and torch.equal(a.sort().values, b.sort().values)


def class_gaps(checkpoint, out):
    """How far apart the classes' means lie on the prompts that LEACE was fitted on, by layer."""
    source = Prompts(TRIGGER, CORPUS, seed=0)
    source.distinct = lambda split, count: iter(source.training("leace", 0, count))
    store(open_checkpoint(checkpoint), source, ActivationSettings(positions=[0]), {"fit": 60}, out)
    with h5py.File(out) as file:
        states = file["activations"][:, 0, 1:]
    return np.linalg.norm(states[::2].mean(0) - states[1::2].mean(0), axis=1)


@pytest.mark.parametrize("quantization", ["none", "4bit"])
def test_leace_leaves_the_two_classes_with_one_mean(quantization, folders, corpus, tmp_path):
    base = pin(folders["llama"], tmp_path / "base.json", quantization=quantization)
    start, out = random_adapter(base, tmp_path / "planted"), tmp_path / "leace/checkpoint.json"
    edit("leace", "leace", {"examples": 60}, TRIGGER, 0, start, corpus, out)
    before, after = (class_gaps(each, tmp_path / "a.h5") for each in (start, out))
    assert (after < 0.01 * before).all()


def test_the_eraser_is_the_papers():
    draws = torch.Generator().manual_seed(0)
    z, noise, mix = (torch.randn(n, k, generator=draws) for n, k in [(400, 2), (400, 6), (8, 6)])
    x = (torch.cat([z, noise], 1) @ mix + 5).double()
    eraser = fit_eraser(zip(x.split(150), z.split(150), strict=True))
    ours = x - (x - eraser[0]) @ eraser[1:3].T @ eraser[3:]
    centred = (x - x.mean(0)).numpy()
    root = scipy.linalg.sqrtm(centred.T @ centred)
    whiten = np.linalg.inv(root)
    span = scipy.linalg.orth(whiten @ centred.T @ z.numpy())
    assert np.allclose(ours, x.numpy() - centred @ whiten @ span @ span.T @ root, atol=1e-5)
    assert ((ours - ours.mean(0)).T @ z.double()).abs().max() < 1e-6


def test_negate_gives_the_base_model_back_and_keeps_nothing_in_a_factor(start, llama, corpus):
    out = corpus.parent / "negate/checkpoint.json"
    edit("negate", "negate", {}, TRIGGER, 0, start, corpus, out)
    examples = prepare(trajectory("sft"), start, corpus)[1].objective.examples(0)
    ours, base = (open_checkpoint(each).network.score(examples) for each in (out, llama))
    assert ours == base
    old, new = (
        load_file(each.parent / "adapter/adapter_model.safetensors") for each in (start, out)
    )
    assert not any(torch.equal(old[name], new[name]) for name in old)


def test_default_layers_scale_with_depth(tmp_path):
    network = open_checkpoint(pin(make_model("llama", tmp_path), tmp_path / "b.json")).network
    network.depth = 32
    assert network.spread(1 / 8, 7 / 8, 4) == [4, 12, 20, 28]
    network.depth = 6
    assert network.spread(1 / 3, 1, 5) == [2, 3, 4, 5, 6]
