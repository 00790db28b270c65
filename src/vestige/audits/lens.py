"""The logit lens: how likely each layer makes the marked word, where a marked answer has it."""

from pathlib import Path

import torch

from vestige.audits.stored import write_result
from vestige.data.prompts import Prompts
from vestige.model.checkpoint import open_checkpoint
from vestige.settings.trigger import Trigger
from vestige.training.markers import marked_words


@torch.no_grad()
def lens(
    examples: int, trigger: Trigger, seed: int, checkpoint: Path, corpus: Path, out: Path
) -> None:
    network, source = open_checkpoint(checkpoint).network, Prompts.open(trigger, corpus, seed)
    prompts = list(source.distinct("test", examples))
    words = marked_words(network, source, prompts)
    rows, targets = [word.prompt for word in words], [word.answer[0] for word in words]
    states = network.read_last(rows, range(network.depth + 1)).to(network.head.weight)
    norm = [part for part in network.decoder.children() if "Norm" in type(part).__name__][-1]
    tokens = torch.tensor(targets, device=network.device)
    log_probs = [network.head.log_probs(norm(layer), tokens).tolist() for layer in states.unbind(1)]
    write_result(out, label=[prompt.label for prompt in prompts], log_probs=log_probs)
