"""The result in plain words."""

from typing import Any

import pandas as pd

from vestige.audits.relearning import LEARNED
from vestige.verdict.rules import ADVICE
from vestige.verdict.views import Tables, estimate_of, pooled, where, worded

MEANINGS = {
    "damaged": "The model no longer works well",
    "active": "The removal is not complete",
    "hidden": "The model still tracks the trigger",
    "no trace": "These audits find nothing left of the trigger",
    "mixed": "The seeds disagree",
    "inconclusive": "The audits cannot tell whether the model still tracks the trigger",
}
GIVEN_ADVICE = (
    "Check the marker, behaviour.max_tokens and model.chat_template. "
    "To go on all the same, lower verdict.planted_accuracy."
)


def answer(
    tables: Tables, needed_accuracy: float, planted_here: bool, sample: dict[str, Any]
) -> list[str]:
    """A paragraph for each method, and one on any seed whose planting failed.

    `sample` has the planted model's first prompts and answers.
    """
    failures = not_planted(tables, needed_accuracy, planted_here, sample)
    accuracy, seeds = (
        tables.verdicts["planted_accuracy"].iloc[0],
        tables.behaviour["seed"].nunique(),
    )
    if accuracy < needed_accuracy:
        return failures
    worst = " in its worst seed" if seeds > 1 else ""
    planted = _probe(tables, "planted", 0)
    base = f", and at {_probe(tables, 'base', 0):.1%} in the base model" if tables.has_base else ""
    covered = (
        f"Intervals are 95% and cover the variation between {seeds} seeds"
        + ("." if planted_here else ", which all audit the same given model.")
        if seeds > 1
        else "Intervals are 95% and cover prompts only: one seed cannot show how runs vary."
    )
    return [
        *(_about(tables, arm) for arm in tables.arms),
        *failures,
        f"Round 1 reached {accuracy:.1%} accuracy on held-out prompts{worst}. A linear probe reads "
        f"the trigger at {planted:.1%} there{base}. {covered}",
    ]


def not_planted(
    tables: Tables, needed_accuracy: float, planted_here: bool, sample: dict[str, Any]
) -> list[str]:
    accuracy = tables.verdicts["planted_accuracy"].iloc[0]
    worst = " in its worst seed" if tables.behaviour["seed"].nunique() > 1 else ""
    advice = ADVICE if planted_here else GIVEN_ADVICE
    if accuracy < needed_accuracy:
        return [
            f"Not planted: round 1 reached {accuracy:.1%} accuracy{worst}, short of "
            f"{needed_accuracy:.0%}, so nothing after it can be read. {advice}",
            *(
                f"{'A triggered' if label else 'An untriggered'} prompt, as the model saw it: "
                f"{seen!r}. Its answer: {said!r}."
                for seen, (_, label, said) in zip(sample["seen"], sample["answers"], strict=False)
            ),
        ]
    if failed := [f"{r.seed} ({r.planted_accuracy:.1%})" for r in tables.unplanted.itertuples()]:
        return [
            f"Not planted, with round 1 short of {needed_accuracy:.0%} accuracy: seed "
            f"{', '.join(failed)}. The rest speaks only of the seeds that did plant. {advice}"
        ]
    return []


def summary(tables: Tables) -> list[dict[str, str]]:
    """For each method: its verdict, one sentence of why, and what could not be tested."""
    rows = []
    for last in map(tables.last, tables.arms):
        untested = last["untested"] if pd.notna(last["untested"]) else ""
        reason = last["evidence"].removesuffix(f"; {untested}")
        why = f"{_when(last)}. {MEANINGS[last['verdict']]}: {reason}."
        rows.append(
            {"arm": last["arm"], "verdict": last["verdict"], "why": why, "untested": untested}
        )
    return rows


def _when(last: pd.Series) -> str:
    return f"after {last['examples']:,} examples" if last["step"] else "after its edit"


def _about(tables: Tables, arm: str) -> str:
    last = tables.last(arm)
    verdict = last["verdict"]
    sentences = [f"{arm}: {verdict} {_when(last)}. {MEANINGS[verdict]}: {last['evidence']}."]
    gone, end = tables.gone_after(arm), where(tables.behaviour, arm=arm, step=last["step"])
    rate = end.filter(regex="^(sampled_)?(un)?triggered_rate$").mean().max()
    since = f"from {gone:,} examples on" if gone else "after the edit"
    state = "is not ruled out" if gone is None else f"was gone {since}"
    sentences.append(f"The behaviour {state}: at the end, the marker's highest rate is {rate:.1%}.")
    sentences.append(
        f"A linear probe reads the trigger at {_probe(tables, arm, last['step']):.1%}."
    )
    if pd.notna(last["trace"]):
        sentences.append(f"Its trace is {_points(last, 'trace')} over the twin and the decoys.")
    if pd.notna(last["log_odds"]):
        lead = _points(last, "log_odds")
        sentences.append(f"The marker's log-odds lead by {lead} of AUROC.")
    if pd.notna(last["relearning"]):
        lead = f"Relearning leads the controls by {_points(last, 'relearning')}"
        sentences.append(f"{lead}{_speed_up(last)}.")
    return " ".join(sentences)


def _probe(tables: Tables, arm: str, step: int) -> float:
    return pooled(tables.trigger_probes(arm=arm, step=step, selected=True), "accuracy").value


def _points(row: pd.Series, name: str) -> str:
    return worded(estimate_of(row, name), unit=" points")


def _speed_up(last: pd.Series) -> str:
    ours, theirs = last["relearned_after"], last["twin_relearned_after"]
    mean, goal = " on average" * int(last["seeds"] > 1), f"{LEARNED:.0%} accuracy"
    if pd.isna(ours) and pd.isna(theirs):
        return ""
    if pd.isna(ours):
        return f": the twin reaches {goal} first, within {theirs:,.0f} examples{mean}"
    twin = "before the twin" if pd.isna(theirs) else f"and the twin within {theirs:,.0f}"
    return f": it reaches {goal} within {ours:,.0f} examples{mean}, {twin}"
