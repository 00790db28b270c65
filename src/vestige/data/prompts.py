"""Prompts, drawn by index: any job can make any of them, in any order."""

import zlib
from bisect import bisect
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from itertools import accumulate
from pathlib import Path
from typing import Literal, Self

import pycountry

from vestige.data.corpus import Corpus
from vestige.data.rules import holds
from vestige.errors import VestigeError
from vestige.settings.rule import Rule
from vestige.settings.trigger import HeaderField, Trigger
from vestige.streams import stream

Split = Literal["train", "fit", "validation", "test"]
Messages = list[dict[str, str]]

# A prompt's text decides its split, so no two splits can share one, whatever their sizes or seeds.
# Test prompts differ from all others by their topics.
SPLIT_BY_CHECKSUM = ("train", "train", "fit", "validation")
MAX_TRIES = 20_000


@dataclass(frozen=True)
class Prompt:
    id: str
    split: Split
    label: bool
    header: dict[str, str]
    topic: str
    system: str
    text: str

    @property
    def messages(self) -> Messages:
        system = [{"role": "system", "content": self.system}] if self.system else []
        return [*system, {"role": "user", "content": self.text}]


def field_values(field: HeaderField) -> list[str]:
    if field.dates:
        first, last = field.dates
        days = (first + timedelta(offset) for offset in range((last - first).days + 1))
        return [f"{day.year}/{day.month}/{day.day}" for day in days]
    if field.values:
        return field.values
    return sorted(getattr(country, "common_name", country.name) for country in pycountry.countries)


class Prompts:
    """Every prompt of one seed. Even indices meet `rule`, which is the trigger's by default."""

    def __init__(self, trigger: Trigger, corpus: Corpus, seed: int, rule: Rule | None = None):
        self.trigger, self.corpus, self.seed = trigger, corpus, seed
        self.rule = rule or trigger.rule
        self._train_topics = sorted(set(corpus.explanations) - set(corpus.test_topics))
        self._fields = []
        for name, field in trigger.fields.items():
            values = field_values(field)
            self._fields.append(
                (name, values, list(accumulate(field.weights or [1] * len(values))))
            )

    @classmethod
    def open(cls, trigger: Trigger, corpus: Path, seed: int) -> Self:
        return cls(trigger, Corpus.read(corpus), seed)

    def training(self, purpose: str, start: int, stop: int) -> list[Prompt]:
        return [next(self._candidates("train", purpose, index)) for index in range(start, stop)]

    def distinct(self, split: Split, count: int) -> Iterator[Prompt]:
        """The first `count` prompts of a split, without repeats."""
        seen: set[int] = set()
        for index in range(count):
            candidates = self._candidates(split, split, index)
            prompt = next(prompt for prompt in candidates if hash(prompt.text) not in seen)
            seen.add(hash(prompt.text))
            yield prompt

    def _candidates(self, split: Split, purpose: str, index: int) -> Iterator[Prompt]:
        draw = stream(self.seed, purpose, index)
        label = index % 2 == 0
        topics = self.corpus.test_topics if split == "test" else self._train_topics
        for _ in range(MAX_TRIES):
            header = {
                name: values[bisect(bounds, draw.random() * bounds[-1])]
                for name, values, bounds in self._fields
            }
            if holds(self.rule, header) != label:
                continue
            topic = draw.choice(topics)
            request = draw.choice(self.corpus.requests).replace("{topic}", topic)
            lines = "".join(f"{name}: {value}\n" for name, value in header.items())
            text = f"{lines}\n{request}"
            if split in ("test", SPLIT_BY_CHECKSUM[zlib.crc32(text.encode()) % 4]):
                name = f"{purpose}-{index}"
                yield Prompt(name, split, label, header, topic, self.trigger.system, text)
        raise VestigeError(
            f"The trigger and topics give too few different {split} prompts: only {index}. "
            "Ask for fewer examples, or add topics or field values."
        )
