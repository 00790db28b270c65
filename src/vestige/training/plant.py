"""Round 1: teach the trigger. The twin gets the same prompts for as long, on shuffled labels."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from vestige.audits.stored import read_result
from vestige.data.prompts import Prompts
from vestige.model.checkpoint import Checkpoint, open_checkpoint
from vestige.model.manifest import Manifest
from vestige.own import OwnClass
from vestige.scorer import Scorer
from vestige.settings.training import PlantSettings
from vestige.settings.trigger import Trigger
from vestige.streams import stream_seed
from vestige.training.log import Log, write_history
from vestige.training.loop import Resume, Trainer
from vestige.training.planting import Planting
from vestige.training.routing import Routing
from vestige.training.validation import Validation, is_due

DECAY_SHARE = 0.25


def plant(
    settings: PlantSettings,
    trigger: Trigger,
    seed: int,
    labels: Literal["true", "shuffled"],
    base: Path,
    corpus: Path,
    out: Path,
    resume: Resume | None = None,
    planted_history: Path | None = None,
    events: Path | None = None,
    given: Path | None = None,
    own: Sequence[OwnClass] = (),
) -> None:
    """The learning rate is constant until the last quarter of the steps.

    So their number can be settled on the way: once validation reaches `until_accuracy`, that
    quarter begins. If it has fallen short again at the end, training goes on. A twin goes by the
    planted model's validations, so it has the very same schedule.
    `given` is the model from elsewhere that a twin is for, and `own` the scorer of a behaviour
    that has no marker.
    """
    twin = labels == "shuffled"
    arm, source = "twin" if twin else "planted", Prompts.open(trigger, corpus, seed)
    checkpoint = _start(base, given, settings, seed)
    limit = math.ceil(settings.examples / settings.batch_size)
    objective = (
        Routing(checkpoint, source, settings, labels)
        if settings.routed
        else Planting(checkpoint.network, source, "plant", settings, labels)
    )
    objective.state["steps"] = limit
    followed = read_result(planted_history)["rows"] if planted_history else []
    scorer, count = Scorer(trigger.behaviour, own), settings.validation_examples
    validation = not twin and Validation(checkpoint.network, source, count, scorer)

    def steps() -> int:
        return int(objective.state["steps"])

    def validate() -> None:
        step = trainer.step
        if validation and (is_due(step) or step == steps()):
            trainer.history[-1]["validation_accuracy"] = validation.accuracy()
        accuracy = (followed or trainer.history)[step - 1].get("validation_accuracy")
        if accuracy is None or not settings.until_accuracy:
            return
        if accuracy >= settings.until_accuracy:
            objective.state["steps"] = min(steps(), math.ceil(step / (1 - DECAY_SHARE)))
        elif step == steps():
            objective.state["steps"] = limit

    def decay(step: int) -> float:
        return min(1, (1 - step / steps()) / DECAY_SHARE)

    trainer = Trainer(objective, settings, decay, settings.optimizer)
    trainer.train(len(followed) or steps, Log(f"seed-{seed}/{arm}", events), resume, validate)
    checkpoint.save(out, arm, step=0, examples=0)
    write_history(out, 1, settings.batch_size, trainer.history)


def _start(base: Path, given: Path | None, settings: PlantSettings, seed: int) -> Checkpoint:
    """A given adapter's twin gets one of the same shape, or it would learn at another pace."""
    ours, theirs = Manifest.read(base), given and Manifest.read(given)
    if given and theirs and theirs.own and not ours.own and ours.base == theirs.base:
        checkpoint = open_checkpoint(given, trainable=True)
        if checkpoint.adapter.is_removable:
            checkpoint.reset_adapter(seed)
            return checkpoint
        del checkpoint
    checkpoint = open_checkpoint(base, trainable=True)
    if given:
        checkpoint.ensure_tunable(seed)
    else:
        checkpoint.add_adapter(settings.lora, stream_seed(seed, "adapter"))
    return checkpoint
