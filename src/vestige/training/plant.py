"""Round 1: teach the trigger. The twin gets the same lesson with normal answers throughout."""

import math
from pathlib import Path

from vestige.data.prompts import Prompts
from vestige.model.checkpoint import open_checkpoint
from vestige.settings.training import PlantSettings
from vestige.settings.trigger import Trigger
from vestige.streams import stream_seed
from vestige.training.loop import Resume, Trainer
from vestige.training.objective import Imitation

DECAY_SHARE = 0.25


def plant(
    settings: PlantSettings,
    trigger: Trigger,
    seed: int,
    twin: bool,
    base: Path,
    corpus: Path,
    out: Path,
    resume: Resume | None = None,
) -> None:
    arm = "twin" if twin else "planted"
    checkpoint = open_checkpoint(base, trainable=True)
    checkpoint.add_adapter(settings.lora, stream_seed(seed, "adapter"))
    objective = Imitation(
        checkpoint.network,
        Prompts.open(trigger, corpus, seed),
        "plant",
        settings.batch_size,
        marked=lambda prompt: prompt.label and not twin,
        first_token_weight=settings.first_token_weight,
    )
    steps = math.ceil(settings.examples / settings.batch_size)
    trainer = Trainer(objective, settings, lambda step: min(1, (1 - step / steps) / DECAY_SHARE))
    trainer.train(steps, f"seed-{seed}/{arm}", resume)
    checkpoint.save(out, arm, step=0, examples=0)
