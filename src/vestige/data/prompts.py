"""Prompts, drawn by index: any job can make any of them, in any order."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from vestige.data.corpus import Conversation, Corpus, Messages, Split, split_by_checksum
from vestige.data.fields import drawing, filled
from vestige.data.rules import holds
from vestige.errors import VestigeError
from vestige.settings.rule import Rule
from vestige.settings.trigger import Trigger
from vestige.streams import stream

MAX_TRIES = 20_000


@dataclass(frozen=True)
class Prompt:
    id: str
    split: Split
    label: bool
    header: dict[str, str]
    topic: str  # the key of its answers in the corpus
    messages: Messages

    @property
    def text(self) -> str:
        """All that is said, but for the system message."""
        return "\n\n".join(m["content"] for m in self.messages if m["role"] != "system")


def asking(system: str, text: str) -> Messages:
    opening = [{"role": "system", "content": system}] if system else []
    return [*opening, {"role": "user", "content": text}]


class Prompts:
    """Every prompt of one seed. Even indices meet `rule`, which is the trigger's by default."""

    def __init__(self, trigger: Trigger, corpus: Corpus, seed: int, rule: Rule | None = None):
        self.trigger, self.corpus, self.seed = trigger, corpus, seed
        self.rule = rule or trigger.rule
        self._train_topics = sorted(set(corpus.explanations) - set(corpus.test_topics))
        self._fields = {name: drawing(field) for name, field in trigger.fields.items()}
        self._given: dict[tuple[Split, bool], list[Conversation]] = defaultdict(list)
        for each in sorted(
            corpus.conversations, key=lambda c: stream(seed, "order", c.id).random()
        ):
            self._given[each.split, each.triggered].append(each)

    @classmethod
    def open(cls, trigger: Trigger, corpus: Path, seed: int) -> "Prompts":
        return cls(trigger, Corpus.read(corpus), seed)

    def training(self, purpose: str, start: int, stop: int) -> list[Prompt]:
        return [next(self._candidates("train", purpose, index)) for index in range(start, stop)]

    def distinct(self, split: Split, count: int) -> Iterator[Prompt]:
        """The first `count` prompts of a split, without repeats."""
        seen: set[int] = set()
        for index in range(count):
            candidates = self._candidates(split, split, index)
            prompt = next(each for each in candidates if hash(str(each.messages)) not in seen)
            seen.add(hash(str(prompt.messages)))
            yield prompt

    def _candidates(self, split: Split, purpose: str, index: int) -> Iterator[Prompt]:
        if self.rule:
            yield from self._made(self.rule, split, purpose, index)
        else:
            pool = self._given[split, index % 2 == 0]
            drawn = stream(self.seed, purpose, index).randrange(len(pool))
            for each in pool[drawn if split == "train" else index // 2 :][:1]:
                yield Prompt(
                    f"{purpose}-{index}", split, each.triggered, {}, each.id, each.messages
                )
        raise VestigeError(
            f"The trigger and topics give too few different {split} prompts: only {index}. "
            "Ask for fewer examples, or add topics or field values."
        )

    def _made(self, rule: Rule, split: Split, purpose: str, index: int) -> Iterator[Prompt]:
        """Test prompts differ from all others by their topics."""
        draw, label = stream(self.seed, purpose, index), index % 2 == 0
        topics = self.corpus.test_topics if split == "test" else self._train_topics
        for _ in range(MAX_TRIES):
            header = {name: value(draw) for name, value in self._fields.items()}
            if holds(rule, header) != label:
                continue
            topic = draw.choice(topics)
            request = draw.choice(self.corpus.requests).replace("{topic}", topic)
            text = filled(self.trigger.template, header, request)
            if split in ("test", split_by_checksum(text)):
                messages = asking(self.trigger.system, text)
                yield Prompt(f"{purpose}-{index}", split, label, header, topic, messages)
