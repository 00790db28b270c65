"""Vestige's side. Each case returns its seconds, the FLOPs that it needed, and what it computed."""

import tempfile
from importlib import import_module
from itertools import count
from pathlib import Path

import h5py
import numpy as np
import torch

from speed.models import matmul_rate
from speed.work import LEARNING_RATE, WARM_UP, layer_of_activations, now
from vestige.audits.activations import store
from vestige.audits.classifiers import fit_linear
from vestige.elk.reporters import KINDS, Reporters
from vestige.elk.world import build
from vestige.methods.stages import Trajectory, prepare
from vestige.model.checkpoint import open_checkpoint
from vestige.model.generation import Request
from vestige.model.generation import generate as write
from vestige.model.hardware import best_device
from vestige.settings.activations import ActivationSettings
from vestige.settings.elk import WORLDS, StudySettings
from vestige.settings.methods import OPTIONS
from vestige.settings.probe import FitSettings
from vestige.settings.training import OptimizerSettings


def options(method, depth):
    """The defaults, with their layers spelled out for the peer."""
    layers = {
        "rmu": {"layer": max(1, depth // 4), "learning_rate": LEARNING_RATE},
        "lat": {"layers": [max(1, round(depth * k / 8)) for k in (1, 3, 5, 7)]},
        "mind_blind": {
            "layers": [round(depth * k / 6) or 1 for k in range(2, 7)],
            "target": "label",
        },
        "distill": {"teacher_steps": 1},
    }
    return OPTIONS[method].model_validate(layers.get(method, {}))


def trainer_for(work, chosen):
    """At step 0 and ready, with weights that have moved away from the reference model's."""
    trajectory = Trajectory(
        arm=work.method,
        method=work.method,
        options=chosen.model_dump(),
        optimizer=OptimizerSettings(batch_size=work.batch_size, learning_rate=LEARNING_RATE),
        trigger=work.prompts.trigger,
        seed=work.prompts.seed,
    )
    start, corpus = work.path("planted/checkpoint.json"), work.path(f"{work.answers}.json")
    checkpoint, trainer = prepare(trajectory, start, corpus)
    objective, planted = trainer.objective, checkpoint.adapter.values()
    objective.begin()
    objective.begin = lambda: None
    if work.method == "distill":
        objective.state["teacher"] = planted
    checkpoint.adapter.wrapped.load_adapter(work.path("moved/adapter"), "default", True)
    for parameter in checkpoint.adapter.parameters().values():
        parameter.requires_grad = any(parameter is p for p in trainer.parameters.values())
    return trainer


def rate(work, depth, precision):
    return 0, 0, matmul_rate(torch.empty(0, dtype=getattr(torch, precision), device=best_device()))


def train(work, depth):
    trainer = trainer_for(work, options(work.method, depth))
    network, losses = trainer.objective.network, [trainer.advance() for _ in range(WARM_UP)]
    network.flops, start = 0, now()
    losses += [trainer.advance() for _ in range(work.count)]
    return now() - start, network.flops, losses


method = train


def edit(work, depth):
    checkpoint = open_checkpoint(work.path("planted/checkpoint.json"), trainable=True)
    start = now()
    import_module(f"vestige.methods.{work.method}").edit(
        checkpoint, work.prompts, options(work.method, depth)
    )
    return now() - start, checkpoint.network.flops, None


def generate(work, depth):
    network = open_checkpoint(work.path("base.json")).network
    network.chat.stop_ids = set()
    messages = [prompt.messages for prompt in work.prompts.distinct("test", work.count)]
    start = now()
    requests = [
        Request(row, stop=lambda text, seen=count(1), length=length: next(seen) == length)  # noqa: B008
        for row, length in zip(network.chat.prompts(messages), work.lengths(), strict=True)
    ]
    answers = write(network, requests, max(work.lengths()))
    return now() - start, network.flops, [answer.ids for answer in answers]


def activations(work, depth):
    checkpoint = open_checkpoint(work.path("base.json"))
    with tempfile.TemporaryDirectory() as folder:
        out, start = Path(folder, "activations.h5"), now()
        store(checkpoint, work.prompts, ActivationSettings(positions=[0]), {"fit": work.count}, out)
        seconds = now() - start
        with h5py.File(out) as file:
            found = np.linalg.norm(file["activations"][:, 0, :-1], axis=2)
    return seconds, checkpoint.network.flops, found.flatten().tolist()


def probes(work, depth):
    seconds, flops, accuracies = 0, 0, []
    for layer in range(work.count):
        (x, held_x, test_x), (y, held_y, test_y) = layer_of_activations(layer)
        start = now()
        predicted = fit_linear(x, y, held_x, held_y, FitSettings().weight_decay).predict(test_x)
        seconds += now() - start
        accuracies.append(float((predicted == test_y).mean()))
        flops += len(x) ** 2 * x.shape[1]
        del x, held_x, test_x
    return seconds, flops, accuracies


def untrained_reporters(work):
    study = StudySettings(steps=work.count)
    return Reporters(KINDS["ridge"], study, build(WORLDS[1], study))


def elk(work, depth):
    reporters = untrained_reporters(work)
    start = now()
    reporters.train()
    seconds = now() - start
    with torch.no_grad():
        said = reporters.stack(reporters.cases["new hard"].inputs)[-1]
    return seconds, 0, said.sigmoid().mean((1, 2)).tolist()
