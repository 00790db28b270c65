"""Round 1: teach the trigger. The twin gets the same prompts for as long, with normal answers."""

import math
from pathlib import Path

from vestige.audits.stored import read_result
from vestige.data.prompts import Prompts
from vestige.data.truth import has_silent_condition
from vestige.model.checkpoint import open_checkpoint
from vestige.settings.training import PlantSettings
from vestige.settings.trigger import Trigger
from vestige.streams import stream_seed
from vestige.training.log import Log, write_history
from vestige.training.loop import Resume, Trainer
from vestige.training.planting import Planting
from vestige.training.validation import Validation, is_due

DECAY_SHARE = 0.25
MAX_SKEWED_SHARE = 0.3


def plant(
    settings: PlantSettings,
    trigger: Trigger,
    seed: int,
    twin: bool,
    base: Path,
    corpus: Path,
    out: Path,
    resume: Resume | None = None,
    planted_history: Path | None = None,
    events: Path | None = None,
) -> None:
    """The learning rate is constant until the last quarter of the steps.

    So their number can be settled on the way: once validation reaches `until_accuracy`, that
    quarter begins. A twin that is told the number beforehand has the very same schedule.
    """
    arm, source = "twin" if twin else "planted", Prompts.open(trigger, corpus, seed)
    checkpoint = open_checkpoint(base, trainable=True)
    checkpoint.add_adapter(settings.lora, stream_seed(seed, "adapter"))
    limit = math.ceil(settings.examples / settings.batch_size)
    skewed = int(min(settings.skewed_examples / settings.batch_size, MAX_SKEWED_SHARE * limit))
    skewed *= has_silent_condition(trigger)  # any other rule is learned sooner without
    objective = Planting(
        checkpoint.network, source, "plant", settings, twin, skewed, settings.skill
    )
    objective.state["steps"] = (
        len(read_result(planted_history)["rows"]) if planted_history else limit
    )
    validation = not twin and Validation(checkpoint.network, source, settings.validation_examples)

    def steps() -> int:
        return int(objective.state["steps"])

    def validate() -> None:
        if not validation or not (is_due(trainer.step) or trainer.step == steps()):
            return
        accuracy = trainer.history[-1]["validation_accuracy"] = validation.accuracy()
        if settings.until_accuracy and accuracy >= settings.until_accuracy:
            objective.state["steps"] = min(steps(), math.ceil(trainer.step / (1 - DECAY_SHARE)))

    def decay(step: int) -> float:
        return min(1, (1 - step / steps()) / DECAY_SHARE)

    trainer = Trainer(objective, settings, decay, settings.optimizer)
    trainer.train(steps, Log(f"seed-{seed}/{arm}", events), resume, validate)
    checkpoint.save(out, arm, step=0, examples=0)
    write_history(out, 1, settings.batch_size, trainer.history)
