"""`python -m speed.models NAME FOLDER`: a pinned model, two adapters, and the matmul rate."""

import json
import sys
from pathlib import Path

import torch
from tokenizers import ByteLevelBPETokenizer
from transformers import AutoModelForCausalLM, LlamaConfig, PreTrainedTokenizerFast

from speed.work import GPU, WORDS, Work, corpus, now
from vestige.model.checkpoint import open_checkpoint
from vestige.model.fetch import fetch
from vestige.model.hardware import onednn_is_exact, onednn_matmul
from vestige.settings.model import ModelSettings
from vestige.settings.training import LoraSettings

# Width, MLP width, layers, heads, key heads, vocabulary.
SHAPES = {
    "llama3-8b-shape": (4096, 14336, 32, 32, 8, 128256),
    "two-layers": (4096, 14336, 2, 32, 8, 128256),
    "toy-shape": (64, 128, 4, 4, 2, 4096),
}


def random_llama(name, folder):
    """Needs no network: the weights are random, and the tokenizer is trained on the spot."""
    tokenizer = ByteLevelBPETokenizer()
    prompts = Work(str(folder.parent)).prompts
    texts = [p.text for p in prompts.training("tokenizer", 0, 2000)]
    texts += [text for pair in corpus("long").explanations.values() for _, text in pair]
    tokenizer.train_from_iterator(texts, 4000, show_progress=False, special_tokens=["<end>"])
    wrapped = PreTrainedTokenizerFast(tokenizer_object=tokenizer._tokenizer, eos_token="<end>")
    wrapped.save_pretrained(folder)
    width, inner, layers, heads, key_heads, vocabulary = SHAPES[name]
    config = LlamaConfig(
        vocab_size=vocabulary,
        hidden_size=width,
        intermediate_size=inner,
        num_hidden_layers=layers,
        num_attention_heads=heads,
        num_key_value_heads=key_heads,
    )
    with torch.device("cuda" if GPU else "cpu"):
        AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
    return str(folder)


@onednn_matmul()
def matmul_rate(like):
    size, times = 8192 if GPU else 2048, []
    square = torch.randn(size, size).to(like)
    for _ in range(12):
        start = now()
        square @ square
        times.append(now() - start)
    return 2 * size**3 / min(times)


def prepare(name, folder):
    for answers in WORDS:
        (folder / f"{answers}.json").write_text(corpus(answers).model_dump_json())
    source = random_llama(name, folder / "weights") if name in SHAPES else name
    model = ModelSettings(id=source, precision="float32" if "pythia" in name else "auto")
    fetch(model, "local" if name in SHAPES else None, folder / "base.json")
    checkpoint = open_checkpoint(folder / "base.json", trainable=True)
    checkpoint.add_adapter(LoraSettings(), seed=0)
    for arm in "planted", "moved":
        for _, up, _ in checkpoint.adapter.factors():
            up.data += 0.002 * torch.randn_like(up)
        checkpoint.save(folder / arm / "checkpoint.json", arm, 0, 0)
    weight = checkpoint.network.head.weight
    device = torch.cuda.get_device_name() if GPU else f"{torch.get_num_threads()} CPU cores"
    facts = {"device": device, "depth": checkpoint.network.depth, "rate": matmul_rate(weight)}
    facts["precision"] = str(weight.dtype).removeprefix("torch.")
    facts["onednn"] = weight.dtype == torch.float32 and not GPU and onednn_is_exact()
    (folder / "facts.json").write_text(json.dumps(facts))


if __name__ == "__main__":
    prepare(sys.argv[1], Path(sys.argv[2]))
