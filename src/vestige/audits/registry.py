"""The `audits` section of a config. A new audit is a file beside this one, and a field here."""

import re
from typing import Annotated, Self

from pydantic import Field, model_validator

from vestige.audits.along_answer import AlongAnswer
from vestige.audits.audit import Audit
from vestige.audits.behaviour import Quantized, Sampled
from vestige.audits.lens import Lens
from vestige.audits.log_odds import LogOdds
from vestige.audits.relearning import Relearning
from vestige.audits.steering import Steering
from vestige.audits.usefulness import Usefulness
from vestige.settings.base import Reference, Settings


class OwnAudit(Audit):
    """Stands in for a class in a user's file, which checks its options once it is loaded."""

    model_config = Audit.model_config | {"extra": "allow"}
    name: Reference

    @property
    def title(self) -> str:
        return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", self.name.rpartition(":")[2]).lower()

    @property
    def options(self) -> dict[str, object]:
        return dict(self.model_extra or {})


class AuditSettings(Settings):
    sampled: Sampled = Sampled()
    log_odds: LogOdds = LogOdds()
    usefulness: Usefulness = Usefulness()
    relearning: Relearning = Relearning()
    steering: Steering = Steering()
    lens: Lens = Lens()
    along_answer: AlongAnswer = AlongAnswer()
    quantization: Quantized = Quantized()
    own: Annotated[list[OwnAudit], Field(max_length=100)] = []

    @property
    def by_name(self) -> dict[str, Audit]:
        built_in = {name: audit for name, audit in self if name != "own"}
        return built_in | {audit.title: audit for audit in self.own}

    @model_validator(mode="after")
    def _names_differ(self) -> Self:
        if len(self.by_name) < len(type(self).model_fields) - 1 + len(self.own):
            raise ValueError("two audits share a name; rename your class")
        return self
