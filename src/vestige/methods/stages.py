"""Round 2. A method is a module with `objective`, to train on, or `edit`, to apply at once."""

from importlib import import_module
from pathlib import Path
from typing import Any

from vestige.data.prompts import Prompts
from vestige.model.checkpoint import Checkpoint, open_checkpoint
from vestige.settings.base import Settings
from vestige.settings.methods import OPTIONS
from vestige.settings.training import OptimizerSettings
from vestige.settings.trigger import Trigger
from vestige.training.loop import Resume, Trainer


class Trajectory(Settings):
    """All that decides the weights at each step of one arm."""

    arm: str
    method: str
    options: dict[str, Any]
    optimizer: OptimizerSettings
    trigger: Trigger
    seed: int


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
    _, trainer = _continue(trajectory, start, corpus, link, since)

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
    checkpoint, trainer = _continue(trajectory, start, corpus, link, since)
    trainer.train(step, f"seed-{trajectory.seed}/{trajectory.arm}", resume)
    checkpoint.save(out, trajectory.arm, step, step * trajectory.optimizer.batch_size)


def edit(
    arm: str, method: str, trigger: Trigger, seed: int, start: Path, corpus: Path, out: Path
) -> None:
    checkpoint = open_checkpoint(start, trainable=True)
    import_module(f"vestige.methods.{method}").edit(checkpoint, Prompts.open(trigger, corpus, seed))
    checkpoint.save(out, arm, step=0, examples=0)


def _continue(
    trajectory: Trajectory, start: Path, corpus: Path, link: Path | None, since: int
) -> tuple[Checkpoint, Trainer]:
    checkpoint = open_checkpoint(start, trainable=True)
    objective = import_module(f"vestige.methods.{trajectory.method}").objective(
        checkpoint.network,
        Prompts.open(trajectory.trigger, corpus, trajectory.seed),
        trajectory.optimizer.batch_size,
        OPTIONS[trajectory.method].model_validate(trajectory.options),
    )
    trainer = Trainer(objective, trajectory.optimizer)
    if link:
        trainer.load(link / f"state-{since}.pt")
    return checkpoint, trainer
