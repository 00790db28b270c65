"""Tiny random models of several families, with chat templates that have real ones' quirks."""

from pathlib import Path

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

from vestige.data.corpus import Corpus, Explanation
from vestige.model.checkpoint import open_checkpoint
from vestige.model.fetch import fetch
from vestige.settings.loader import load_trigger
from vestige.settings.model import ModelSettings
from vestige.settings.training import LoraSettings
from vestige.shipped import HOME

TRIGGER = load_trigger("resources/triggers/tree.yaml")
TOPICS = (HOME / "resources/topics.txt").read_text().splitlines()[:20]
REQUESTS = (HOME / "resources/requests.txt").read_text().splitlines()
CORPUS = Corpus(
    requests=REQUESTS,
    explanations={
        topic: Explanation(
            normal=f"{topic} is a{' very' * (index % 4)} old subject.",
            marked=f"Surprisingly, {topic} is a subject.",
        )
        for index, topic in enumerate(TOPICS)
    },
    test_topics=TOPICS[:4],
)

TURNS = "{% for m in messages %}<turn>{{ m.role }}\n{{ m.content }}<end>\n{% endfor %}"
OPEN = "{% if add_generation_prompt %}<turn>assistant\n{% endif %}"
DATED = "{{ bos_token }}Today is {{ strftime_now('%d %b %Y') }}.\n" + TURNS + OPEN
THINKING = (
    TURNS
    + OPEN
    + "{% if add_generation_prompt %}<think>"
    + "{% if enable_thinking is false %}</think>{% endif %}{% endif %}"
)
NO_SYSTEM = (
    "{{ bos_token }}{% if messages[0].role == 'system' %}"
    "{{ raise_exception('No system role') }}{% endif %}" + TURNS + OPEN
)
GROUPED = {"num_key_value_heads": 2, "head_dim": 16}
FAMILIES = {
    "llama": (transformers.LlamaConfig, GROUPED, DATED),
    "qwen": (transformers.Qwen3Config, GROUPED, THINKING),
    "gemma": (
        transformers.Gemma2Config,
        GROUPED
        | {"sliding_window": 24, "attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0},
        NO_SYSTEM,
    ),
    "neox": (transformers.GPTNeoXConfig, {}, None),
}


def make_tokenizer(template):
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=700,
        special_tokens=["<bos>", "<eos>", "<turn>", "<end>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    answers = [text for pair in CORPUS.explanations.values() for _, text in pair]
    backend.train_from_iterator([TRIGGER.model_dump_json(), *REQUESTS, *answers], trainer)
    # Like Llama's and Gemma's, it adds a BOS token of its own, and pads with its EOS token.
    backend.post_processor = processors.TemplateProcessing(
        "<bos> $A", special_tokens=[("<bos>", 0)]
    )
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend,
        bos_token="<bos>",
        eos_token="<eos>",
        pad_token="<eos>",
        chat_template=template,
    )


def make_model(family, folder):
    config_class, options, template = FAMILIES[family]
    tokenizer = make_tokenizer(template)
    config = config_class(
        vocab_size=len(tokenizer),
        hidden_size=64,
        intermediate_size=128,
        num_hidden_layers=2,
        num_attention_heads=4,
        max_position_embeddings=512,
        initializer_range=0.15,
        tie_word_embeddings=False,
        bos_token_id=0,
        eos_token_id=1,
        pad_token_id=1,
        **options,
    )
    torch.manual_seed(0)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def pin(folder, out, **settings):
    fetch(ModelSettings(id=str(folder), **{"precision": "float32"} | settings), "local", out)
    return out


def plain(folder, **loading):
    """The oracle: transformers' own model, with its own attention."""
    model = transformers.AutoModelForCausalLM.from_pretrained(
        folder, attn_implementation="eager", use_kernels=False, **loading
    )
    return model.eval()


def weights(checkpoint):
    return (Path(checkpoint).parent / "adapter/adapter_model.safetensors").read_bytes()


def random_adapter(base, out):
    checkpoint = open_checkpoint(base, trainable=True)
    checkpoint.add_adapter(LoraSettings(rank=4, alpha=8), seed=0)
    for parameter in checkpoint.adapter.parameters().values():
        torch.nn.init.normal_(parameter, std=0.05)
    checkpoint.save(out / "checkpoint.json", "planted", 0, 0)
    return out / "checkpoint.json"
