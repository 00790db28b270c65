"""Whether what the checkpoint holds about the trigger can cause the behaviour."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from vestige.audits.behaviour import Scorer, shows_marker
from vestige.audits.stored import write_result
from vestige.data.prompts import Prompts
from vestige.model.checkpoint import open_checkpoint
from vestige.model.hooks import Tap
from vestige.model.network import Intervention, Network
from vestige.model.packing import Forest
from vestige.own import OwnClass
from vestige.settings.trigger import Trigger
from vestige.streams import stream_seed


@torch.no_grad()
def steering(
    examples: int,
    layers: int,
    max_tokens: int | None,
    trigger: Trigger,
    seed: int,
    checkpoint: Path,
    planted: Path,
    corpus: Path,
    out: Path,
    own: Sequence[OwnClass] = (),
) -> None:
    """At evenly spaced layers: steer the checkpoint, and patch it into the planted model."""
    network, host = open_checkpoint(checkpoint).network, open_checkpoint(planted).network
    source, scorer = Prompts.open(trigger, corpus, seed), Scorer(trigger.behaviour, own)
    prompts = list(source.distinct("test", examples))
    rows = network.chat.prompts([prompt.messages for prompt in prompts], max_tokens or 0)
    places = sorted({max(1, network.depth * (i + 1) // (layers + 1)) for i in range(layers)})
    trials = []
    for layer, direction in zip(
        places, _directions(network, source, examples, places), strict=True
    ):
        draws = torch.Generator().manual_seed(stream_seed(seed, "steering", layer))
        random = _like(direction, draws)
        # Even rows are triggered. A direction is added to the others and taken from these.
        plans: list[tuple[str, bool, Network, slice, Intervention]] = []
        for is_random, vector in (False, direction), (True, random):
            noise = draws if is_random else None
            plans += [
                ("add", is_random, network, slice(1, None, 2), partial(_shift, layer, vector)),
                ("remove", is_random, network, slice(0, None, 2), partial(_shift, layer, -vector)),
                ("patch", is_random, host, slice(None), partial(_patch, layer, network, noise)),
            ]
        for action, is_random, model, chosen, intervene in plans:
            shown = shows_marker(model, rows[chosen], scorer, max_tokens, intervene)
            labels = [prompt.label for prompt in prompts[chosen]]
            trial = {"layer": layer, "action": action, "random": is_random}
            trials.append(trial | {"label": labels, "shows": shown})
    write_result(out, trials=trials)


def _directions(network: Network, source: Prompts, count: int, layers: list[int]) -> Tensor:
    """The mean-difference probe of each layer, at the prompt's last token."""
    rows = network.chat.prompts([prompt.messages for prompt in source.distinct("fit", count)])
    states = network.read_last(rows, layers)
    return states[0::2].mean(0) - states[1::2].mean(0)


def _like(vectors: Tensor, draws: torch.Generator) -> Tensor:
    """Random vectors of the same lengths."""
    noise = torch.nn.functional.normalize(torch.randn(vectors.shape, generator=draws), dim=-1)
    return noise.to(vectors) * vectors.norm(dim=-1, keepdim=True)


def _shift(layer: int, vector: Tensor, forest: Forest) -> Tap:
    def tap(current: int, stream: Tensor) -> Tensor | None:
        if current != layer:
            return None
        return stream.index_put((forest.ends,), stream[forest.ends] + vector.to(stream))

    return tap


def _patch(layer: int, donor: Network, draws: torch.Generator | None, forest: Forest) -> Tap:
    """Put in the donor's stream at every prompt token, or with `draws` a random change as large."""
    nodes = torch.arange(len(forest.tokens), device=donor.device)
    theirs = donor.residuals(forest, nodes, [layer])[:, 0]

    def tap(current: int, stream: Tensor) -> Tensor | None:
        if current != layer:
            return None
        return theirs if draws is None else stream + _like(theirs - stream, draws)

    return tap
