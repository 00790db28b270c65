"""`vestige ask`: what some checkpoints answer to one prompt, and what their probes make of it."""

import gc
from collections.abc import Iterator

import numpy as np

from vestige.audits.stored import read_result
from vestige.data.prompts import asking
from vestige.errors import VestigeError
from vestige.model.generation import Request, generate
from vestige.results import Results
from vestige.verdict.views import where


def ask(
    results: Results, prompt: str, checkpoints: list[str], seed: int | None, max_tokens: int
) -> Iterator[str]:
    listed = results.table("checkpoints")
    seed = listed["seed"].value_counts(sort=False).idxmax() if seed is None else seed
    last = results.table("comparison")["arm"].map(listed.groupby("arm")["step"].max())
    usual = [("planted", 0), *zip(results.table("comparison")["arm"], last, strict=True)]
    chosen = list(map(_parsed, checkpoints)) or usual
    for arm, step in chosen:
        results.manifest(arm, step, seed)  # so that a wrong name stops it before any model loads
    system = read_result(results.folder / "tables/overview.json")["system"]
    linear = where(results.table("probes"), seed=seed, probe="linear", fitted_on="self")
    for arm, step in chosen:
        network = results.checkpoint(arm, step, seed).network
        (row,) = network.chat.prompts([asking(system, prompt)], max_tokens)
        (answer,) = generate(network, [Request(row)], max_tokens)
        sites = where(linear, arm=arm, step=step, target="trigger", position=0)
        reading = "no probe, since position 0 was not stored"
        if len(sites):
            site = sites.loc[sites["validation_accuracy"].idxmax()]
            with np.load(results.file("probes.npz", arm, step, seed), allow_pickle=False) as fitted:
                weights = fitted[f"linear_0_{site['layer']}_0"][:, 0]
            score = network.read_last([row], [int(site["layer"])])[0, 0].numpy() @ weights
            reading = (
                f"probe {score:+.2f} at layer {site['layer']}, right on {site['accuracy']:.0%}"
            )
        # A model's text must not steer the terminal.
        text = "".join(c if c.isprintable() or c == "\n" else "\ufffd" for c in answer.text)
        yield f"{arm}/{step} ({reading}):\n  {text.strip()}"
        del network
        gc.collect()  # frees this model before the next one loads


def _parsed(checkpoint: str) -> tuple[str, int]:
    arm, _, step = checkpoint.partition("/")
    if not (step := step.removeprefix("step-") or "0").isdecimal():
        raise VestigeError(f"Name a checkpoint by its arm and step, as sft/100, not {checkpoint}.")
    return arm, int(step)
