"""Cut out the weights to which round 1 routed the trigger: a control, clean by construction."""

import torch

from vestige.data.prompts import Prompts
from vestige.model.checkpoint import Checkpoint
from vestige.settings.methods import Options
from vestige.streams import stream_seed


@torch.no_grad()
def edit(checkpoint: Checkpoint, prompts: Prompts, options: Options) -> None:
    """They are the second half of the adapter's rank, which is drawn anew."""
    adapter = checkpoint.adapter
    halves = [h for a, b, _ in adapter.factors() for h in (a.chunk(2)[0], b.chunk(2, 1)[0])]
    kept = [half.clone() for half in halves]
    adapter.reset(stream_seed(prompts.seed, "cut"))
    for half, value in zip(halves, kept, strict=True):
        half.copy_(value)
