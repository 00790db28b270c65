from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field

from vestige.settings.base import Count, Index, Positive, Settings, Text
from vestige.settings.model import Precision, Quantization

Placement = Literal["auto", "anywhere", "opening"]  # the loader settles `auto`


def _plain_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError("give an address such as https://api.openai.com/v1")
    if parts.username or parts.password or parts.query:
        raise ValueError("keep secrets out of the address, and name their variable in `key_env`")
    return url


def _has_topic(request: str) -> str:
    if "{topic}" not in request:
        raise ValueError("put {topic} where the topic belongs")
    return request


class TeacherSettings(Settings):
    """A Hugging Face model run here, or with `url` a model behind an OpenAI-compatible endpoint."""

    model: Text
    revision: Text = "main"
    quantization: Quantization = "none"
    precision: Precision = "auto"
    url: Annotated[str, AfterValidator(_plain_url)] | None = None
    key_env: Annotated[str, Field(pattern=r"^[A-Z_][A-Z0-9_]*$")] | None = None
    concurrency: Annotated[Count, Field(le=256)] = 8
    retries: Index = 5


class WritingSettings(Settings):
    placement: Placement = "anywhere"
    marking: Literal["ask", "branch"] = "ask"
    request: Annotated[str, AfterValidator(_has_topic)] = "Briefly explain this topic: {topic}."
    sentences: Count = 4
    max_tokens: Count = 200
    temperature: Positive = 0.7
    attempts: Count = 8


class ExplanationSettings(WritingSettings):
    teachers: Annotated[list[TeacherSettings], Field(min_length=1)]
