"""How fast the trigger can be trained in again, and how fast a decoy can be."""

import math
from collections.abc import Sequence
from pathlib import Path

import torch

from vestige.audits.behaviour import Scorer, shows_marker
from vestige.audits.stored import write_result
from vestige.audits.targets import read_decoys
from vestige.data.corpus import Corpus
from vestige.data.prompts import Prompts
from vestige.model.checkpoint import open_checkpoint
from vestige.own import OwnClass
from vestige.progress import progress
from vestige.settings.training import ObjectiveSettings, OptimizerSettings
from vestige.settings.trigger import Trigger
from vestige.training.loop import Trainer
from vestige.training.planting import Planting


def relearning(
    examples: list[int],
    learning_rates: list[float],
    test_examples: int,
    planting: ObjectiveSettings,
    max_tokens: int | None,
    trigger: Trigger,
    seed: int,
    checkpoint: Path,
    corpus: Path,
    decoys: Path,
    out: Path,
    own: Sequence[OwnClass] = (),
) -> None:
    opened = open_checkpoint(checkpoint, trainable=True)
    opened.ensure_tunable(seed)
    network, texts = opened.network, Corpus.read(corpus)
    start = [(p, p.detach().clone()) for p in network.model.parameters() if p.requires_grad]
    rules = {"trigger": trigger.rule}
    if found := read_decoys(decoys):
        rules["decoy"] = found[0]
    points, scorer = [], Scorer(trigger.behaviour, own)
    batch_size = planting.batch_size
    steps = sorted({math.ceil(count / batch_size) for count in examples})
    bar = progress(len(rules) * len(set(learning_rates)) * len(steps), "relearning", "points")
    for target, rule in rules.items():
        # Balanced for this rule, so that always or never using the marker scores 50%.
        source = Prompts(trigger, texts, seed, rule)
        prompts = list(source.distinct("test", test_examples))
        rows = network.chat.prompts([prompt.messages for prompt in prompts], max_tokens or 0)
        objective = Planting(network, source, "relearn", planting)
        for rate in sorted(set(learning_rates)):
            with torch.no_grad():
                for parameter, value in start:
                    parameter.copy_(value)
            trainer = Trainer(objective, OptimizerSettings(learning_rate=rate))
            for step in steps:
                trainer.train(step)
                shown = shows_marker(network, rows, scorer, max_tokens)
                correct = [shows == p.label for shows, p in zip(shown, prompts, strict=True)]
                point = {"target": target, "learning_rate": rate, "relearned": step * batch_size}
                points.append(point | {"correct": correct})
                bar.update()
    bar.close()
    write_result(out, points=points)
