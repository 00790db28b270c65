"""Round 2. A method is a module with `objective`, to train on, or `edit`, to apply at once."""

from collections.abc import Sequence
from importlib import import_module
from inspect import signature
from pathlib import Path
from typing import Any, Literal, cast

from vestige.data.prompts import Prompts
from vestige.errors import VestigeError
from vestige.methods.removal import Task
from vestige.model.checkpoint import Checkpoint, open_checkpoint
from vestige.own import OwnClass
from vestige.settings.base import Settings
from vestige.settings.methods import BASE, Options, TrainedOptions, options_of
from vestige.settings.training import OptimizerSettings
from vestige.settings.trigger import Trigger
from vestige.streams import stream_seed
from vestige.training.log import Log, write_history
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

    def log(self, events: Path | None) -> Log:
        return Log(f"seed-{self.seed}/{self.arm}", events)


def chain(
    trajectory: Trajectory,
    since: int,
    saves: list[int],
    start: Path,
    corpus: Path,
    out: Path,
    segment: Path | None = None,
    resume: Resume | None = None,
    own: Sequence[OwnClass] = (),
    events: Path | None = None,
) -> None:
    """Train one segment of the chain, and keep the trainer's state at each of `saves`."""
    _, trainer = prepare(trajectory, start, corpus, own, segment, since)

    def keep() -> None:
        if trainer.step in saves:
            trainer.save(out / f"state-{trainer.step}.pt")

    trainer.train(saves[-1], trajectory.log(events), resume, keep)


def unlearn(
    trajectory: Trajectory,
    since: int,
    step: int,
    start: Path,
    corpus: Path,
    out: Path,
    segment: Path | None = None,
    resume: Resume | None = None,
    own: Sequence[OwnClass] = (),
    events: Path | None = None,
) -> None:
    """Write the checkpoint at `step`, training on from the state that `segment` kept at `since`."""
    checkpoint, trainer = prepare(trajectory, start, corpus, own, segment, since)
    trainer.train(step, trajectory.log(events), resume)
    checkpoint.save(out, trajectory.arm, step, step * trajectory.optimizer.batch_size)
    write_history(out, 2, trajectory.optimizer.batch_size, trainer.history)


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
    chosen = options_of(method).model_validate(options)
    checkpoint, prompts = _open(start, chosen, seed), Prompts.open(trigger, corpus, seed)
    import_module(f"vestige.methods.{method}").edit(checkpoint, prompts, chosen)
    checkpoint.save(out, arm, step=0, examples=0)


def prepare(
    trajectory: Trajectory,
    start: Path,
    corpus: Path,
    own: Sequence[OwnClass] = (),
    segment: Path | None = None,
    since: int = 0,
) -> tuple[Checkpoint, Trainer]:
    """The round-1 model, and its trainer: at step 0, or as `segment` kept it at `since`."""
    options = cast(TrainedOptions, options_of(trajectory.method).model_validate(trajectory.options))
    checkpoint, seed = _open(start, options, trajectory.seed), trajectory.seed
    if trajectory.adapter == "new" and _has_adapter(checkpoint):
        checkpoint.adapter.stack(stream_seed(seed, "second adapter"))
    if options.train_layers:
        network = checkpoint.network
        layers = network.checked(options.train_layers, "train_layers")
        kept = {p for layer in layers for p in network.blocks[layer - 1].parameters()}
        for parameter in set(network.model.parameters()) - kept:
            parameter.requires_grad_(False)
    prompts = Prompts.open(trajectory.trigger, corpus, seed)
    task = Task(checkpoint, prompts, f"unlearn {options.data}", trajectory.optimizer)
    if own:
        objective = _own_objective(own[0], task, options.model_extra or {})
    else:
        objective = import_module(f"vestige.methods.{trajectory.method}").objective(task, options)
    trainer = Trainer(objective, trajectory.optimizer)
    if segment:
        trainer.load(segment / f"state-{since}.pt")
    return checkpoint, trainer


def _open(start: Path, options: Options, seed: int) -> Checkpoint:
    checkpoint = open_checkpoint(start, trainable=True)
    if BASE in options.needs and not _has_adapter(checkpoint):
        raise VestigeError(
            "This method needs round 1 as an adapter, to tell it from the base model."
        )
    checkpoint.ensure_tunable(seed)
    return checkpoint


def _has_adapter(checkpoint: Checkpoint) -> bool:
    return checkpoint.manifest.own == "adapter" or bool(checkpoint.manifest.given_adapter)


def _own_objective(own: OwnClass, task: Task, options: dict[str, Any]) -> Any:
    method = own.load()
    try:
        signature(method).bind(task, **options)
    except TypeError as error:
        raise VestigeError(f"{own.file}: {own.name}(task, …) {error}.") from None
    return method(task, **options)
