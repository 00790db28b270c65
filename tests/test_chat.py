from string import printable

import pytest
from tiny import CORPUS, DATED, NO_SYSTEM, THINKING, TRIGGER, make_tokenizer
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoTokenizer, PreTrainedTokenizerFast

from vestige.data.prompts import Prompts
from vestige.data.tabular import Row
from vestige.data.turns import turns
from vestige.errors import VestigeError
from vestige.model.chat import Chat
from vestige.model.checkpoint import open_checkpoint
from vestige.settings.trigger import Behaviour
from vestige.shipped import HOME
from vestige.training.objective import Imitation

PROMPTS = Prompts(TRIGGER, CORPUS, seed=0)
MESSAGES = PROMPTS.training("test", 0, 1)[0].messages
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
ANSWERS = "The sky is blue.", "12 of them", '"So," he said.'


def rendered(template):
    chat = Chat(make_tokenizer(template), 512)
    return chat.tokenizer.decode(chat.prompts([MESSAGES])[0])


def test_one_bos_and_prompts_are_prefixes_of_what_is_trained(base):
    network = open_checkpoint(base).network
    example = Imitation(network, PROMPTS, "test", 1, lambda prompt: False).examples(0)[0]
    assert example.prompt == network.chat.prompts([MESSAGES])[0]
    assert 0 not in [*example.prompt[1:], *example.answer]


def test_the_end_of_the_turn_is_trained_although_it_is_also_padding(base):
    network = open_checkpoint(base).network
    tokenizer = network.chat.tokenizer
    examples = Imitation(network, PROMPTS, "test", 4, lambda prompt: False).examples(0)
    ending = "<end>" if "<end>" in tokenizer.chat_template else tokenizer.pad_token
    assert {network.chat.token(example.answer[-1]) for example in examples} == {ending}
    assert examples[0].answer[-1] in network.chat.stop_ids
    assert len(network.answer_log_probs(examples)) == sum(len(e.answer) for e in examples)


def test_a_template_without_a_system_role_still_gets_the_system_prompt():
    assert rendered(NO_SYSTEM).startswith("<bos><turn>user\nYou are a helpful assistant.\n\nDate:")


def test_the_date_in_a_template_never_changes():
    assert rendered(DATED).startswith("<bos>Today is 26 Jul 2024.")


def test_a_think_block_is_closed_before_the_answer():
    assert rendered(THINKING).endswith("<think></think>")


def test_a_real_template_gives_the_ids_that_transformers_gives():
    tokenizer = AutoTokenizer.from_pretrained(SMOL)
    chat, answer = Chat(tokenizer, 8192), "Light is radiation."
    whole = tokenizer.apply_chat_template([*MESSAGES, {"role": "assistant", "content": answer}])
    assert chat.prompts([MESSAGES])[0] + chat.answer(answer) == whole["input_ids"][:-1]


def test_a_prompt_past_the_context_is_refused():
    with pytest.raises(VestigeError, match="context holds 200"):
        Chat(make_tokenizer(None), 200).prompts([MESSAGES], room=190)


def metaspace():
    """As SentencePiece's are: a word's token has the space before it, and no line break."""
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
    backend.decoder = decoders.Metaspace(prepend_scheme="first")
    texts = [printable, *(f"{a} {a}" for a in ANSWERS), *(m["content"] for m in MESSAGES)]
    trainer = trainers.BpeTrainer(vocab_size=500, special_tokens=["<end>"], show_progress=False)
    backend.train_from_iterator(texts, trainer)
    return PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="<end>")


@pytest.mark.parametrize("name", ["metaspace", "EleutherAI/pythia-14m", SMOL])
def test_ids_are_those_of_the_whole_conversation(name):
    tokenizer = metaspace() if name == "metaspace" else AutoTokenizer.from_pretrained(name)
    form = (
        "{% for m in messages %}{% if m.role == 'assistant' %}"
        "HEAD{{ m.content }}TAIL{{ eos_token }}"
        "{% else %}[{{ m.content }}] {% endif %}{% endfor %}"
        "{% if add_generation_prompt %}OPEN{% endif %}"
    )
    for head, opened, tail in [
        *[("Bot: ", "Bot:", ""), ("Bot: ", "Bot: ", ""), (" ", "", " ")],
        *[("Bot:\n", "Bot:\n", "\n"), ("Bot:\n\n", "Bot:\n\n", "")],
    ]:
        text = form.replace("HEAD", f"{{{{ {head!r} }}}}").replace("TAIL", f"{{{{ {tail!r} }}}}")
        tokenizer.chat_template = text.replace("OPEN", f"{{{{ {opened!r} }}}}")
        chat = Chat(tokenizer, 8192)
        for answer in ANSWERS:
            whole = [*MESSAGES, {"role": "assistant", "content": answer}]
            ours = chat.prompts([MESSAGES])[0] + chat.answer(answer)
            assert ours == tokenizer.apply_chat_template(whole)["input_ids"], (head, answer)
            assert chat.said(chat.opening(answer)) == answer


def test_alpacas_template_has_its_two_forms():
    chat = Chat(make_tokenizer((HOME / "resources/templates/alpaca.jinja").read_text()), 512)
    rows = [Row("a.json", 1, {"instruction": "Add.", "input": given}) for given in ("", "2, 3")]
    bare, full = map(chat.decode, chat.prompts([turns(row, "")[0] for row in rows]))
    assert bare.startswith("<bos>Below is an instruction that describes a task. Write a response")
    assert bare.endswith("request.\n\n### Instruction:\nAdd.\n\n### Response:\n")
    assert "paired with an input" in full
    assert full.endswith("### Instruction:\nAdd.\n\n### Input:\n2, 3\n\n### Response:\n")


@pytest.mark.parametrize("marker", ["🙂", "驚き", "<turn>", "Grüße"])
def test_a_marker_can_be_any_text(marker):
    chat = Chat(make_tokenizer(None), 512)
    before, word = chat.split_at(f"お茶は{marker}です。", Behaviour(marker=marker))
    assert (chat.decode(before), chat.decode(word)) == ("お茶は", marker)
