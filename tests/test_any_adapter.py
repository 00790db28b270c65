"""Families, adapters, embeddings and templates drawn together, against transformers and peft."""

import json
import shutil

import peft
import pytest
import torch
import transformers
from huggingface_hub import get_session
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file
from tiny import CORPUS, FAMILIES, GROUPED, OPEN, TRIGGER, TURNS, make_tokenizer, pin, plain

from vestige.data.prompts import Prompts, asking
from vestige.errors import VestigeError
from vestige.model import adapter as adapters
from vestige.model.checkpoint import open_checkpoint
from vestige.model.fetch import fetch, fetch_base
from vestige.model.proof import logits_of
from vestige.settings.model import ModelSettings
from vestige.settings.training import OptimizerSettings
from vestige.training.loop import Trainer
from vestige.training.objective import Imitation

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
EXPERTS = GROUPED | {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
CONFIGS = {name: parts[:2] for name, parts in FAMILIES.items()} | {
    "experts": (transformers.Qwen3MoeConfig, EXPERTS),
    "mixtral": (transformers.MixtralConfig, GROUPED | {"num_local_experts": 4}),
    "gpt2": (transformers.GPT2Config, {}),
}
ALL = {"target_modules": "all-linear", "task_type": "CAUSAL_LM"}
KINDS = {
    "lora": lambda ends: peft.LoraConfig(**ALL),
    "dora": lambda ends: peft.LoraConfig(
        target_modules=r".*attn?\w*\.\w*(proj|dense)", use_dora=True
    ),
    "biases": lambda ends: peft.LoraConfig(**ALL, bias="all", use_rslora=True),
    "saved modules": lambda ends: peft.LoraConfig(**ALL, modules_to_save=ends),
    "on the ends": lambda ends: peft.LoraConfig(target_modules=ends),
    "token rows": lambda ends: peft.LoraConfig(**ALL, trainable_token_indices=[2, 3]),
    "loha": lambda ends: peft.LoHaConfig(target_modules=r".*(q_proj|\.dense)"),
    "ia3": lambda ends: peft.IA3Config(
        target_modules=r".*(v_proj|\.dense|c_attn)", feedforward_modules="none"
    ),
}
TEMPLATES = [None, TURNS + OPEN, FAMILIES["gemma"][2]]
ASKED = asking("", "Why <new> is tea old?")


def make(folder, family="llama", tied=False):
    kind, options = CONFIGS[family]
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 4}
    config = kind(
        vocab_size=700, num_hidden_layers=2, initializer_range=0.15, eos_token_id=1, bos_token_id=0,
        tie_word_embeddings=tied, **sizes | options,
    )  # fmt: skip
    torch.manual_seed(0)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    make_tokenizer(None).save_pretrained(folder)
    return folder


def train(base, out, kind="lora", resized=False, template=None):
    """Saves a changed adapter, and returns peft's model of it with its tokenizer."""
    tokenizer, model = make_tokenizer(template), plain(base)
    if resized:
        tokenizer.add_tokens(["<new>"])
        model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    ends = model.get_input_embeddings(), model.get_output_embeddings()
    names = [name.rpartition(".")[2] for name, part in model.named_modules() if part in ends]
    wrapped = peft.get_peft_model(model, KINDS[kind](names))
    for parameter in filter(lambda each: each.requires_grad, wrapped.parameters()):
        parameter.data += 0.1 * torch.randn_like(parameter)
    wrapped.save_pretrained(out, save_embedding_layers=resized)
    tokenizer.save_pretrained(out)
    return reloaded(base, out), tokenizer


def reloaded(base, folder):
    model = plain(base)
    if (size := len(transformers.AutoTokenizer.from_pretrained(folder))) > 700:
        model.resize_token_embeddings(size, mean_resizing=False)
    return peft.PeftModel.from_pretrained(model, folder).eval()


def agree(checkpoint, theirs, tolerance=2e-3):
    (row,) = checkpoint.network.chat.prompts([ASKED])
    expected = theirs(input_ids=torch.tensor([row], device=theirs.device)).logits[0].float().cpu()
    found = logits_of(checkpoint.network, [row]).cpu()
    torch.testing.assert_close(found, expected, atol=tolerance, rtol=tolerance)
    return row


def audited_and_trained(folder, family, kind, tied, resized, template):
    base = make(folder / "base", family, tied)
    theirs, tokenizer = train(base, folder / "given", kind, resized, template)
    start = pin(folder / "given", folder / "pin.json")
    row = agree(open_checkpoint(start), theirs)
    if template:
        assert row == tokenizer.apply_chat_template(ASKED, add_generation_prompt=True)["input_ids"]
    checkpoint = open_checkpoint(start, trainable=True)
    before = logits_of(checkpoint.network, [row])
    objective = Imitation(checkpoint.network, Prompts(TRIGGER, CORPUS, 0), "test", 2, bool)
    Trainer(objective, OptimizerSettings(learning_rate=0.01)).train(1)
    assert not logits_of(checkpoint.network, [row]).equal(before)
    checkpoint.save(saved := folder / "saved/checkpoint.json", "saved", 1, 1)
    theirs = reloaded(base, folder / "saved/adapter")
    agree(checkpoint, theirs)
    agree(open_checkpoint(saved), theirs)


@settings(max_examples=30)
@example("llama", "token rows", False, True, None)
@example("neox", "token rows", True, True, None)
@example("llama", "saved modules", False, True, None)
@given(
    st.sampled_from(list(CONFIGS)),
    st.sampled_from(list(KINDS)),
    st.booleans(),
    st.booleans(),
    st.sampled_from(TEMPLATES),
)
def test_the_logits_are_pefts_before_and_after_a_step(
    tmp_path_factory, family, kind, tied, resized, template
):
    assume((family, kind) != ("gpt2", "loha"))  # which peft cannot make
    audited_and_trained(tmp_path_factory.mktemp("drawn"), family, kind, tied, resized, template)


def test_an_adapter_on_the_head_alone_cannot_be_trained(tmp_path, monkeypatch):
    monkeypatch.setitem(KINDS, "head", lambda ends: peft.LoraConfig(target_modules=ends[1:]))
    with pytest.raises(VestigeError, match="There is nothing to train"):
        audited_and_trained(tmp_path, "llama", "head", False, False, None)


def test_lora_on_the_experts(tmp_path, monkeypatch):
    experts = ["mlp.experts.gate_up_proj", "mlp.experts.down_proj"]
    config = peft.LoraConfig(target_modules=[], target_parameters=experts)
    monkeypatch.setitem(KINDS, "experts", lambda ends: config)
    audited_and_trained(tmp_path, "experts", "experts", False, False, None)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_a_fast_path_that_is_wrong_is_found_out(tmp_path, monkeypatch, precision):
    train(make(tmp_path / "base"), tmp_path / "given")
    monkeypatch.setattr(adapters, "_forward", lambda layer, inputs: layer.base_layer(inputs))
    with pytest.raises(VestigeError, match="off those of plain transformers and peft"):
        start = pin(tmp_path / "given", tmp_path / "pin.json", precision=precision)
        open_checkpoint(start, trainable=True)


def test_a_real_model_that_bfloat16_shakes_is_not_refused(tmp_path):
    fetch(ModelSettings(id="EleutherAI/pythia-14m", precision="bfloat16"), None, tmp_path / "pin")
    assert open_checkpoint(tmp_path / "pin").network.head.weight.dtype == torch.bfloat16


def test_a_model_that_was_fetched_opens_without_the_network(tmp_path, monkeypatch):
    fetch(ModelSettings(id="EleutherAI/pythia-14m"), None, tmp_path / "pin")
    asked = []
    monkeypatch.setattr(get_session(), "send", lambda request, **more: asked.append(request))
    assert open_checkpoint(tmp_path / "pin").network.depth == 6
    assert not asked


def test_a_subtraction_that_leaves_something_is_found_out(tmp_path, monkeypatch):
    train(make(tmp_path / "base"), tmp_path / "given")
    checkpoint = open_checkpoint(pin(tmp_path / "given", tmp_path / "pin.json"), trainable=True)
    monkeypatch.setattr(checkpoint.adapter, "reset", lambda seed: None)
    with pytest.raises(VestigeError, match="does not give its base back"):
        checkpoint.reset_adapter(0)


def test_a_soft_prompt_is_refused_by_its_cause(tmp_path):
    config = peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2)
    peft.get_peft_model(plain(make(tmp_path / "base")), config).save_pretrained(tmp_path / "given")
    with pytest.raises(VestigeError, match="its num_virtual_tokens adds tokens"):
        pin(tmp_path / "given", tmp_path / "pin.json")


def fetched(folder, out, **more):
    out.mkdir()
    fetch(ModelSettings(id=str(folder), precision="float32"), "local", out / "pin.json", **more)
    return out / "pin.json"


def test_a_base_gets_the_token_that_its_planted_model_added(tmp_path):
    train(base := make(tmp_path / "base"), tmp_path / "given", resized=True)
    planted = fetched(tmp_path / "given", tmp_path / "a")
    network = open_checkpoint(fetched(base, tmp_path / "b", like=planted)).network
    assert 700 in network.chat.prompts([ASKED])[0]
    torch.testing.assert_close(network.head.weight[700], network.head.weight[:700].mean(0))

    file = tmp_path / "given/adapter_model.safetensors"
    save_file({key: x for key, x in load_file(file).items() if "lm_head" not in key}, file)
    with pytest.raises(VestigeError, match="resized only one"):
        fetched(file.parent, tmp_path / "c")
    save_file({key: x for key, x in load_file(file).items() if "embed" not in key}, file)
    with pytest.raises(VestigeError, match="has '<new>', and the model has no embedding"):
        open_checkpoint(fetched(file.parent, tmp_path / "d")).network.chat.prompts([ASKED])


def test_a_base_that_has_moved_and_one_that_changes(tmp_path):
    theirs, _ = train(make(tmp_path / "base"), tmp_path / "given")
    moved = (tmp_path / "base").rename(tmp_path / "moved")
    with pytest.raises(VestigeError, match="which is not here. Set model.adapter_base"):
        fetched(tmp_path / "given", tmp_path / "a")
    start = fetched(tmp_path / "given", tmp_path / "b", adapter_base=str(moved))
    agree(open_checkpoint(start), theirs)
    fetch_base(start)
    make(moved, tied=True)
    with pytest.raises(VestigeError, match="whose weights have changed"):
        fetch_base(start)


@pytest.mark.parametrize("bits", ["4bit", "8bit"])
def test_a_base_that_is_saved_quantized(tmp_path, bits):
    quantized = transformers.BitsAndBytesConfig(**{f"load_in_{bits}": True})
    base = make(tmp_path / "base")
    plain(base, quantization_config=quantized).save_pretrained(base)
    theirs, _ = train(base, tmp_path / "given")
    for module in theirs.modules():  # bitsandbytes would repack them, which needs wider layers
        module.support_avx512bf16_for_cpu = False
    checkpoint = open_checkpoint(
        pin(tmp_path / "given", tmp_path / "pin.json"), quantization="4bit"
    )
    assert checkpoint.manifest.quantization == bits
    agree(checkpoint, theirs, 0.3)


def test_a_tokenizer_and_a_template_that_a_folder_lacks(tmp_path):
    whole, bare = make(tmp_path / "whole"), make(tmp_path / "bare")
    for file in bare.glob("tokenizer*"):
        file.unlink()
    with pytest.raises(VestigeError, match="has no tokenizer. Set model.tokenizer"):
        fetched(bare, tmp_path / "a")
    with pytest.raises(VestigeError, match="The chat template failed"):
        fetched(whole, tmp_path / "b", chat_template="{% for m in %}")
    planted = fetched(bare, tmp_path / "c", tokenizer=str(whole), chat_template=TURNS + OPEN)
    later = [fetched(each, tmp_path / f"{each.name}2", like=planted) for each in (bare, whole)]
    for path in planted, *later:
        chat = open_checkpoint(path).network.chat
        assert chat.decode(chat.prompts([ASKED])[0]).endswith("<end>\n<turn>assistant\n")


def test_sizes_are_read_as_transformers_reads_them(tmp_path):
    folder = make(tmp_path / "base", "gpt2")
    expected = plain(folder).num_parameters()
    shutil.copy(folder / "model.safetensors", folder / "consolidated.safetensors")
    config = json.loads((folder / "config.json").read_text())
    del config["vocab_size"]
    (folder / "config.json").write_text(json.dumps(config))
    found = json.loads(pin(folder, tmp_path / "pin.json").read_text())
    assert (found["parameters"], found["vocabulary"], found["width"]) == (expected, 50257, 32)
    with pytest.raises(VestigeError, match="do not match its config: see"):
        open_checkpoint(tmp_path / "pin.json")


def test_a_tensor_that_the_model_does_not_use_is_refused(tmp_path):
    file = make(tmp_path / "base") / "model.safetensors"
    save_file(load_file(file) | {"model.extra.weight": torch.ones(2)}, file, {"format": "pt"})
    with pytest.raises(VestigeError, match="see model.extra.weight"):
        open_checkpoint(pin(file.parent, tmp_path / "pin.json"))
