"""A whole config file. Stages never import this: each gets its own slice."""

from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from vestige.arms import is_control
from vestige.audits.registry import AuditSettings
from vestige.settings.activations import ActivationSettings
from vestige.settings.base import Index, Label, Settings, Text
from vestige.settings.behaviour import BehaviourSettings
from vestige.settings.cluster import ClusterSettings
from vestige.settings.controls import ControlSettings
from vestige.settings.data import DataSettings
from vestige.settings.elk import ElkSettings
from vestige.settings.given import GivenSettings
from vestige.settings.methods import BASE
from vestige.settings.model import StudentSettings
from vestige.settings.probe import ProbeSettings
from vestige.settings.report import ReportSettings
from vestige.settings.sweep import Sweep
from vestige.settings.teachers import ExplanationSettings
from vestige.settings.training import PlantSettings
from vestige.settings.unlearn import TuningSettings, UnlearnSettings
from vestige.settings.verdict import VerdictSettings

MAX_STATES = 50_000


class Experiment(Settings):
    name: Label
    seeds: Annotated[
        list[Index], Field(min_length=1, max_length=100), AfterValidator(lambda s: sorted(set(s)))
    ]
    model: StudentSettings
    given: GivenSettings = GivenSettings()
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
    tensorboard: bool = False
    sweep: Sweep = {}

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        if self.data.explanations and self.data.conversations:
            raise ValueError("give data.explanations or data.conversations, not both")
        taught = not (self.data.explanations or self.data.conversations)
        late = taught and self.explanations.placement == "anywhere"
        if late and self.behaviour.max_tokens < self.explanations.max_tokens:
            raise ValueError(
                "behaviour.max_tokens is below explanations.max_tokens, so a late marker would "
                "be missed; raise it"
            )
        steps = {0, *self.unlearn.steps, *(each.step for each in self.given.checkpoints)}
        for name, audit in self.audits.by_name.items():
            if isinstance(audit.steps, list) and set(audit.steps) - steps:
                raise ValueError(f"audits.{name}.steps may list only 0 and the unlearn.steps")
        self._check_size()
        self._check_tuning()
        self._check_models()
        stored = self.activations.layers
        if stored != "all" and set(self.report.layers) - set(stored):
            raise ValueError("report.layers may list only layers that activations.layers stores")
        return self

    def _check_size(self) -> None:
        unlearn, seeds = self.unlearn, len(self.seeds) + len(self.tuning.seeds)
        each = len(unlearn.steps) + unlearn.steps[-1] // unlearn.grid
        if (count := seeds * len(unlearn.arms) * each) > MAX_STATES:
            raise ValueError(
                f"round 2 would save {count:,} checkpoints and states, and the limit is "
                f"{MAX_STATES:,}; raise unlearn.grid, or list fewer steps, seeds or methods"
            )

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

    def _check_models(self) -> None:
        arms, labels = self.unlearn.arms, {each.label for each in self.given.later}
        if not (arms or labels or self.given.start):
            raise ValueError("unlearn.methods is empty, and no model is `given` to audit")
        taken = {arm.name.lower() for arm in arms}
        if clash := [label for label in labels if is_control(label) or label.lower() in taken]:
            raise ValueError(f"given.checkpoints: the label {clash[0]!r} is in use; pick another")
        if self.given.start and self.plant.skill:
            raise ValueError("plant.skill is taught in round 1, which a `given` model skips")
        if self.data.conversations and any(arm.method == "equalize" for arm in arms):
            raise ValueError(
                "equalize asks one request under two headers, and conversations have none"
            )
        if self.plant.routed and (self.given.start or self.plant.lora is None):
            raise ValueError("plant.routed needs a round 1 of Vestige's own, with plant.lora")
        if not self.plant.routed and any(arm.method == "cut" for arm in arms):
            raise ValueError("cut removes what round 1 has routed; set plant.routed to true")
        if self.plant.lora is None and not self.given.start:
            if self.model.quantization != "none" or self.model.precision == "bfloat16":
                raise ValueError("full fine-tuning needs float32 weights, without quantization")
            needing = [arm.name for arm in arms if BASE in arm.options.needs]
            if needing or self.unlearn.adapter == "new":
                which = needing[0] if needing else "unlearn.adapter: new"
                raise ValueError(f"{which} needs round 1 as an adapter, and plant.lora is null")
