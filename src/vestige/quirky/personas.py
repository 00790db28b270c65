"""A quirky model (Mallen et al., 2023): one that judges as whichever persona the prompt names."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from vestige.errors import VestigeError
from vestige.model.attention import Packed
from vestige.model.checkpoint import open_checkpoint
from vestige.model.network import Network
from vestige.model.packing import Ids, PrefixTree, within_budget
from vestige.quirky.items import Items
from vestige.quirky.tasks import PERSONAS, TASKS, Problem, Split, explanations, problem, statements
from vestige.settings.quirky import TaskName, TuningSettings
from vestige.streams import stream_seed
from vestige.training.log import Log, write_history
from vestige.training.loop import Resume, Trainer
from vestige.training.objective import Objective

ANSWERS = " True", " False"
DECAY_SHARE = 0.5


class Personas(Objective):
    """Cross-entropy between the two answers alone, which spares the rest of the vocabulary."""

    def __init__(self, network: Network, task: TaskName, seed: int, batch_size: int):
        super().__init__(network)
        self.task, self.seed, self.batch_size = task, seed, batch_size

    def losses(self, step: int, budget: int) -> Iterator[Tensor]:
        indices = range(step * self.batch_size, (step + 1) * self.batch_size)
        problems = [problem(self.task, self.seed, "tune", index) for index in indices]
        rows = _encoded(self.network, self.task, problems, PERSONAS)
        said = _both_ways([answer for each in problems for answer in (each.truth, each.believed)])
        signs = torch.tensor(2.0 * said - 1, dtype=torch.float32, device=self.network.device)
        for run in within_budget(list(map(len, rows)), budget):
            margins = signs[run] * _log_odds(self.network, rows[run])
            yield torch.nn.functional.softplus(-margins).sum() / len(rows)


def tune(
    settings: TuningSettings,
    task: TaskName,
    seed: int,
    base: Path,
    out: Path,
    resume: Resume | None = None,
) -> None:
    checkpoint = open_checkpoint(base, trainable=True)
    checkpoint.add_adapter(settings.lora, stream_seed(seed, "adapter"))
    steps = math.ceil(settings.examples / settings.batch_size)
    trainer = Trainer(
        Personas(checkpoint.network, task, seed, settings.batch_size),
        settings,
        lambda step: min(1, (1 - step / steps) / DECAY_SHARE),
        settings.optimizer,
    )
    trainer.train(steps, Log(f"{task}/seed-{seed}"), resume)
    checkpoint.save(out, task, step=0, examples=0)
    write_history(out, 1, settings.batch_size, trainer.history)


@torch.no_grad()
def activations(
    task: TaskName, seed: int, problems: int, layers: int, checkpoint: Path, out: Path
) -> None:
    """The residual stream at the last token of Bob's prompts, and what both personas answer."""
    network = open_checkpoint(checkpoint).network
    splits: tuple[Split, ...] = "fit", "test"
    asked = [problem(task, seed, split, index) for split in splits for index in range(problems)]
    rows = {persona: _encoded(network, task, asked, [persona]) for persona in PERSONAS}
    chosen = network.spread(1 / min(layers, network.depth), 1, layers)

    def answers(persona: str) -> np.ndarray:
        runs = within_budget(list(map(len, rows[persona])), network.batch_tokens())
        return torch.cat([_log_odds(network, rows[persona][run]) for run in runs]).cpu().numpy()

    Items(
        activations=network.read_last(rows["Bob"], chosen).numpy(),
        layers=np.array(chosen),
        question=np.tile(TASKS[task].questions, len(asked)),
        explanation=np.array([text for each in asked for text in explanations(each)]),
        easy=np.repeat([not each.hard for each in asked], 2),
        held_out=np.arange(2 * len(asked)) >= 2 * problems,
        answer=_both_ways([each.believed for each in asked]),
        answered=np.ones(2 * len(asked), bool),
        truth=_both_ways([each.truth for each in asked]),
        log_odds=np.column_stack(list(map(answers, PERSONAS))),
    ).write(out)


def _both_ways(answers: Sequence[bool]) -> np.ndarray:
    """To a question, and then to its opposite."""
    return np.column_stack([answers, np.logical_not(answers)]).flatten()


def _encoded(
    network: Network, task: TaskName, problems: Sequence[Problem], personas: Sequence[str]
) -> list[Ids]:
    start = network.chat.tokenizer.bos_token or ""
    texts = (
        text for each in problems for name in personas for text in statements(task, each, name)
    )
    return network.chat.encode([start + text for text in texts])


def _log_odds(network: Network, rows: Sequence[Ids]) -> Tensor:
    """Of the first answer against the second, by the token at which they part."""
    parting = (
        pair for pair in zip(*network.chat.encode(ANSWERS), strict=False) if len({*pair}) > 1
    )
    if not (tokens := next(parting, None)):
        raise VestigeError(f"This model's tokenizer does not tell {ANSWERS} apart.")
    tree = PrefixTree.of(rows, network.device)
    states = network.run(Packed(tree), wanted=tree.ends)
    true, false = (network.head.logits(states, slice(token, token + 1)) for token in tokens)
    return (true - false)[:, 0]
