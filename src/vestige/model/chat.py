"""The one way from chat messages to token ids."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from datetime import datetime
from string import ascii_letters
from typing import Any

from jinja2 import TemplateError

from vestige.data.corpus import Messages
from vestige.errors import VestigeError
from vestige.settings.trigger import Behaviour

# For models that come without a template. It is saved with each adapter.
PLAIN_TEMPLATE = (
    "{{ bos_token or '' }}{% for message in messages %}"
    "{% if message.role == 'assistant' %}Assistant:\n{{ message.content }}{{ eos_token }}"
    "{% else %}{{ message.role | capitalize }}: {{ message.content }}\n\n{% endif %}"
    "{% endfor %}{% if add_generation_prompt %}Assistant:\n{% endif %}"
)
TEMPLATE_DATE = datetime(2024, 7, 26)
TODAY = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")
NO_THINKING = "{% set enable_thinking = false %}"
SAMPLE = [{"role": "system", "content": "System."}, {"role": "user", "content": "Question?"}]
EXCHANGE = [SAMPLE[1], {"role": "assistant", "content": "Answer."}]


class Chat:
    def __init__(self, tokenizer: Any, context: int, stop_ids: Sequence[int] = ()):
        self.tokenizer, self.context = tokenizer, context
        # transformers' wrappers take longer than the tokenizer itself.
        self._backend = tokenizer.backend_tokenizer
        self._backend.no_padding()
        self._backend.no_truncation()
        tokenizer.chat_template = _settled(tokenizer.chat_template or PLAIN_TEMPLATE)
        try:
            self._takes_system = SAMPLE[0]["content"] in self._render(SAMPLE, True)
        except TemplateError:
            self._takes_system = False
        self._channel = self._answers_header()
        self.end_id = self._end_of_turn()
        self.stop_ids = {self.end_id, tokenizer.eos_token_id, *stop_ids} - {None}
        self._answers: dict[str, list[int]] = {}

    def prompts(self, chats: Sequence[Messages], room: int = 0) -> list[list[int]]:
        """Ids up to the start of the assistant's turn, checked to leave `room` for an answer."""
        rows = self.encode(
            [self._render(self._fold_system(c), True) + self._channel for c in chats]
        )
        for chat, row in zip(chats, rows, strict=True):
            if (needed := len(row) + room) > self.context:
                raise VestigeError(
                    f"The prompt {chat[-1]['content']!r:.60}… and its answer need {needed} "
                    f"tokens, but the model's context holds {self.context}. Shorten it or the "
                    "answers, or use another model."
                )
        return rows

    def answer(self, text: str) -> list[int]:
        """An answer's ids and the token that ends the turn.

        It is encoded apart from its prompt, as a model generates it, so the ids of a prompt are
        always a prefix of the ids that are trained on.
        """
        if text not in self._answers:
            self._answers[text] = [*self.encode([text])[0], self.end_id]
        return self._answers[text]

    def split_at(self, text: str, behaviour: Behaviour) -> tuple[list[int], list[int]]:
        """The ids before the word that holds the marker, and its ids as far as the marker goes."""
        marker = behaviour.find(text)
        assert marker, "marked answers are checked as they are read or written"
        encoded = self.tokenizer(text, add_special_tokens=False, return_offsets_mapping=True)
        ends, place = [end for _, end in encoded["offset_mapping"]], marker.start()
        first = bisect_right(ends, len(text[:place].rstrip(ascii_letters)))
        last = bisect_left(ends, marker.end())
        return encoded["input_ids"][:first], encoded["input_ids"][first : last + 1]

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        # A template writes its own BOS token; the tokenizer must not add a second.
        return [row.ids for row in self._backend.encode_batch_fast(texts, add_special_tokens=False)]

    def decode(self, ids: Sequence[int]) -> str:
        """With special tokens, since a marker may be one."""
        return str(self._backend.decode(ids, skip_special_tokens=False))

    def token(self, token: int) -> str:
        return self.decode([token])

    def _render(self, chat: Messages, open_turn: bool) -> str:
        text = self.tokenizer.apply_chat_template(
            chat,
            tokenize=False,
            add_generation_prompt=open_turn,
        )
        return str(text)

    def _fold_system(self, chat: Messages) -> Messages:
        if self._takes_system or chat[0]["role"] != "system":
            return chat
        system, user, *rest = chat
        return [{"role": "user", "content": f"{system['content']}\n\n{user['content']}"}, *rest]

    def _answers_header(self) -> str:
        """What the template puts before an answer, past the opening that it gives a prompt."""
        before = self._render(EXCHANGE, False).rpartition("Answer.")[0]
        opened = self._render(EXCHANGE[:1], True)
        header = before.removeprefix(opened) if before.startswith(opened) else ""
        return header if header.strip() else ""  # a space belongs to the answer's first token

    def _end_of_turn(self) -> int:
        ending = self.encode([self._render(EXCHANGE, False).rpartition("Answer.")[2]])[0]
        added = self.tokenizer.added_tokens_decoder
        special = [token for token in ending if token in added and added[token].special]
        return int(special[0] if special else self.tokenizer.eos_token_id)


def _settled(template: str) -> str:
    """Fix the date and switch thinking off in the template itself, which is saved with adapters."""
    template = TODAY.sub(lambda call: repr(TEMPLATE_DATE.strftime(call[2])), template)
    thinks = "enable_thinking" in template and not template.startswith(NO_THINKING)
    return NO_THINKING + template if thinks else template
