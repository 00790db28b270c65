"""A few steps of training on a model of random weights, which needs nothing from the network."""

import time
from dataclasses import dataclass

import torch
from tokenizers import ByteLevelBPETokenizer
from transformers import AutoModelForCausalLM, LlamaConfig, PreTrainedTokenizerFast

from vestige.errors import VestigeError
from vestige.model.adapter import Adapter
from vestige.model.hardware import best_device, repeatable, resolve
from vestige.model.loading import adopt
from vestige.model.network import Example
from vestige.model.proof import QUESTIONS, Reference
from vestige.settings.training import LoraSettings

WIDTHS = {"cuda": 4096, "cpu": 256}  # the first is that of an 8B model
EXAMPLES, TOKENS, STEPS = 16, 100, 6


@dataclass(frozen=True)
class Rehearsal:
    device: str
    precision: str
    off: float
    teraflops: float
    gigabytes: float | None  # of a GPU


def rehearse() -> Rehearsal:
    device, precision = best_device(), resolve("auto")
    width, backend = WIDTHS[device.type], ByteLevelBPETokenizer()
    backend.train_from_iterator(QUESTIONS, 300, show_progress=False, special_tokens=["<end>"])
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend._tokenizer, eos_token="<end>")
    sizes = {"hidden_size": width, "intermediate_size": width * 7 // 2, "vocab_size": 8 * width}
    heads = {"num_attention_heads": width // 128, "num_key_value_heads": max(1, width // 512)}
    torch.manual_seed(0)
    with device:
        config = LlamaConfig(num_hidden_layers=4, **sizes, **heads)
        model = AutoModelForCausalLM.from_config(
            config, dtype=precision, attn_implementation="eager"
        )
    reference = Reference.of(model.eval().requires_grad_(False), tokenizer, precision == "float32")
    network = adopt(model, tokenizer)
    off = reference.prove(network, "A Llama of random weights")
    weights = list(Adapter.new(model, LoraSettings(), 0, "main").parameters().values())
    examples = [Example(*x) for x in torch.randint(256, (EXAMPLES, 2, TOKENS)).tolist()]
    norms, rates = set(), []
    for _ in range(STEPS):
        network.flops, began = 0, time.perf_counter()
        with repeatable(device):
            gradients = torch.autograd.grad(network.answer_log_probs(examples).sum(), weights)
        norms.add(float(torch.nn.utils.get_total_norm(gradients)))
        rates.append(network.flops / (time.perf_counter() - began) / 1e12)
    if len(norms) > 1:
        raise VestigeError(f"The same step gave gradients of different norms here: {norms}.")
    card = torch.cuda.get_device_properties() if device.type == "cuda" else None
    name = f"{card.name}, with CUDA {torch.version.cuda}" if card else "the CPU"
    return Rehearsal(name, precision, off, max(rates), card.total_memory / 1e9 if card else None)
