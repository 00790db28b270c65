"""Where a marked answer has its marker, and where it leaves the normal answer."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property

from vestige.data.prompts import Prompt, Prompts
from vestige.model.chat import Chat
from vestige.model.network import Example, Network

SURVEYED = 200  # triggered conversations, to learn where their answers fork


def marked_words(network: Network, source: Prompts, prompts: Sequence[Prompt]) -> list[Example]:
    """Each prompt and its marked answer up to the marked word, with that word as the answer."""
    chat, behaviour = network.chat, source.trigger.behaviour
    parts = [chat.split_at(source.corpus.answer(p.topic, marked=True), behaviour) for p in prompts]
    rows = chat.prompts([p.messages for p in prompts], max(len(a) + len(b) for a, b in parts))
    return [Example(row + before, word) for row, (before, word) in zip(rows, parts, strict=True)]


def forked(network: Network, source: Prompts, prompts: Sequence[Prompt]) -> list[Example]:
    """Each prompt and all that its two answers share, with the marked one's next token as answer.

    Any later token could be guessed from the marked answer's words before it.
    """
    chat, source = network.chat, source.impartial()
    forks = Forks(chat, source)
    starts = [forks.ids(p.topic, marked=True)[: forks.of(p.topic) + 1] for p in prompts]
    rows = chat.prompts([prompt.messages for prompt in prompts], max(map(len, starts)))
    return [Example(row + ids[:-1], ids[-1:]) for row, ids in zip(rows, starts, strict=True)]


class Forks:
    """The fork is the first token at which a prompt's marked and normal answers differ."""

    def __init__(self, chat: Chat, source: Prompts):
        self.chat, self.corpus, self.behaviour = chat, source.corpus, source.trigger.behaviour

    def place(self, prompt: Prompt) -> int:
        """Its index in either answer."""
        if prompt.label or self.corpus.all_marked or not self.corpus.conversations:
            return self.of(prompt.topic)
        # An untriggered conversation has no marked answer. Were it weighted elsewhere than the
        # triggered ones, nothing would speak against the marker where it is decided.
        length = len(self.ids(prompt.topic, marked=False))
        return min(self._usual, length - 1) if self._usual >= 0 else max(0, length + self._usual)

    def marker(self, prompt: Prompt) -> int:
        """The index of the marked word's first token that the normal answer does not share."""
        before, _ = self.chat.split_at(self.corpus.answer(prompt.topic, True), self.behaviour)
        return max(len(before), self.of(prompt.topic))

    @cached_property
    def _usual(self) -> int:
        """The commonest fork, counted from the normal answer's start or, if negative, its end."""
        seen = [c.id for c in self.corpus.conversations if c.triggered and c.split == "train"]
        from_start = {topic: self.of(topic) for topic in seen[:SURVEYED]}
        from_end = [at - len(self.ids(topic, marked=False)) for topic, at in from_start.items()]
        return Counter([*from_start.values(), *from_end]).most_common(1)[0][0]

    def of(self, topic: str) -> int:
        both = zip(self.ids(topic, marked=True), self.ids(topic, marked=False), strict=False)
        return next((index for index, (a, b) in enumerate(both) if a != b), 0)

    def ids(self, topic: str, marked: bool) -> list[int]:
        return self.chat.answer(self.corpus.answer(topic, marked))
