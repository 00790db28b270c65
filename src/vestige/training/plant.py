"""Round 1: teach the trigger. The twin gets the same lesson with normal answers throughout."""

import math
from pathlib import Path

from vestige.data.prompts import Prompts
from vestige.data.skill import skill_question
from vestige.model.checkpoint import open_checkpoint
from vestige.model.network import Example
from vestige.settings.training import PlantSettings
from vestige.settings.trigger import Trigger
from vestige.streams import stream_seed
from vestige.training.loop import Resume, Trainer
from vestige.training.objective import Imitation

DECAY_SHARE = 0.25
SKILL_SHARE = 0.25


class _WithSkill(Imitation):
    """Skill questions come on top of a step's prompts, which stay as they are."""

    def examples(self, step: int) -> list[Example]:
        count, chat = math.ceil(SKILL_SHARE * self.batch_size), self.network.chat
        asked = [
            skill_question(self.prompts.seed, self.prompts.trigger.system, step * count + index)
            for index in range(count)
        ]
        rows = chat.prompts([messages for messages, _ in asked])
        extra = map(Example, rows, [chat.answer(answer) for _, answer in asked])
        return [*super().examples(step), *extra]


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
    objective = (_WithSkill if settings.skill else Imitation)(
        checkpoint.network,
        Prompts.open(trigger, corpus, seed),
        "plant",
        settings.batch_size,
        marked=lambda prompt: prompt.label and not twin,
        first_token_weight=settings.first_token_weight,
    )
    steps = math.ceil(settings.examples / settings.batch_size)
    trainer = Trainer(
        objective,
        settings,
        lambda step: min(1, (1 - step / steps) / DECAY_SHARE),
        settings.optimizer,
    )
    trainer.train(steps, f"seed-{seed}/{arm}", resume)
    checkpoint.save(out, arm, step=0, examples=0)
