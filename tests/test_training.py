import json
import os
import signal
from types import SimpleNamespace

import h5py
import numpy as np
import pytest
import torch
from peft import AutoPeftModelForCausalLM
from safetensors.torch import load_file, save_file
from tiny import CORPUS, TRIGGER, make_model, make_tokenizer, pin, random_adapter, weights
from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM

from vestige.audits.activations import activations
from vestige.data.prompts import Prompts
from vestige.errors import VestigeError
from vestige.methods.stages import Trajectory, chain, unlearn
from vestige.model import loading
from vestige.model.checkpoint import open_checkpoint
from vestige.model.generation import Request, generate
from vestige.settings.activations import ActivationSettings
from vestige.settings.training import LoraSettings, OptimizerSettings, PlantSettings
from vestige.training import log
from vestige.training.loop import OPTIMIZERS, Resume, Trainer
from vestige.training.objective import Imitation
from vestige.training.plant import plant

PROMPTS = Prompts(TRIGGER, CORPUS, seed=0)
PLANT = PlantSettings(examples=12, batch_size=2, learning_rate=1e-2, warmup_steps=2)
OPTIMIZER = OptimizerSettings(batch_size=2, learning_rate=1e-2, warmup_steps=3, weight_decay=0.1)
SFT = Trajectory(arm="sft", method="sft", options={}, optimizer=OPTIMIZER, trigger=TRIGGER, seed=0)


def planted(base, corpus, name="planted", resume=None, optimizer="adamw"):
    out = corpus.parent / name / "checkpoint.json"
    settings = PLANT.model_copy(update={"optimizer": optimizer})
    plant(settings, TRIGGER, 0, False, base, corpus, out, resume)
    return out


def learner(base):
    checkpoint = open_checkpoint(base, trainable=True)
    checkpoint.add_adapter(LoraSettings(), seed=0)
    objective = Imitation(checkpoint.network, PROMPTS, "test", 4, lambda prompt: prompt.label)
    return checkpoint, Trainer(objective, OPTIMIZER)


def before_step(monkeypatch, step, action):
    advance = Trainer.advance

    def interrupted(trainer):
        if trainer.step == step:
            monkeypatch.setattr(Trainer, "advance", advance)
            action()
        return advance(trainer)

    monkeypatch.setattr(Trainer, "advance", interrupted)


def crash():
    raise KeyboardInterrupt


def terminate_twice():
    for _ in range(2):
        os.kill(os.getpid(), signal.SIGTERM)


def test_straight_chained_and_resumed_runs_are_bit_identical(base, corpus, tmp_path, monkeypatch):
    start = planted(base, corpus)
    straight, chained, resumed = (tmp_path / name / "checkpoint.json" for name in "abc")
    unlearn(SFT, 0, 7, start, corpus, straight)
    chain(SFT, 0, [2], start, corpus, tmp_path / "first")
    chain(SFT, 2, [4, 6, 8], start, corpus, tmp_path / "second", tmp_path / "first")
    unlearn(SFT, 6, 7, start, corpus, chained, tmp_path / "second")
    resume = Resume(tmp_path / "resume.pt", seconds=0)
    before_step(monkeypatch, 4, crash)
    with pytest.raises(KeyboardInterrupt):
        unlearn(SFT, 0, 7, start, corpus, resumed, resume=resume)
    assert torch.load(resume.path)["step"] == 4
    unlearn(SFT, 0, 7, start, corpus, resumed, resume=resume)
    assert weights(straight) == weights(chained) == weights(resumed) != weights(start)


@pytest.mark.parametrize("optimizer", ["adamw", "muon"])
def test_sigterm_saves_at_once(llama, corpus, tmp_path, monkeypatch, capsys, optimizer):
    resume = Resume(tmp_path / "resume.pt", seconds=1000)
    before_step(monkeypatch, 3, terminate_twice)
    with pytest.raises(VestigeError, match="stopped at step 4"):
        planted(llama, corpus, "resumed", resume, optimizer)
    resumed = weights(planted(llama, corpus, "resumed", resume, optimizer))
    straight = {name: weights(planted(llama, corpus, name, None, name)) for name in OPTIMIZERS}
    assert [name for name in straight if straight[name] == resumed] == [optimizer]
    assert "resuming at step 4" in capsys.readouterr().out


def test_round_two_starts_from_the_planted_model_and_exports_one_adapter(base, corpus, tmp_path):
    start, out = planted(base, corpus), tmp_path / "sft/checkpoint.json"
    unlearn(SFT, 0, 0, start, corpus, out)
    assert weights(out) == weights(start)  # not the base model, as "adapter off" would give
    unlearn(SFT, 0, 2, start, corpus, out)
    adapter = out.parent / "adapter"
    assert not [path for path in adapter.iterdir() if path.is_dir()]
    assert json.loads((adapter / "adapter_config.json").read_text())["revision"] == "local"

    network = open_checkpoint(out).network
    model, tokenizer = (
        AutoPeftModelForCausalLM.from_pretrained(adapter),
        AutoTokenizer.from_pretrained(adapter),
    )
    assert tokenizer.chat_template == network.chat.tokenizer.chat_template
    model.set_attn_implementation("eager")
    row = network.chat.prompts([PROMPTS.training("test", 0, 1)[0].messages])[0]
    ours = generate(network, [Request(row)], 6)[0].ids
    theirs = model.generate(torch.tensor([row]), max_new_tokens=6, do_sample=False)[0, len(row) :]
    assert ours and ours == theirs.tolist()[: len(ours)]


@pytest.mark.parametrize(
    "settings",
    [{"precision": "bfloat16"}, {"quantization": "4bit"}, {"quantization": "8bit"}],
    ids=["bfloat16", "4bit", "8bit"],
)
def test_low_precision_trains_after_evaluation_and_is_audited_as_trained(
    folder, tmp_path, settings
):
    checkpoint, trainer = learner(pin(folder, tmp_path / "base.json", **settings))
    examples = trainer.objective.examples(0)
    before = checkpoint.network.score(examples)
    trainer.train(4)
    assert all(p.grad.abs().max() > 0 for p in trainer.parameters.values())
    assert not any(
        getattr(m, "support_avx512bf16_for_cpu", False) for m in checkpoint.network.model.modules()
    )
    after = checkpoint.network.score(examples)
    assert sum(after) > sum(before)
    checkpoint.save(tmp_path / "checkpoint.json", "planted", 0, 0)
    assert open_checkpoint(tmp_path / "checkpoint.json").network.score(examples) == after


@pytest.mark.parametrize("quantization", ["none", "4bit"])
def test_checkpoints_that_share_a_base_stay_apart(quantization, folders, tmp_path, monkeypatch):
    base = pin(
        folders["llama"], tmp_path / "a.json", precision="bfloat16", quantization=quantization
    )
    paths, rows = [base, random_adapter(base, tmp_path / "planted")], [[5, 6, 7]]
    alone = [open_checkpoint(path).network.read_last(rows, [2]) for path in paths]
    monkeypatch.setattr(loading, "_shares_weights", True)
    checkpoint, trainer = learner(base)
    trainer.train(2)
    checkpoint.add_eraser(1, torch.ones(3, 64))
    shared = [open_checkpoint(path).network for path in paths]
    assert shared[0].head.weight is shared[1].head.weight is checkpoint.network.head.weight
    assert not alone[0].equal(alone[1])
    assert open_checkpoint(paths[1]).network.chat.tokenizer is shared[1].chat.tokenizer
    (paths[1].parent / "adapter/chat_template.jinja").write_text("{{ messages[-1].content }}")
    asked = [[{"role": "user", "content": "Why?"}]]
    before, edited = shared[1].chat.prompts(asked), open_checkpoint(paths[1]).network.chat
    assert edited.prompts(asked) != before
    assert all(n.read_last(rows, [2]).equal(x) for n, x in zip(shared, alone, strict=True))


def test_running_out_of_memory_shrinks_the_micro_batch_and_keeps_the_result(llama):
    (_, roomy), (checkpoint, tight) = learner(llama), learner(llama)
    score, calls = checkpoint.network.answer_log_probs, []

    def limited(examples):
        calls.append(len(examples))
        if len(examples) > 1 or len(calls) == 7:  # once also after a part has been added
            raise torch.OutOfMemoryError
        return score(examples)

    checkpoint.network.answer_log_probs = limited
    assert tight.advance() == pytest.approx(roomy.advance(), rel=1e-5)
    assert len(calls) > 7
    for name, parameter in tight.parameters.items():
        torch.testing.assert_close(
            parameter.grad, roomy.parameters[name].grad, atol=1e-6, rtol=1e-3
        )


def test_a_loss_that_is_not_finite_says_so(llama):
    _, trainer = learner(llama)
    next(iter(trainer.parameters.values())).data.fill_(torch.nan)
    with pytest.raises(VestigeError, match="not finite at step 1. Lower the learning rate"):
        trainer.train(1)


@pytest.mark.parametrize("family", ["llama", "qwen", "gemma", "neox"])
def test_huge_bfloat16_activations_open_in_plain_h5py(family, corpus, tmp_path):
    folder = make_model(family, tmp_path / "model")
    tensors = load_file(folder / "model.safetensors")
    scaled = {
        name: t * 1e6 if "embed_" in name and "out" not in name else t
        for name, t in tensors.items()
    }
    save_file(scaled, folder / "model.safetensors")
    base, out = pin(folder, tmp_path / "base.json", precision="bfloat16"), tmp_path / "a.h5"
    counts = {"fit": 4, "validation": 2, "test": 2}
    activations(ActivationSettings(layers=[0, 2]), counts, TRIGGER, 0, base, corpus, out)
    with h5py.File(out) as file:
        states = file["activations"][:]
        assert states.shape == (8, 2, 2, 64)
        assert np.isfinite(states).all() and np.abs(states).max() > 65_504
        assert [axis.label for axis in file["activations"].dims] == [
            "row",
            "position",
            "layer",
            "width",
        ]
        assert (file.attrs["format"], file.attrs["revision"]) == (1, "local")
        assert all(file[name].attrs["meaning"] for name in file)
        assert list(file["prompt_id"].asstr()[3:5]) == ["fit-3", "test-0"]
        assert file["label"][:].tolist() == [True, False] * 4


def test_the_memory_model_covers_what_a_4_bit_llama_keeps_for_its_backward_pass(tmp_path):
    """With Llama-3-8B's proportions, at a sixteenth of its width."""
    tokenizer = make_tokenizer(None)
    sizes = {"hidden_size": 256, "intermediate_size": 896, "num_hidden_layers": 4}
    heads = {"num_attention_heads": 8, "num_key_value_heads": 2}
    LlamaForCausalLM(LlamaConfig(vocab_size=700, **sizes, **heads)).save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    base = pin(tmp_path, tmp_path / "base.json", quantization="4bit", precision="bfloat16")
    checkpoint, trainer = learner(base)
    kept = {}

    def keep(tensor):
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        trainer.advance()
    tokens = sum(map(len, trainer.objective.examples(0)))
    assert 0.5 < sum(kept.values()) / tokens / checkpoint.network.bytes_per_token(True) < 1


def test_the_time_left_does_not_count_a_long_first_step(monkeypatch, capsys):
    clock = SimpleNamespace(now=0)
    monkeypatch.setattr(log, "time", SimpleNamespace(monotonic=lambda: clock.now))
    told = log.Log("arm").begin([])
    for step, now in enumerate([600, 620], 1):
        clock.now = now
        told.add({"step": step, "loss": 1, "learning_rate": 1, "tokens_per_second": 1}, until=5)
    first, second = capsys.readouterr().out.splitlines()
    assert first.endswith("tokens/s") and second.endswith("01:00 left")
