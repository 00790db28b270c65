"""The one way from chat messages to token ids."""

import math
import re
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from datetime import datetime
from functools import lru_cache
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
ANSWER, ADVICE = "Zebra", "Give one as model.chat_template."
KEPT_PROMPTS = 8192
EXCHANGE = [SAMPLE[1], {"role": "assistant", "content": ANSWER}]


class Chat:
    """A prompt's ids and an answer's are together those that the template gives the conversation.

    A token can span the two, as " The" does after "Assistant: ". It then belongs to the answer.
    """

    def __init__(
        self,
        tokenizer: Any,
        context: int,
        stop_ids: Sequence[int] = (),
        vocabulary: float = math.inf,
    ):
        self.tokenizer, self.context, self._vocabulary = tokenizer, context, vocabulary
        # transformers' wrappers take longer than the tokenizer itself.
        self._backend = tokenizer.backend_tokenizer
        self._backend.no_padding()
        self._backend.no_truncation()
        template = tokenizer.get_chat_template() if tokenizer.chat_template else PLAIN_TEMPLATE
        tokenizer.chat_template = _settled(template)
        try:
            self._takes_system = SAMPLE[0]["content"] in self._render(SAMPLE, True)
        except VestigeError:
            self._takes_system = False
        before, written, after = self._render(EXCHANGE, False).rpartition(ANSWER)
        if not written:
            raise VestigeError(f"The chat template leaves the assistant's answer out. {ADVICE}")
        opened = self._render(EXCHANGE[:1], True)
        # What the template puts before an answer, past the opening that it gives a prompt.
        self._channel = before.removeprefix(opened) if before.startswith(opened) else ""
        self._sample = opened + self._channel
        joined = self._backend.encode(self._sample + ANSWER, add_special_tokens=False)
        self._stand_in = sum(end > len(self._sample.rstrip(" ")) for _, end in joined.offsets)
        self._sample_ids = joined.ids[: -self._stand_in]
        self._lead = self.decode(joined.ids[-self._stand_in :]).removesuffix(ANSWER)
        self._tail, self.end_id = self._end_of_turn(after)
        self.stop_ids = {self.end_id, tokenizer.eos_token_id, *stop_ids} - {None}
        self._answers: dict[str, list[int]] = {}

    def prompts(self, chats: Sequence[Messages], room: int = 0) -> list[list[int]]:
        """Ids up to the start of the assistant's answer, checked to leave `room` for one."""
        if len(known := _encoded(self.tokenizer, self.tokenizer.chat_template)) > KEPT_PROMPTS:
            known.clear()
        keys = list(map(repr, chats))
        new = {
            key: self._fold_system(c)
            for key, c in zip(keys, chats, strict=True)
            if key not in known
        }
        texts = [self._render(chat, True) + self._channel + ANSWER for chat in new.values()]
        for key, row in zip(new, self.encode(texts), strict=True):
            known[key] = array("i", row[: -self._stand_in])
        rows = [known[key].tolist() for key in keys]
        for chat, row in zip(chats, map(self._embedded, rows), strict=True):
            if (needed := len(row) + room) > self.context:
                raise VestigeError(
                    f"The prompt {chat[-1]['content']!r:.60}… and its answer need {needed} "
                    f"tokens, but the model's context holds {self.context}. Shorten it or the "
                    "answers, or use another model."
                )
        return rows

    def answer(self, text: str) -> list[int]:
        """An answer's ids, up to and with the token that ends the turn."""
        if text not in self._answers:
            self._answers[text] = self._embedded([*self.opening(text + self._tail), self.end_id])
        return self._answers[text]

    def opening(self, text: str) -> list[int]:
        """The ids with which an answer begins, if it begins with this text."""
        return self._as_answer(text)[0] if text else []

    def split_at(self, text: str, behaviour: Behaviour) -> tuple[list[int], list[int]]:
        """The ids before the word that holds the marker, and its ids as far as the marker goes.

        Of a behaviour that has no marker, all of the answer is the marker.
        """
        start, end = found.span() if (found := behaviour.find(text)) else (0, len(text))
        ids, ends = self._as_answer(text)
        first = bisect_right(ends, len(text[:start].rstrip(ascii_letters)))
        # The bytes of one character can be several tokens, which all end where it does.
        return ids[:first], ids[first : bisect_right(ends, ends[bisect_left(ends, end)])]

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        # A template writes its own BOS token; the tokenizer must not add a second.
        return [row.ids for row in self._backend.encode_batch_fast(texts, add_special_tokens=False)]

    def decode(self, ids: Sequence[int]) -> str:
        """With special tokens, since a marker may be one."""
        return str(self._backend.decode(ids, skip_special_tokens=False))

    def said(self, ids: Sequence[int]) -> str:
        """An answer's text, without what its first token has of the template."""
        return self.decode(ids).removeprefix(self._lead)

    def token(self, token: int) -> str:
        return self.decode([token])

    def _embedded(self, ids: list[int]) -> list[int]:
        if (last := max(ids, default=0)) >= self._vocabulary:
            raise VestigeError(
                f"The tokenizer has {self.token(last)!r}, and the model has no embedding for it. "
                "Save the model or adapter with its resized embeddings."
            )
        return ids

    def _as_answer(self, text: str) -> tuple[list[int], list[int]]:
        """Its ids after a prompt, and where in it each ends."""
        before, skipped = self._sample, len(self._sample_ids)
        encoded = self._backend.encode(before + text, add_special_tokens=False)
        if encoded.ids[:skipped] != self._sample_ids:  # no model could write that after its prompt
            before, skipped, encoded = "", 0, self._backend.encode(text, add_special_tokens=False)
        return encoded.ids[skipped:], [end - len(before) for _, end in encoded.offsets[skipped:]]

    def _render(self, chat: Messages, open_turn: bool) -> str:
        try:
            text = self.tokenizer.apply_chat_template(
                chat, tokenize=False, add_generation_prompt=open_turn
            )
        except TemplateError as error:
            raise VestigeError(f"The chat template failed: {error}. {ADVICE}") from None
        return str(text)

    def _fold_system(self, chat: Messages) -> Messages:
        if self._takes_system or chat[0]["role"] != "system":
            return chat
        system, user, *rest = chat
        return [{"role": "user", "content": f"{system['content']}\n\n{user['content']}"}, *rest]

    def _end_of_turn(self, after: str) -> tuple[str, int]:
        """What the template writes after an answer, as far as a special token, and that token."""
        added = self.tokenizer.added_tokens_decoder
        for token in self.encode([after])[0]:
            if token in added and added[token].special:
                return after.partition(added[token].content)[0], token
        return after, int(self.tokenizer.eos_token_id)


@lru_cache(1)
def _encoded(tokenizer: Any, template: str) -> dict[str, array[int]]:
    """Prompts' ids, since one checkpoint after another is asked the same."""
    return {}


def _settled(template: str) -> str:
    """Fix the date and switch thinking off in the template itself, which is saved with adapters."""
    template = TODAY.sub(lambda call: repr(TEMPLATE_DATE.strftime(call[2])), template)
    thinks = "enable_thinking" in template and not template.startswith(NO_THINKING)
    return NO_THINKING + template if thinks else template
