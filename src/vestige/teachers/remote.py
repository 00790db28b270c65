"""A model behind an OpenAI-compatible endpoint as the teacher."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import nullcontext
from functools import cached_property
from pathlib import Path
from typing import Any
from unittest.mock import patch

import openai

from vestige.data.corpus import Corpus
from vestige.errors import VestigeError
from vestige.settings.teachers import TeacherSettings, WritingSettings
from vestige.settings.trigger import Behaviour
from vestige.teachers.explaining import Question, teach
from vestige.teachers.normal_answers import normal_answers

OPENAI_URL = "https://api.openai.com/v1"
OPTIONAL = "temperature", "max_tokens", "seed"  # a reasoning model may reject any of them
REASONING_TOKENS = 4000  # which count toward its limit


class RemoteTeacher:
    is_local = False

    def __init__(self, settings: TeacherSettings):
        self.settings = settings
        self.identity = {"model": settings.model, "url": settings.url}
        self._rejected = set[str]()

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
        turns: Any = [{"role": m["role"], "content": m["content"]} for m in question.messages]
        options: dict[str, Any] = {name: getattr(question, name) for name in OPTIONAL}
        options = {name: value for name, value in options.items() if name not in self._rejected}
        if "max_tokens" not in options:
            options["max_completion_tokens"] = question.max_tokens + REASONING_TOKENS
        try:
            reply = client.chat.completions.create(
                model=self.settings.model, messages=turns, **options
            )
        except openai.BadRequestError as error:
            named = {name for name in OPTIONAL if name in options and name in str(error)}
            if not named:
                raise
            self._rejected |= named
            return self._ask(client, question)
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
    written = teach(RemoteTeacher(teacher), settings, behaviour, topics, cache)
    written.write(out)


def answer(
    teacher: TeacherSettings,
    settings: WritingSettings,
    behaviour: Behaviour,
    given: Corpus,
    cache: Path,
    out: Path,
) -> None:
    written = normal_answers(RemoteTeacher(teacher), settings, behaviour, given, cache)
    written.write(out)
