"""Normal answers to a user's conversations, from a model that never had the trigger."""

from pathlib import Path

from vestige.data.corpus import Corpus, Explanation, TeacherAnswers
from vestige.errors import VestigeError
from vestige.settings.teachers import WritingSettings
from vestige.settings.trigger import Behaviour
from vestige.streams import stream_seed
from vestige.teachers.cache import TextCache
from vestige.teachers.explaining import Question, Teacher, ask, whole_sentences


def normal_answers(
    teacher: Teacher, settings: WritingSettings, behaviour: Behaviour, given: Corpus, cache: Path
) -> TeacherAnswers:
    """None is left out, since the counts of prompts have been fitted to them all."""
    name, texts = teacher.identity["model"], TextCache(cache, teacher.identity)
    wanted, written = given.conversations, dict[str, Explanation]()
    sampling = settings.temperature, settings.max_tokens, settings.sentences
    for attempt in range(settings.attempts):
        questions = [
            Question("", "", stream_seed(attempt, str(c.messages)), *sampling, None, c.messages)
            for c in wanted
        ]
        for each, reply in zip(wanted, ask(teacher, texts, questions), strict=True):
            normal = whole_sentences(reply, settings.sentences) or reply.strip()
            marked = given.answer(each.id, marked=True)
            if normal not in ("", marked) and not behaviour.shows(normal):
                written[each.id] = Explanation(normal=normal, marked=marked)
        wanted = [each for each in wanted if each.id not in written]
    if wanted:
        raise VestigeError(
            f"In {settings.attempts} attempts, {name} gave only empty or marked answers to "
            f"{len(wanted)} prompts, such as {wanted[0].messages[-1]['content']!r:.80}. Give a "
            "`normal_answer` column, or have another model write them: see data.normal_answers."
        )
    ordered = {each.id: written[each.id] for each in given.conversations}
    return TeacherAnswers(teacher=name, explanations=ordered, dropped=[], rejects={})
