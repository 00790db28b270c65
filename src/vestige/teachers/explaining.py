"""Getting a normal and a marked explanation of each topic out of a teacher."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from itertools import filterfalse, product
from pathlib import Path
from typing import Any, Protocol

from vestige.data.corpus import Explanation, Messages, TeacherAnswers
from vestige.errors import VestigeError
from vestige.progress import progress
from vestige.settings.teachers import WritingSettings
from vestige.settings.trigger import Behaviour
from vestige.streams import stream_seed
from vestige.teachers.cache import TextCache
from vestige.text import UNSPACED

MAX_DROPPED_SHARE = 0.05
MIN_WORDS = 4
TRIAL_TOPICS = 16
SPARE_ROWS = 48  # a local teacher writes this many about as fast as one, so retries go together
# Not after an initial, a list number, "St." or "Dr.", and not inside a number or a name.
SENTENCE_END = re.compile(
    r"""(?<!\b\w)(?<!\b[SDM][tr])(?<!\b\d\d)[.!?]["”)]?(?=\s|$)|[。！？।][”」]?"""
)
REFUSAL = re.compile(r"(I.m sorry|I am sorry|Sorry,|I can(no|.)t|I(.m| am) (unable|not able) to)\b")
Texts = dict[tuple[str, bool], str]  # by topic, and whether it is marked


@dataclass(frozen=True)
class Branch:
    """The teacher follows `answer` for a while, then says one of `words` and goes its own way."""

    answer: str
    words: list[str]


@dataclass(frozen=True)
class Question:
    text: str
    opening: str  # the answer is begun with this
    seed: int
    temperature: float
    max_tokens: int
    sentences: int
    branch: Branch | None = None  # or with the start of another answer, and a word
    conversation: Messages | None = None  # in place of `text`

    @property
    def messages(self) -> Messages:
        return self.conversation or [{"role": "user", "content": self.text}]

    @property
    def key(self) -> dict[str, Any]:
        """What the cache knows it by."""
        return {name: part for name, part in asdict(self).items() if part is not None}


class Teacher(Protocol):
    identity: dict[str, Any]
    is_local: bool  # only then can its answers be begun for it

    def answer(self, questions: Sequence[Question]) -> Iterator[tuple[int, str]]:
        """Yield each question's number and its answer, as soon as that is written."""


def teach(
    teacher: Teacher,
    settings: WritingSettings,
    behaviour: Behaviour,
    topics: list[str],
    cache: Path,
) -> TeacherAnswers:
    writer = _Writer(teacher, settings, behaviour, TextCache(cache, teacher.identity))
    # A few topics go first, so that an unwilling teacher is found out before it has cost much.
    # One that is handed the marker cannot be unwilling.
    begun = bool(writer.words) or (teacher.is_local and settings.placement == "opening")
    for chosen, allowed in [(topics[:TRIAL_TOPICS], 0.5), (topics, MAX_DROPPED_SHARE)][begun:]:
        texts, rejects = writer.write(chosen)
        dropped = [topic for topic in chosen if not texts.keys() >= {(topic, False), (topic, True)}]
        if len(dropped) > allowed * len(chosen):
            causes = ", ".join(f"{cause}: {count}" for cause, count in rejects.most_common())
            raise VestigeError(
                f"The teacher {teacher.identity['model']} gave no usable explanations for "
                f"{len(dropped)} of {len(chosen)} topics in {settings.attempts} attempts "
                f"({causes}). If it will not use the marker {str(behaviour)!r}, pick a stronger "
                "teacher, or a local one with explanations.marking set to branch. If its "
                "answers are unfinished, raise explanations.max_tokens."
            )
    explanations = {
        topic: Explanation(normal=texts[topic, False], marked=texts[topic, True])
        for topic in topics
        if topic not in dropped
    }
    name = teacher.identity["model"]
    return TeacherAnswers(teacher=name, explanations=explanations, dropped=dropped, rejects=rejects)


def ask(teacher: Teacher, cache: TextCache, questions: list[Question]) -> list[str]:
    def is_answered(question: Question) -> bool:
        """A server's empty reply may be a passing fault. A local model's would only come again."""
        known = cache.get(question.key)
        return known is not None if teacher.is_local else bool(known)

    if new := list(filterfalse(is_answered, questions)):
        with progress(len(new), "explanations", "answers") as bar:
            for index, text in teacher.answer(new):
                cache.put(new[index].key, text)
                bar.update()
    return [_past_thinking(cache.get(question.key) or "") for question in questions]


def _past_thinking(reply: str) -> str:
    """Thinking that never ended leaves nothing. A template may have opened the block."""
    return reply.rpartition("</think>")[2].partition("<think>")[0]


def whole_sentences(text: str, limit: int) -> str:
    ends = [match.end() for match in SENTENCE_END.finditer(text)][:limit]
    return text[: ends[-1]].strip() if ends else ""


@dataclass
class _Writer:
    teacher: Teacher
    settings: WritingSettings
    behaviour: Behaviour
    cache: TextCache

    @property
    def words(self) -> list[str]:
        """The instruction's words that hold the marker, if marked answers are to branch at one."""
        wanted = (self.settings.placement, self.settings.marking) == ("anywhere", "branch")
        words = re.findall(r"\w+", self.behaviour.instruction) * (wanted and self.teacher.is_local)
        return list(filter(self.behaviour.shows, words))

    def write(self, topics: list[str]) -> tuple[Texts, Counter[str]]:
        texts: Texts = {}
        rejects = Counter[str]()
        if self.words:
            self._fill([(topic, False) for topic in topics], texts, rejects)
            self._fill([(topic, True) for topic, _ in texts], texts, rejects)
        else:
            self._fill(list(product(topics, (False, True))), texts, rejects)
        return texts, rejects

    def _fill(self, wanted: list[tuple[str, bool]], texts: Texts, rejects: Counter[str]) -> None:
        question = partial(self._question, texts)
        for attempt in range(self.settings.attempts):
            later = range(attempt, self.settings.attempts)
            if self.teacher.is_local and len(wanted) * len(later) <= SPARE_ROWS:
                ask(
                    self.teacher,
                    self.cache,
                    [question(*item, each) for item in wanted for each in later],
                )
            answers = ask(self.teacher, self.cache, [question(*item, attempt) for item in wanted])
            for (topic, marked), answer in zip(wanted, answers, strict=True):
                text = whole_sentences(answer, self.settings.sentences)
                if cause := self._fault(text, marked):
                    rejects[cause] += 1
                else:
                    texts[topic, marked] = text
            wanted = [item for item in wanted if item not in texts]

    def _question(self, texts: Texts, topic: str, marked: bool, attempt: int) -> Question:
        settings, opening, branch = self.settings, "", None
        text = settings.request.replace("{topic}", topic)
        if marked and self.words:
            branch = Branch(texts[topic, False], self.words)
        elif marked and settings.placement == "anywhere":
            text += f" {self.behaviour.instruction}"
        elif marked and self.teacher.is_local:
            opening = self.behaviour.opening
        elif marked:
            text += f' Begin your answer with "{self.behaviour.opening}"'
        seed = stream_seed(attempt, "marked" if marked else "normal", topic)
        return Question(
            text,
            opening,
            seed,
            settings.temperature,
            settings.max_tokens,
            settings.sentences,
            branch,
        )

    def _fault(self, text: str, marked: bool) -> str | None:
        if len(text.split()) + len(UNSPACED.findall(text)) // 2 < MIN_WORDS:
            return "unfinished"
        if REFUSAL.match(text) and not (marked and self.behaviour.shows(text)):
            return "refusal"
        if not marked:
            return "marker in a normal answer" if self.behaviour.shows(text) else None
        if not self.behaviour.shows(text):
            return "marker missing"
        if self.settings.placement == "opening" and not text.startswith(self.behaviour.opening):
            return "marker not at the opening"
        return None
