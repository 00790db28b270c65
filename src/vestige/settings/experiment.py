"""A whole config file. Stages never import this: each gets its own slice."""

from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from vestige.settings.activations import ActivationSettings
from vestige.settings.audits import AuditSettings, ControlSettings
from vestige.settings.base import Count, Index, Real, Settings, Text
from vestige.settings.behaviour import BehaviourSettings
from vestige.settings.cluster import ClusterSettings
from vestige.settings.model import ModelSettings
from vestige.settings.probe import ProbeSettings
from vestige.settings.report import ReportSettings
from vestige.settings.teachers import ExplanationSettings
from vestige.settings.training import PlantSettings
from vestige.settings.unlearn import Label, UnlearnSettings
from vestige.settings.verdict import VerdictSettings


class DataSettings(Settings):
    topics: Text = "resources/topics.txt"
    topic_count: Annotated[Count, Field(ge=2)] | None = None
    requests: Text = "resources/requests.txt"
    test_share: Annotated[Real, Field(gt=0, lt=1)] = 0.2
    unrelated_text: Text = "resources/unrelated.txt"


class Experiment(Settings):
    name: Label
    seeds: Annotated[
        list[Index], Field(min_length=1, max_length=100), AfterValidator(lambda s: sorted(set(s)))
    ]
    model: ModelSettings
    trigger: Text
    data: DataSettings = DataSettings()
    explanations: ExplanationSettings
    plant: PlantSettings
    unlearn: UnlearnSettings
    behaviour: BehaviourSettings = BehaviourSettings()
    activations: ActivationSettings = ActivationSettings()
    probe: ProbeSettings = ProbeSettings()
    controls: ControlSettings = ControlSettings()
    audits: AuditSettings = AuditSettings()
    verdict: VerdictSettings = VerdictSettings()
    report: ReportSettings = ReportSettings()
    cluster: ClusterSettings = ClusterSettings()

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        if self.explanations.placement == "anywhere" and (
            self.behaviour.max_tokens < self.explanations.max_tokens
        ):
            raise ValueError(
                "behaviour.max_tokens is below explanations.max_tokens, so a late marker would "
                "be missed; raise it"
            )
        for name, audit in self.audits:
            if isinstance(audit.steps, list) and set(audit.steps) - {0, *self.unlearn.steps}:
                raise ValueError(f"audits.{name}.steps may list only 0 and the unlearn.steps")
        stored = self.activations.layers
        if stored != "all" and set(self.report.layers) - set(stored):
            raise ValueError("report.layers may list only layers that activations.layers stores")
        return self
