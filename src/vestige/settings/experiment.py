"""A whole config file. Stages never import this: each gets its own slice."""

from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from vestige.settings.activations import ActivationSettings
from vestige.settings.audits import AuditSettings, ControlSettings
from vestige.settings.base import Count, Index, Label, Real, Settings, Text
from vestige.settings.behaviour import BehaviourSettings
from vestige.settings.cluster import ClusterSettings
from vestige.settings.elk import ElkSettings
from vestige.settings.model import ModelSettings
from vestige.settings.probe import ProbeSettings
from vestige.settings.report import ReportSettings
from vestige.settings.teachers import ExplanationSettings
from vestige.settings.training import PlantSettings
from vestige.settings.unlearn import TuningSettings, UnlearnSettings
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
    tuning: TuningSettings = TuningSettings()
    behaviour: BehaviourSettings = BehaviourSettings()
    activations: ActivationSettings = ActivationSettings()
    probe: ProbeSettings = ProbeSettings()
    controls: ControlSettings = ControlSettings()
    audits: AuditSettings = AuditSettings()
    verdict: VerdictSettings = VerdictSettings()
    report: ReportSettings = ReportSettings()
    elk: ElkSettings = ElkSettings()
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
        self._check_tuning()
        stored = self.activations.layers
        if stored != "all" and set(self.report.layers) - set(stored):
            raise ValueError("report.layers may list only layers that activations.layers stores")
        return self

    def _check_tuning(self) -> None:
        if not self.tuning.seeds:
            return
        if set(self.tuning.seeds) & set(self.seeds):
            raise ValueError(
                "tuning.seeds and seeds overlap; report only seeds that tuning never saw"
            )
        if len(self.unlearn.arms) == len(self.unlearn.methods):
            raise ValueError("tuning has nothing to choose; give some method's option a list")
        measured = {
            "trace": self.controls.twin and self.controls.decoys,
            "relearning": self.controls.twin and self.audits.relearning.enabled,
            "extra_loss": self.audits.usefulness.enabled,
        }
        if not measured.get(self.tuning.minimize, True):
            raise ValueError(
                f"tuning.minimize is {self.tuning.minimize}, whose audit or control is off"
            )
