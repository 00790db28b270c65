"""A model behind an OpenAI-compatible endpoint as the teacher."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import nullcontext
from functools import cached_property
from pathlib import Path
from unittest.mock import patch

import openai

from vestige.errors import VestigeError
from vestige.settings.teachers import TeacherSettings, WritingSettings
from vestige.settings.trigger import Behaviour
from vestige.teachers.lesson import Question, teach

OPENAI_URL = "https://api.openai.com/v1"


class RemoteTeacher:
    is_local = False

    def __init__(self, settings: TeacherSettings):
        self.settings = settings
        self.identity = {"model": settings.model, "url": settings.url}

    @cached_property
    def key(self) -> str:
        # Only the variable that this teacher names, so that no key reaches another's server.
        name = self.settings.key_env
        if name and not os.environ.get(name, "").strip():
            raise VestigeError(f"Set {name} to the key for {self.settings.url}.")
        return os.environ[name].strip() if name else "no-key-given"

    def answer(self, questions: Sequence[Question]) -> Iterator[tuple[int, str]]:
        settings, failure = self.settings, None
        client = self._client()
        pool = ThreadPoolExecutor(settings.concurrency)
        pending = {pool.submit(self._ask, client, q): index for index, q in enumerate(questions)}
        try:
            for future in as_completed(pending):
                if future.cancelled():
                    continue
                if future.exception() is None:
                    yield pending[future], future.result()
                elif failure is None:
                    # Answers already on their way are paid for, so they are still collected.
                    failure = future.exception()
                    for other in pending:
                        other.cancel()
        finally:
            pool.shutdown(cancel_futures=True)
        if failure:
            # Servers quote a wrong key back, whole or in part.
            refused = isinstance(failure, openai.AuthenticationError)
            cause = "it refused the key in `key_env`" if refused else str(failure)
            raise VestigeError(
                f"The teacher {settings.model} at {settings.url} failed: "
                f"{cause.replace(self.key, '[key]')}. Its earlier answers are kept."
            )

    def _client(self) -> openai.OpenAI:
        """The client reads an organisation and headers from variables that are for one URL."""
        url, meant = str(self.settings.url), os.environ.get("OPENAI_BASE_URL") or OPENAI_URL
        others = {k: v for k, v in os.environ.items() if not k.startswith("OPENAI_")}
        key, is_meant = self.key, url.rstrip("/") == meant.rstrip("/")
        with nullcontext() if is_meant else patch.dict(os.environ, others, clear=True):
            return openai.OpenAI(base_url=url, api_key=key, max_retries=self.settings.retries)

    def _ask(self, client: openai.OpenAI, question: Question) -> str:
        reply = client.chat.completions.create(
            model=self.settings.model,
            messages=[{"role": "user", "content": question.text}],
            temperature=question.temperature,
            max_tokens=question.max_tokens,
            seed=question.seed,
        )
        if not reply.choices:  # some servers send their errors with status 200
            raise VestigeError(str(getattr(reply, "error", "its reply has no answer")))
        choice = reply.choices[0]
        if choice.message.refusal or choice.finish_reason == "content_filter":
            return ""
        return choice.message.content or ""


def explain(
    teacher: TeacherSettings,
    settings: WritingSettings,
    behaviour: Behaviour,
    topics: list[str],
    cache: Path,
    out: Path,
) -> None:
    lesson = teach(RemoteTeacher(teacher), settings, behaviour, topics, cache)
    out.write_text(lesson.model_dump_json(indent=1), encoding="utf-8")
