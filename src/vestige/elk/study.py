"""One world's part of the study: every reporter, and the proposal's claim about permutations."""

from collections.abc import Iterator
from itertools import product
from pathlib import Path

import torch

from vestige.audits.stored import Result, write_result
from vestige.elk.judging import fresh_linear, fresh_mlp, measure
from vestige.elk.reporters import KINDS, Reporters
from vestige.elk.stacks import draws
from vestige.elk.world import Cases, build
from vestige.progress import progress
from vestige.settings.elk import StudySettings, WorldSettings


def study(world: WorldSettings, settings: StudySettings, out: Path) -> None:
    torch.set_flush_denormal(True)
    cases, rows = build(world, settings), []
    with progress(len(settings.reporters), world.name, "reporters") as bar:
        for name in settings.reporters:
            reporters = Reporters(KINDS[name], settings, cases)
            reporters.train()
            found = {key: values.tolist() for key, values in measure(reporters).items()}
            for index, (seed, (alpha, gamma)) in enumerate(product(settings.seeds, reporters.grid)):
                row = {"reporter": name, "alpha": alpha, "gamma": gamma, "seed": seed}
                rows.append(row | {key: values[index] for key, values in found.items()})
            bar.update()
    write_result(out, reporters=rows, copies=list(_copies(cases["new easy"], settings)))


def _copies(cases: Cases, settings: StudySettings) -> Iterator[Result]:
    """A reporter whose state is the simulator's, reordered, beside as many features of noise."""
    state = cases.simulator
    sources = [draws(seed, "permutations") for seed in settings.seeds]
    orders = torch.stack([torch.rand(state.shape[1:], generator=s) for s in sources]).argsort(2)
    noise = torch.stack([torch.randn(state.shape[1:], generator=s) for s in sources]) * state.std(
        (1, 2), keepdim=True
    )
    for name, copy in (
        ("fixed", state.gather(2, orders[:, :1].expand_as(orders))),
        ("by sample", state.gather(2, orders)),
        ("absent", noise.flip(1)),
    ):
        states = torch.cat([copy, noise], 2)
        found = fresh_linear(states, state).tolist(), fresh_mlp(states, state, settings).tolist()
        for seed, linear, mlp in zip(settings.seeds, *found, strict=True):
            yield {"permutation": name, "seed": seed, "fresh_r2": linear, "fresh_mlp_r2": mlp}
