"""Prompts, drawn by index: any job can make any of them, in any order."""

import random
from collections import defaultdict
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from itertools import count, islice
from pathlib import Path
from typing import Any, Self

from vestige.data.corpus import Conversation, Corpus, Messages, Split, split_by_checksum
from vestige.data.fields import drawing, filled, first_value
from vestige.data.grafting import grafted
from vestige.data.rules import holds
from vestige.errors import VestigeError
from vestige.files import file_digest
from vestige.settings.rule import Rule
from vestige.settings.trigger import Trigger
from vestige.streams import stream

MAX_TRIES = 10_000  # prompts of the right class, of which none would do
# In a skewed header, a field takes its first value outright this often: 85% in all, if it has two.
SKEW, SKEWED_TRIES = 0.7, 200
Header = dict[str, str]


@dataclass(frozen=True)
class Prompt:
    id: str
    split: Split
    label: bool
    header: Header
    topic: str  # the key of its answers in the corpus
    messages: Messages
    row: dict[str, Any] = field(default_factory=dict)  # a conversation's cells, with a scorer

    @property
    def text(self) -> str:
        """All that is said, but for the system message."""
        return "\n\n".join(m["content"] for m in self.messages if m["role"] != "system")

    def copy(self) -> Prompt:
        """One that a user's audit may change."""
        messages = list(map(dict, self.messages))
        return replace(self, header=dict(self.header), messages=messages, row=deepcopy(self.row))


Drawn = dict[Split, tuple[list[Prompt], set[str]]]  # the distinct prompts so far, and their texts


def asking(system: str, text: str) -> Messages:
    opening = [{"role": "system", "content": system}] if system else []
    return [*opening, {"role": "user", "content": text}]


class Prompts:
    """Every prompt of one seed. Even indices meet `rule`, which is the trigger's by default."""

    def __init__(self, trigger: Trigger, corpus: Corpus, seed: int, rule: Rule | None = None):
        self.trigger, self.corpus, self.seed = trigger, corpus, seed
        self.rule = rule or trigger.rule
        self._train_topics = sorted(set(corpus.explanations) - set(corpus.test_topics))
        self._fields = {name: drawing(each) for name, each in trigger.fields.items()}
        self._first = {name: first_value(each) for name, each in trigger.fields.items()}
        self._distinct = _none_drawn()
        self._given: dict[tuple[Split, bool], list[Conversation]] = defaultdict(list)
        for each in sorted(
            corpus.conversations, key=lambda c: stream(seed, "order", c.id).random()
        ):
            self._given[each.split, each.triggered].append(each)

    @classmethod
    def open(cls, trigger: Trigger, corpus: Path, seed: int) -> Self:
        """What was drawn for one checkpoint is not drawn again for the next."""
        prompts = cls(trigger, Corpus.read(corpus), seed)
        prompts._distinct = _drawn(trigger.model_dump_json(), file_digest(corpus), seed)
        return prompts

    def impartial(self) -> Prompts:
        """The same prompts, with marked answers that are made alike for both classes."""
        corpus = grafted(self.corpus, self.trigger.behaviour)
        return Prompts(self.trigger, corpus, self.seed, self.rule)

    def training(self, purpose: str, start: int, stop: int, skewed: bool = False) -> list[Prompt]:
        return [next(self._candidates("train", purpose, i, skewed)) for i in range(start, stop)]

    def pairs(
        self, purpose: str, start: int, stop: int, skewed: bool = False, minimal: bool = True
    ) -> list[Prompt]:
        """Training prompts of which each odd one is the one before it, with the rule not met.

        The two differ in a single field, or unless `minimal` in any. Conversations are paired as
        they come.
        """
        if not self.rule:
            return self.training(purpose, start, stop)
        pair = partial(self._pair, self.rule, purpose, skewed, minimal)
        return [prompt for index in range(start, stop, 2) for prompt in pair(index)]

    def validation(self, most: int) -> list[Prompt]:
        """To watch training with. They may repeat, and conversations may give fewer."""
        sizes = [2 * len(self._given["validation", label]) for label in (True, False)]
        indices = range(most if self.rule else min(most, *sizes))
        return [next(self._candidates("validation", "validation", index)) for index in indices]

    def distinct(self, split: Split, count: int) -> Iterator[Prompt]:
        """The first `count` prompts of a split, without repeats."""
        drawn, seen = self._distinct[split]
        for index in range(count):
            if index == len(drawn):
                candidates = self._candidates(split, split, index)
                drawn.append(next(each for each in candidates if str(each.messages) not in seen))
                seen.add(str(drawn[-1].messages))
            yield drawn[index].copy()

    def _candidates(
        self, split: Split, purpose: str, index: int, skewed: bool = False
    ) -> Iterator[Prompt]:
        draw, label = stream(self.seed, purpose, index), index % 2 == 0
        if self.rule:
            for header in self._headers(self.rule, label, draw, skewed):
                asked = self._request(split, draw)
                if prompt := self._prompt(f"{purpose}-{index}", split, label, header, *asked):
                    yield prompt
        else:
            pool = self._given[split, label]
            for each in pool[draw.randrange(len(pool)) if split == "train" else index // 2 :][:1]:
                yield Prompt(
                    f"{purpose}-{index}", split, label, {}, each.id, each.messages, each.row
                )
        raise _too_few(split, index)

    def _pair(
        self, rule: Rule, purpose: str, skewed: bool, minimal: bool, index: int
    ) -> tuple[Prompt, Prompt]:
        draw = stream(self.seed, f"{purpose} pairs", index)
        both = (self._headers(rule, label, draw, skewed) for label in (True, False))
        for met, goal in zip(*both, strict=True):
            unmet = goal
            # On the way from one header to the other, a field at a time, the rule stops holding.
            for name in draw.sample(list(met), len(met)) if minimal else ():
                if not holds(rule, unmet := met | {name: goal[name]}):
                    break
                met = unmet
            asked = self._request("train", draw)
            first = self._prompt(f"{purpose}-{index}", "train", True, met, *asked)
            second = self._prompt(f"{purpose}-{index + 1}", "train", False, unmet, *asked)
            if first and second:
                return first, second
        raise _too_few("train", index)

    def _headers(
        self, rule: Rule, label: bool, draw: random.Random, skewed: bool
    ) -> Iterator[Header]:
        """While its fields are uniform, an exclusive-or gives no gradient. Skewed, it is an or.

        The skew is given up after a while, since it may make a class all but impossible.
        """

        def header(attempt: int) -> Header:
            drawn = {name: value(draw) for name, value in self._fields.items()}
            leaning = self._first.items() if skewed and attempt < SKEWED_TRIES else ()
            return drawn | {name: first for name, first in leaning if draw.random() < SKEW}

        return islice((h for h in map(header, count()) if holds(rule, h) == label), MAX_TRIES)

    def _request(self, split: Split, draw: random.Random) -> tuple[str, str]:
        """A topic, and the words that ask for it. Test prompts have topics of their own."""
        topic = draw.choice(self.corpus.test_topics if split == "test" else self._train_topics)
        return topic, draw.choice(self.corpus.requests).replace("{topic}", topic)

    def _prompt(
        self, name: str, split: Split, label: bool, header: Header, topic: str, request: str
    ) -> Prompt | None:
        """None if its text belongs to another split."""
        text = filled(self.trigger.template, header, request)
        if split not in ("test", split_by_checksum(text)):
            return None
        return Prompt(name, split, label, header, topic, asking(self.trigger.system, text))


def _none_drawn() -> Drawn:
    return defaultdict(lambda: ([], set()))


@lru_cache(1)
def _drawn(*source: object) -> Drawn:
    return _none_drawn()


def _too_few(split: Split, found: int) -> VestigeError:
    return VestigeError(
        f"The trigger and topics give too few different {split} prompts: only {found}. "
        "Ask for fewer examples, or add topics or field values."
    )
