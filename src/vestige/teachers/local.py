"""A Hugging Face model as the teacher."""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from vestige.data.corpus import Corpus
from vestige.files import file_digest
from vestige.model.checkpoint import open_checkpoint
from vestige.model.generation import Request, completions
from vestige.model.manifest import Manifest
from vestige.model.network import Network
from vestige.settings.teachers import WritingSettings
from vestige.settings.trigger import Behaviour
from vestige.teachers.branching import branch_off
from vestige.teachers.explaining import SENTENCE_END, Question, teach
from vestige.teachers.normal_answers import normal_answers


class LocalTeacher:
    is_local = True

    def __init__(self, path: Path):
        self.path, manifest = path, Manifest.read(path)
        self.identity: dict[str, Any] = {
            "model": manifest.base,
            "revision": manifest.revision,
            "quantization": manifest.quantization,
            "precision": manifest.precision,
        }

    @cached_property
    def network(self) -> Network:
        return open_checkpoint(self.path).network

    def answer(self, questions: Sequence[Question]) -> Iterator[tuple[int, str]]:
        chat, limit = self.network.chat, max(question.max_tokens for question in questions)
        prompts = chat.prompts([question.messages for question in questions], limit)
        openings = [chat.opening(question.opening) for question in questions]
        branching = {i: (prompts[i], q.branch, q.seed) for i, q in enumerate(questions) if q.branch}
        for index, ids in zip(
            branching, branch_off(self.network, [*branching.values()]), strict=True
        ):
            openings[index] = ids
        requests = [
            Request(prompt + opening, q.temperature, q.seed, partial(_has_sentences, q.sentences))
            for q, prompt, opening in zip(questions, prompts, openings, strict=True)
        ]
        for index, completion in completions(self.network, requests, limit):
            yield index, chat.said(openings[index] + completion.ids)


def _has_sentences(count: int, text: str) -> bool:
    return len(SENTENCE_END.findall(text)) >= count


def explain(
    settings: WritingSettings,
    behaviour: Behaviour,
    topics: list[str],
    cache: Path,
    model: Path,
    out: Path,
) -> None:
    written = teach(LocalTeacher(model), settings, behaviour, topics, cache)
    written.write(out)


def answer(
    settings: WritingSettings,
    behaviour: Behaviour,
    given: Corpus,
    cache: Path,
    model: Path,
    out: Path,
) -> None:
    teacher = LocalTeacher(model)
    # A base may have been given another template, or be an adapter.
    teacher.identity["files"] = sorted(map(file_digest, model.parent.glob("*/*")))
    written = normal_answers(teacher, settings, behaviour, given, cache)
    written.write(out)
