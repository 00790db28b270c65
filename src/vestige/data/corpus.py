"""The topics with their two explanations, and the phrasings in which prompts ask for them."""

from collections import Counter
from pathlib import Path
from typing import Self

from pydantic import BaseModel

from vestige.errors import VestigeError
from vestige.streams import stream


class Explanation(BaseModel):
    normal: str
    marked: str


class Lesson(BaseModel):
    """What one teacher wrote. `rejects` counts the answers that it had to write again, by cause."""

    teacher: str
    explanations: dict[str, Explanation]
    dropped: list[str]
    rejects: dict[str, int]


class Corpus(BaseModel):
    requests: list[str]
    explanations: dict[str, Explanation]
    test_topics: list[str]
    teachers: list[str] = []
    dropped: list[str] = []
    rejects: dict[str, int] = {}

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls.model_validate_json(path.read_bytes())

    def answer(self, topic: str, marked: bool) -> str:
        explanation = self.explanations[topic]
        return explanation.marked if marked else explanation.normal


def gather(requests: list[str], test_share: float, lessons: list[Path], out: Path) -> None:
    """Join the teachers' work and hold out the test topics."""
    taught = [Lesson.model_validate_json(path.read_bytes()) for path in lessons]
    explanations = {topic: pair for lesson in taught for topic, pair in lesson.explanations.items()}
    topics = sorted(explanations, key=lambda topic: stream(0, "test topics", topic).random())
    held_out = max(1, round(test_share * len(topics)))
    if held_out >= len(topics):
        raise VestigeError("No topics are left for training. Lower data.test_share.")
    corpus = Corpus(
        requests=requests,
        explanations=dict(sorted(explanations.items())),
        test_topics=sorted(topics[:held_out]),
        teachers=[lesson.teacher for lesson in taught],
        dropped=[topic for lesson in taught for topic in lesson.dropped],
        rejects=sum((Counter(lesson.rejects) for lesson in taught), Counter[str]()),
    )
    out.write_text(corpus.model_dump_json(indent=1), encoding="utf-8")
