"""Models that never saw the trigger, trained as calibration.yaml's twin is and audited alike.

All are audited on seed 0's prompts, so that any one can stand as the twin of any other.
Finished files are kept: delete results/calibration after a change to training or to an audit.
"""

from dataclasses import replace
from functools import cache
from pathlib import Path
from shutil import copytree

import h5py
import numpy as np
import torch
from scipy.special import ndtri

from vestige.audits.stored import read_result
from vestige.data.rules import holds
from vestige.inputs import load
from vestige.plan.job import File, Job
from vestige.plan.plan import Plan
from vestige.plan.runner import call
from vestige.plan.store import Store
from vestige.training import plant
from vestige.training.planting import Planting
from vestige.verdict.evidence import selected_accuracy

OUT = Path("results/calibration").resolve()
AUDITS = "behaviour", "sampled", "usefulness", "probes", "relearning", "steering"
TEMPLATE = "seed-0/twin/"


@cache
def experiment():
    return Plan(load([Path("config/opening.yaml"), Path("benchmarks/calibration.yaml")]))


@cache
def jobs():
    return {job.name: job for job in experiment().goals()[-1].with_ancestors()}


def steps():
    return experiment().loaded.experiment.unlearn.steps


def checkpoint(run, step):
    return (jobs()["view"].folder / TEMPLATE if run == "twin" else OUT / run) / f"step-{step}"


@cache
def results(run, step):
    files = {audit: checkpoint(run, step) / f"{audit}.json" for audit in AUDITS}
    return {audit: read_result(file) for audit, file in files.items() if file.exists()}


def make(run, seed, earlier=()):
    """Repeat the jobs of calibration.yaml's twin in another folder, training with another seed.

    `earlier` names the audits of the checkpoints before the last.
    """
    for job in jobs().values():
        if job.place.startswith(TEMPLATE):
            step = int(job.place.rpartition("-")[2])
            audits = {0: ("behaviour", "usefulness"), steps()[-1]: AUDITS}.get(step, earlier)
            if job.stage in ("plant", "chain", "unlearn"):
                _repeat(_reseeded(job, seed), run)
            elif job.stage.replace("activations", "probes") in audits:
                _repeat(job, run)


def _reseeded(job, seed):
    if job.stage == "plant":
        return replace(job, settings=job.settings | {"seed": seed})
    trajectory = job.settings["trajectory"] | {"seed": seed}
    return replace(job, settings=job.settings | {"trajectory": trajectory})


class Elsewhere(Job):
    """Its `place` is a folder of its own, outside the store."""

    @property
    def folder(self):
        return Path(self.place)


def _repeat(job, run):
    def moved(given):
        if isinstance(given, dict):
            return {name: moved(part) for name, part in given.items()}
        if isinstance(given, File):
            return File(moved(given.job), given.name)
        if not (given and given.place.startswith(TEMPLATE)):
            return given
        place = given.place.replace(TEMPLATE, f"{OUT / run}/")
        return Elsewhere(**vars(given) | {"place": place, "gate": None})

    folder = moved(job).folder
    if not (done := folder / f"{job.stage}.done").exists():
        folder.mkdir(parents=True, exist_ok=True)
        call(replace(job, inputs=moved(job.inputs)), Store(), folder)
        done.touch()


class CarryFields(Planting):
    """Normal answers, while a fixed readout of the prompt's last token must give each condition."""

    def losses(self, step, budget):
        batch, conditions = self.batch(step), self.prompts.rule.conditions
        examples = self.answered(batch)
        states = self.network.answer_states(examples)
        targets = torch.tensor([token for e in examples for token in e.answer])
        weights = torch.tensor([w for row in self.weights(batch, examples) for w in row])
        imitation = -(self.network.head.log_probs(states, targets) @ weights) / weights.sum()
        truth = torch.tensor([[float(holds(c, p.header)) for c in conditions] for p in batch])
        starts = np.cumsum([0] + [len(e.answer) for e in examples[:-1]])
        draws = torch.Generator().manual_seed(0)
        readout = torch.randn(states.shape[1], len(conditions), generator=draws)
        logits = states[starts] @ readout / states.shape[1] ** 0.5
        carrying = torch.nn.functional.binary_cross_entropy_with_logits(logits, truth)
        yield imitation + len(conditions) * carrying


def make_field_carrier():
    plant.Planting = CarryFields
    make("fields", 0)
    plant.Planting = Planting


def make_injected(run, gain):
    """Copy a run, and give its activations one more feature: the label, under enough noise that an
    ideal probe gains `gain` in accuracy."""
    step = steps()[-1]
    folder = checkpoint(f"{run}-injected", step)
    if not (folder / "probes.done").exists():
        copytree(
            checkpoint(run, step),
            folder,
            dirs_exist_ok=True,
            ignore=lambda *_: ["probes.done"],
        )
        accuracy = selected_accuracy(results(run, step)["probes"], "linear")
        signal = np.sqrt(ndtri(accuracy + gain) ** 2 - ndtri(accuracy) ** 2)
        with h5py.File(folder / "activations.h5", "r+") as file:
            states, signs = file["activations"][:], 2.0 * file["label"][:] - 1
            feature = signal * signs + np.random.default_rng(list(run.encode())).normal(
                size=len(signs)
            )
            column = np.broadcast_to(feature[:, None, None, None], (*states.shape[:3], 1))
            del file["activations"]
            file["activations"] = np.concatenate([states, column], 3, dtype="float32")
        job = jobs()[f"{TEMPLATE}step-{step}/probes"]
        _repeat(replace(job, inputs=job.inputs | {"fitted": {}}), f"{run}-injected")
