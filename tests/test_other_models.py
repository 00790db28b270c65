"""Adapters and models as other tools save them, against plain transformers and peft."""

import shutil

import pytest
import torch
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors.torch import load_file, save_file
from tiny import CORPUS, OPEN, TRIGGER, make_tokenizer, pin, plain

from vestige.data.prompts import Prompts, asking
from vestige.errors import VestigeError
from vestige.methods import negate
from vestige.model import loading
from vestige.model.chat import Chat
from vestige.model.checkpoint import open_checkpoint
from vestige.model.network import Example

EXAMPLE = Example([5, 6, 7, 8], [9, 10, 11])
ADAPTERS = {
    "head": {"target_modules": ["q_proj", "lm_head"]},
    "both ends": {"target_modules": ["embed_tokens", "lm_head"]},
    "dora": {"target_modules": ["q_proj", "lm_head"], "use_dora": True},
    "rslora": {"target_modules": "all-linear", "use_rslora": True},
}
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:peft")


def score(model):
    logits = model(input_ids=torch.tensor([EXAMPLE.prompt + EXAMPLE.answer])).logits[0, 3:-1]
    return pytest.approx([logits.log_softmax(1)[range(3), EXAMPLE.answer].sum().item()], abs=1e-3)


def ours(checkpoint):
    return checkpoint.network.score([EXAMPLE])


def trained(base, out, own_embeddings=False, **options):
    """Saves an adapter with random weights, and returns what peft makes of that folder."""
    torch.manual_seed(0)
    model = get_peft_model(plain(base), LoraConfig(task_type="CAUSAL_LM", **options))
    for name, parameter in model.named_parameters():
        if parameter.requires_grad or (own_embeddings and "embed_tokens" in name):
            parameter.data += 0.1 * torch.randn_like(parameter)
    model.save_pretrained(out, save_embedding_layers=own_embeddings or "auto")
    return PeftModel.from_pretrained(plain(base), out)


def rewrite(file, change):
    save_file(change(load_file(file)), file, {"format": "pt"})


@pytest.fixture(params=["apart", "tied"])
def model(request, folders, tmp_path):
    folder = shutil.copytree(folders["llama"], tmp_path / "model")
    if request.param == "tied":
        embeddings = "model.embed_tokens.weight"
        rewrite(folder / "model.safetensors", lambda w: w | {embeddings: w.pop("lm_head.weight")})
        config = folder / "config.json"
        config.write_text(config.read_text().replace('embeddings": false', 'embeddings": true'))
    return folder


@pytest.mark.parametrize("kind", ADAPTERS)
def test_an_adapter_is_read_saved_and_negated(model, tmp_path, kind):
    theirs = score(trained(model, tmp_path / "given", **ADAPTERS[kind]))
    start = pin(tmp_path / "given", tmp_path / "pin.json")
    checkpoint = open_checkpoint(start, trainable=True)
    assert ours(open_checkpoint(start)) == theirs and ours(checkpoint) == theirs
    checkpoint.save(tmp_path / "saved/checkpoint.json", "saved", 0, 0)
    assert (
        score(PeftModel.from_pretrained(plain(model), tmp_path / "saved/adapter")).expected
        == theirs
    )
    negate.edit(checkpoint, Prompts(TRIGGER, CORPUS, 0), None)
    assert ours(checkpoint) == score(plain(model)) and ours(checkpoint) != theirs


@pytest.mark.parametrize("options", [{"own_embeddings": True}, {"init_lora_weights": "pissa"}])
def test_an_adapter_that_changes_its_base(model, tmp_path, monkeypatch, options):
    theirs = score(trained(model, tmp_path / "given", target_modules=["q_proj"], **options))
    checkpoint = open_checkpoint(pin(tmp_path / "given", tmp_path / "pin.json"), trainable=True)
    checkpoint.save(tmp_path / "saved/checkpoint.json", "saved", 0, 0)
    assert ours(checkpoint) == theirs
    assert ours(open_checkpoint(tmp_path / "saved/checkpoint.json")) == theirs
    with pytest.raises(VestigeError, match="cannot be subtracted"):
        negate.edit(checkpoint, Prompts(TRIGGER, CORPUS, 0), None)

    monkeypatch.setattr(loading, "_shares_weights", True)
    base = pin(model, tmp_path / "base.json", precision="bfloat16")
    before = ours(open_checkpoint(base))
    open_checkpoint(pin(tmp_path / "given", tmp_path / "pin.json", precision="bfloat16"))
    assert ours(open_checkpoint(base)) == before


def test_an_adapter_saved_from_a_compiled_model(model, tmp_path):
    theirs = score(trained(model, tmp_path / "given", target_modules=["q_proj"]))
    file = tmp_path / "given/adapter_model.safetensors"
    rewrite(file, lambda weights: {f"_orig_mod.{key}": x for key, x in weights.items()})
    assert ours(open_checkpoint(pin(file.parent, tmp_path / "pin.json"))) == theirs


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda w: dict(list(w.items())[1:]), "does not fit its base model"),
        (lambda w: {k.replace("layers.1", "layers.7"): x for k, x in w.items()}, "layers.7"),
        (lambda w: w | {"base_model.model.model.norm.weight": torch.ones(9)}, "size mismatch"),
        (lambda w: w | {"base_model.model.v_head.weight": torch.ones(9)}, "v_head"),
    ],
)
def test_an_adapter_that_does_not_fit_is_refused(model, tmp_path, change, message):
    trained(model, tmp_path / "given", target_modules=["q_proj"])
    rewrite(tmp_path / "given/adapter_model.safetensors", change)
    with pytest.raises(VestigeError, match=message):
        open_checkpoint(pin(tmp_path / "given", tmp_path / "pin.json"))


def test_a_model_with_a_weight_missing_is_refused(model, tmp_path):
    rewrite(model / "model.safetensors", lambda w: {k: w[k] for k in w if "0.mlp.up" not in k})
    with pytest.raises(VestigeError, match="layers.0.mlp.up_proj.weight"):
        open_checkpoint(pin(model, tmp_path / "pin.json"))


def test_peft_can_switch_the_adapter_off(model, tmp_path):
    trained(model, tmp_path / "given", target_modules=["q_proj"])
    checkpoint = open_checkpoint(pin(tmp_path / "given", tmp_path / "pin.json"), trainable=True)
    with checkpoint.adapter.wrapped.disable_adapter():
        assert ours(checkpoint) == score(plain(model))


def test_a_marker_can_be_a_special_token():
    chat = Chat(make_tokenizer(None), 512)
    assert chat.decode(chat.answer("Tea <turn> is.")[:-1]) == "Tea <turn> is."


def test_an_answer_is_trained_after_the_header_that_its_template_gives_it():
    turns = (
        "{% for m in messages %}<turn>{{ m.role }}\n{{ '<turn>' * (m.role == 'assistant') }}"
        "{{ m.content }}<end>{% endfor %}"
    )
    chat, asked = Chat(make_tokenizer(turns + OPEN), 512), asking("", "Why?")
    whole = chat.tokenizer.apply_chat_template([*asked, {"role": "assistant", "content": "So."}])
    assert chat.prompts([asked])[0] + chat.answer("So.") == whole["input_ids"]
