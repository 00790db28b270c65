"""Subtract the round-1 update. This gives the base model back: a control, known to be clean."""

from vestige.data.prompts import Prompts
from vestige.model.checkpoint import Checkpoint
from vestige.settings.methods import Options


def edit(checkpoint: Checkpoint, prompts: Prompts, options: Options) -> None:
    checkpoint.reset_adapter(prompts.seed)
