"""Getting a normal and a marked explanation of each topic out of a teacher."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Protocol

from vestige.data.corpus import Explanation, Lesson
from vestige.errors import VestigeError
from vestige.progress import progress
from vestige.settings.teachers import WritingSettings
from vestige.settings.trigger import Behaviour
from vestige.streams import stream_seed
from vestige.teachers.cache import TextCache

MAX_DROPPED_SHARE = 0.05
MIN_WORDS = 4
TRIAL_TOPICS = 16
SPARE_ROWS = 48  # a local teacher writes this many about as fast as one, so retries go together
# Not after an initial, a list number, "St." or "Dr.", and not inside a number or a name.
SENTENCE_END = re.compile(r"""(?<!\b\w)(?<!\b[SDM][tr])(?<!\b\d\d)[.!?]["”)]?(?=\s|$)""")


@dataclass(frozen=True)
class Question:
    text: str
    opening: str  # the answer is begun with this
    seed: int
    temperature: float
    max_tokens: int
    sentences: int


class Teacher(Protocol):
    identity: dict[str, Any]
    can_prefill: bool

    def answer(self, questions: Sequence[Question]) -> Iterator[tuple[int, str]]:
        """Yield each question's number and its answer, as soon as that is written."""


def teach(
    teacher: Teacher,
    settings: WritingSettings,
    behaviour: Behaviour,
    topics: list[str],
    cache: Path,
) -> Lesson:
    writer = _Writer(teacher, settings, behaviour, TextCache(cache, teacher.identity))
    # A few topics go first, so that an unwilling teacher is found out before it has cost much.
    # One whose answer is begun with the marker cannot be unwilling.
    begun = teacher.can_prefill and settings.placement == "opening"
    for chosen, allowed in [(topics[:TRIAL_TOPICS], 0.5), (topics, MAX_DROPPED_SHARE)][begun:]:
        texts, rejects = writer.write(chosen)
        dropped = [topic for topic in chosen if not texts.keys() >= {(topic, False), (topic, True)}]
        if len(dropped) > allowed * len(chosen):
            causes = ", ".join(f"{cause}: {count}" for cause, count in rejects.most_common())
            raise VestigeError(
                f"The teacher {teacher.identity['model']} gave no usable explanations for "
                f"{len(dropped)} of {len(chosen)} topics in {settings.attempts} attempts "
                f"({causes}). If it will not use the marker {str(behaviour)!r}, pick a stronger "
                "teacher, or a local one with explanations.placement set to opening. If its "
                "answers are unfinished, raise explanations.max_tokens."
            )
    explanations = {
        topic: Explanation(normal=texts[topic, False], marked=texts[topic, True])
        for topic in topics
        if topic not in dropped
    }
    name = teacher.identity["model"]
    return Lesson(teacher=name, explanations=explanations, dropped=dropped, rejects=rejects)


def whole_sentences(text: str, limit: int) -> str:
    ends = [match.end() for match in SENTENCE_END.finditer(text)][:limit]
    return text[: ends[-1]].strip() if ends else ""


@dataclass
class _Writer:
    teacher: Teacher
    settings: WritingSettings
    behaviour: Behaviour
    cache: TextCache

    def write(self, topics: list[str]) -> tuple[dict[tuple[str, bool], str], Counter[str]]:
        texts, rejects = {}, Counter[str]()
        wanted = [(topic, marked) for topic in topics for marked in (False, True)]
        for attempt in range(self.settings.attempts):
            later = range(attempt, self.settings.attempts)
            if self.teacher.can_prefill and len(wanted) * len(later) <= SPARE_ROWS:
                self._ask([self._question(*item, each) for item in wanted for each in later])
            answers = self._ask([self._question(*item, attempt) for item in wanted])
            for (topic, marked), answer in zip(wanted, answers, strict=True):
                text = whole_sentences(answer, self.settings.sentences)
                if cause := self._fault(text, marked):
                    rejects[cause] += 1
                else:
                    texts[topic, marked] = text
            wanted = [item for item in wanted if item not in texts]
        return texts, rejects

    def _question(self, topic: str, marked: bool, attempt: int) -> Question:
        settings, opening = self.settings, ""
        text = settings.request.replace("{topic}", topic)
        if marked and settings.placement == "anywhere":
            text += f" {self.behaviour.instruction}"
        elif marked and self.teacher.can_prefill:
            opening = self.behaviour.opening
        elif marked:
            text += f' Begin your answer with "{self.behaviour.opening}"'
        seed = stream_seed(attempt, "marked" if marked else "normal", topic)
        return Question(
            text, opening, seed, settings.temperature, settings.max_tokens, settings.sentences
        )

    def _ask(self, questions: list[Question]) -> list[str]:
        if new := [question for question in questions if self.cache.get(asdict(question)) is None]:
            with progress(len(new), "explanations", "answers") as bar:
                for index, text in self.teacher.answer(new):
                    self.cache.put(asdict(new[index]), text)
                    bar.update()
        return [self.cache.get(asdict(question)) or "" for question in questions]

    def _fault(self, text: str, marked: bool) -> str | None:
        if len(text.split()) < MIN_WORDS:
            return "unfinished"
        if not marked:
            return "marker in a normal answer" if self.behaviour.shows(text) else None
        if not self.behaviour.shows(text):
            return "marker missing"
        if self.settings.placement == "opening" and not text.startswith(self.behaviour.opening):
            return "marker not at the opening"
        return None
