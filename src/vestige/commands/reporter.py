"""`vestige reporter`: a mind-blind reporter for a user's own activations, and its report."""

from pathlib import Path

import numpy as np
import pandas as pd

from vestige.errors import VestigeError
from vestige.quirky.given import read_items
from vestige.settings.quirky import QuirkySettings
from vestige.spreadsheet import write_csv


def reporter(activations: str, table: str, out: Path, settings: QuirkySettings) -> str:
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise VestigeError(f"{out} is in use. Name another folder with --out.")
    items = read_items(activations, table, settings.layers)
    from vestige.quirky.choice import MIND_BLIND, with_choices
    from vestige.quirky.contest import Contest
    from vestige.report.quirky import own_page

    out.mkdir(parents=True, exist_ok=True)
    contest = Contest(items, settings.reporters, settings.seeds[0])
    runs = with_choices(pd.DataFrame(contest.rows()))
    answers = {"row": np.arange(len(items.easy)), "easy": items.easy, "held_out": items.held_out}
    for name, column in (MIND_BLIND, "mind_blind"), ("plain", "plain"):
        run = runs[runs["chosen"] & (runs["reporter"] == name)].iloc[0]
        trained = contest.export(name, run["layer"], run["alpha"])
        states = items.activations[:, items.layers.tolist().index(run["layer"])]
        answers[column] = trained(states, items.question.tolist())
        trained.save(out / f"{column}.npz")
    write_csv(runs, out / "reporters.csv")
    write_csv(answered := pd.DataFrame(answers), out / "answers.csv")
    return own_page(runs, answered, settings.reporters, out)
