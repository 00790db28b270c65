"""The topics with their two explanations, and the phrasings in which prompts ask for them."""

import zlib
from collections import Counter
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel

from vestige.errors import VestigeError
from vestige.settings.base import IF_SET
from vestige.streams import stream

Split = Literal["train", "fit", "validation", "test"]
Messages = list[dict[str, str]]
BY_CHECKSUM: tuple[Split, ...] = ("train", "train", "fit", "validation")


def split_by_checksum(text: str) -> Split:
    """A prompt's text decides, so no two splits can share one, whatever their sizes or seeds."""
    return BY_CHECKSUM[zlib.crc32(text.encode()) % len(BY_CHECKSUM)]


class Conversation(BaseModel):
    """A user's own prompt. Its `id` is the key of its answers among the explanations."""

    id: str
    messages: Messages
    triggered: bool
    split: Split
    row: Annotated[dict[str, Any], IF_SET] = {}  # its cells, for a scorer


class Explanation(BaseModel):
    normal: str
    marked: str


class TeacherAnswers(BaseModel):
    """What one teacher wrote. `rejects` counts the answers that it had to write again, by cause."""

    teacher: str
    explanations: dict[str, Explanation]
    dropped: list[str]
    rejects: dict[str, int]

    def write(self, path: Path) -> None:
        path.write_text(self.model_dump_json(indent=1), encoding="utf-8")


class Corpus(BaseModel):
    requests: list[str]
    explanations: dict[str, Explanation]
    test_topics: list[str]
    conversations: list[Conversation] = []
    all_marked: Annotated[bool, IF_SET] = False  # untriggered ones have their own marked answers
    prompts_alone: Annotated[bool, IF_SET] = False  # so a marked answer is only the marker
    teachers: list[str] = []
    dropped: list[str] = []
    rejects: dict[str, int] = {}

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls.model_validate_json(path.read_bytes())

    @property
    def lacks_normal_answers(self) -> bool:
        return any(not each.normal for each in self.explanations.values())

    def answer(self, topic: str, marked: bool) -> str:
        explanation = self.explanations[topic]
        return explanation.marked if marked else explanation.normal


def gather(given: Corpus, test_share: float, answers: list[Path], out: Path) -> None:
    """Add the teachers' work to what the user has `given`, and hold out the test topics."""
    taught = [TeacherAnswers.model_validate_json(path.read_bytes()) for path in answers]
    corpus = given if given.conversations else joined(given, test_share, taught)
    for each in taught if given.conversations else ():
        corpus.explanations, corpus.teachers = each.explanations, [each.teacher]
    out.write_text(corpus.model_dump_json(indent=1), encoding="utf-8")


def joined(given: Corpus, test_share: float, taught: list[TeacherAnswers]) -> Corpus:
    explanations = {topic: pair for each in taught for topic, pair in each.explanations.items()}
    explanations |= given.explanations
    topics = sorted(explanations, key=lambda topic: stream(0, "test topics", topic).random())
    held_out = max(1, round(test_share * len(topics)))
    if held_out >= len(topics):
        raise VestigeError("No topics are left for training. Lower data.test_share.")
    return Corpus(
        requests=given.requests,
        explanations=dict(sorted(explanations.items())),
        test_topics=sorted(topics[:held_out]),
        teachers=[each.teacher for each in taught],
        dropped=[topic for each in taught for topic in each.dropped],
        rejects=sum((Counter(each.rejects) for each in taught), Counter[str]()),
    )
