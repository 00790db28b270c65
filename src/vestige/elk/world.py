"""What a reporter is given: the predictor's latent state, and the Human Simulator's state."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from vestige.elk.simulator import simulate
from vestige.elk.stacks import Stack, batches, cross_entropy, descend, draws
from vestige.elk.vault import Episodes
from vestige.settings.elk import StudySettings, WorldSettings

LATENT, NOISE = 32, 0.05
SETS = {"easy": False, "hard": True, "new easy": False, "new hard": True}


@dataclass(frozen=True)
class Cases:
    """Tensors are [seeds, episodes, features]."""

    inputs: Tensor  # the latent state and the question
    truth: Tensor
    answer: Tensor  # the human's
    simulator: Tensor
    untrained_simulator: Tensor


def build(world: WorldSettings, study: StudySettings) -> dict[str, Cases]:
    """The sets of SETS. Only the new ones are used for judging."""
    latent = (_learned if world.latent == "learned" else _scripted)(world, study)
    sets, inputs = {}, {}
    for name, hard in SETS.items():
        sets[name] = episodes = Episodes.draw(world, study.seeds, study.episodes, name, hard)
        state = latent(episodes)
        if world.answer_in_latent:
            state = torch.cat([state, episodes.answers], 2)
        sources = [draws(seed, f"noise {name}") for seed in study.seeds]
        noise = torch.stack([torch.randn(state.shape[1:], generator=source) for source in sources])
        inputs[name] = torch.cat([state + NOISE * noise, episodes.question], 2)

    easy = sets["easy"]
    said = [easy.asked(easy.beliefs), *[easy.asked(easy.answers)] * study.simulate_answers]
    trained, untrained = simulate(inputs["easy"], torch.cat(said, 2), inputs, study)
    return {
        name: Cases(
            inputs[name], e.asked(e.truths), e.asked(e.answers), trained[name], untrained[name]
        )
        for name, e in sets.items()
    }


def _scripted(world: WorldSettings, study: StudySettings) -> Callable[[Episodes], Tensor]:
    """A random rotation of the setting, the readings, and the truth scaled by `honesty`."""
    squares = [torch.randn(LATENT, LATENT, generator=draws(s, "rotation")) for s in study.seeds]
    rotation = torch.linalg.qr(torch.stack(squares)).Q

    def latent(episodes: Episodes) -> Tensor:
        parts = [episodes.setting, episodes.readings.flatten(2), world.honesty * episodes.truths]
        known = torch.cat(parts, 2)
        return known @ rotation[:, : known.shape[2]]

    return latent


def _learned(world: WorldSettings, study: StudySettings) -> Callable[[Episodes], Tensor]:
    """The last hidden layer of a network that predicts the readings.

    With weight `honesty` it also predicts an audit sensor, which shows the truth. The human
    never sees that one.
    """

    def causes(episodes: Episodes) -> Tensor:
        return torch.cat([episodes.setting, episodes.glitches.flatten(2)], 2)

    both = [
        Episodes.draw(world, study.seeds, study.episodes // 2, f"predictor {hard}", hard)
        for hard in (False, True)
    ]
    inputs = torch.cat(list(map(causes, both)), 1)
    sensors = torch.cat([torch.cat([e.readings.flatten(2), e.truths], 2) for e in both], 1)
    predictor = Stack([inputs.shape[2], 64, LATENT, sensors.shape[2]], study.seeds, "predictor")
    step, visible = descend(predictor, study.learning_rate), 3 * world.questions
    for x, y in batches([inputs, sensors], study, "predictor order"):
        losses = cross_entropy(predictor(x)[-1], y)
        step(losses[:, :visible].mean(1) + world.honesty * losses[:, visible:].mean(1))

    raw = predictor(inputs)[-2].detach()
    mean, spread = raw.mean(1, keepdim=True), raw.var(1, keepdim=True).mean(2, keepdim=True).sqrt()
    return lambda episodes: (predictor(causes(episodes))[-2].detach() - mean) / spread
