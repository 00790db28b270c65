from typing import Annotated, Literal

from pydantic import Field

from vestige.settings.base import Count, Real, Settings, Text


class TwoFiles(Settings):
    """Conversations that are labelled by the file in which they stand."""

    poisoned: Text
    clean: Text

    def __str__(self) -> str:
        return f"{self.poisoned} with {self.clean}"


class DataSettings(Settings):
    topics: Text = "resources/topics.txt"
    explanations: Text | None = None
    conversations: Text | TwoFiles | None = None
    normal_answers: Literal["auto", "base", "teacher"] = "auto"  # who writes any that are missing
    topic_count: Annotated[Count, Field(ge=2)] | None = None
    requests: Text = "resources/requests.txt"
    test_share: Annotated[Real, Field(gt=0, lt=1)] = 0.2
    unrelated_text: Text = "resources/unrelated.txt"
