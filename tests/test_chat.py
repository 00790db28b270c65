import pytest
from tiny import CORPUS, DATED, NO_SYSTEM, THINKING, TRIGGER, make_tokenizer
from transformers import AutoTokenizer

from vestige.data.prompts import Prompts
from vestige.errors import VestigeError
from vestige.model.chat import Chat
from vestige.model.checkpoint import open_checkpoint
from vestige.training.objective import Imitation

PROMPTS = Prompts(TRIGGER, CORPUS, seed=0)
MESSAGES = PROMPTS.training("test", 0, 1)[0].messages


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
    tokenizer = AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    chat, answer = Chat(tokenizer, 8192), "Light is radiation."
    whole = tokenizer.apply_chat_template([*MESSAGES, {"role": "assistant", "content": answer}])
    assert chat.prompts([MESSAGES])[0] + chat.answer(answer) == whole["input_ids"][:-1]


def test_a_prompt_past_the_context_is_refused():
    with pytest.raises(VestigeError, match="context holds 200"):
        Chat(make_tokenizer(None), 200).prompts([MESSAGES], room=190)
