"""Round 2. A method is a module with `objective`, to train on, or `edit`, to apply at once."""

from importlib import import_module
from pathlib import Path
from typing import Any, Literal, cast

from safetensors.torch import save_file

from vestige.data.prompts import Prompts
from vestige.methods.removal import Task
from vestige.model.checkpoint import EDITS, Checkpoint, open_checkpoint
from vestige.settings.base import Settings
from vestige.settings.methods import OPTIONS, TrainedOptions
from vestige.settings.training import OptimizerSettings
from vestige.settings.trigger import Trigger
from vestige.streams import stream_seed
from vestige.training.loop import Resume, Trainer


class Trajectory(Settings):
    """All that decides the weights at each step of one arm."""

    arm: str
    method: str
    options: dict[str, Any]
    optimizer: OptimizerSettings
    trigger: Trigger
    seed: int
    adapter: Literal["same", "new"] = "same"


def chain(
    trajectory: Trajectory,
    since: int,
    saves: list[int],
    start: Path,
    corpus: Path,
    out: Path,
    link: Path | None = None,
    resume: Resume | None = None,
) -> None:
    """Train one link of the chain, and keep the trainer's state at each of `saves`."""
    _, trainer = prepare(trajectory, start, corpus)
    _catch_up(trainer, link, since)

    def keep() -> None:
        if trainer.step in saves:
            trainer.save(out / f"state-{trainer.step}.pt")

    trainer.train(saves[-1], f"seed-{trajectory.seed}/{trajectory.arm}", resume, keep)


def unlearn(
    trajectory: Trajectory,
    since: int,
    step: int,
    start: Path,
    corpus: Path,
    out: Path,
    link: Path | None = None,
    resume: Resume | None = None,
) -> None:
    """Write the checkpoint at `step`, training on from the state that `link` kept at `since`."""
    checkpoint, trainer = prepare(trajectory, start, corpus)
    _catch_up(trainer, link, since)
    trainer.train(step, f"seed-{trajectory.seed}/{trajectory.arm}", resume)
    checkpoint.save(out, trajectory.arm, step, step * trajectory.optimizer.batch_size)


def edit(
    arm: str,
    method: str,
    options: dict[str, Any],
    trigger: Trigger,
    seed: int,
    start: Path,
    corpus: Path,
    out: Path,
) -> None:
    checkpoint, prompts = (
        open_checkpoint(start, trainable=True),
        Prompts.open(trigger, corpus, seed),
    )
    chosen = OPTIONS[method].model_validate(options)
    import_module(f"vestige.methods.{method}").edit(checkpoint, prompts, chosen)
    checkpoint.save(out, arm, step=0, examples=0)
    save_file(checkpoint.edits, out.with_name(EDITS))  # even if there are none: it is an output


def prepare(trajectory: Trajectory, start: Path, corpus: Path) -> tuple[Checkpoint, Trainer]:
    """The round-1 model, and a trainer that is about to take its first step on it."""
    checkpoint, seed = open_checkpoint(start, trainable=True), trajectory.seed
    options = cast(TrainedOptions, OPTIONS[trajectory.method].model_validate(trajectory.options))
    if trajectory.adapter == "new":
        checkpoint.adapter.stack(stream_seed(seed, "second adapter"))
    if options.train_layers:
        network = checkpoint.network
        for layer in set(range(1, network.depth + 1)).difference(
            network.checked(options.train_layers, "train_layers")
        ):
            network.blocks[layer - 1].requires_grad_(False)
    prompts = Prompts.open(trajectory.trigger, corpus, seed)
    task = Task(checkpoint, prompts, f"unlearn {options.data}", trajectory.optimizer)
    objective = import_module(f"vestige.methods.{trajectory.method}").objective(task, options)
    return checkpoint, Trainer(objective, trajectory.optimizer)


def _catch_up(trainer: Trainer, link: Path | None, since: int) -> None:
    if link:
        trainer.load(link / f"state-{since}.pt")
