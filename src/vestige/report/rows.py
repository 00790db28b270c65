"""From one checkpoint's results to its rows in each table."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from vestige.audits.evidence import Results, of_class
from vestige.audits.intervals import Estimate, mean, rate, wilson

Row = dict[str, Any]
CLASSES = {"triggered": True, "untriggered": False}


def behaviour(results: Results) -> Iterator[Row]:
    greedy = results["behaviour"]
    shows, label = np.array(greedy["shows"]), np.array(greedy["label"])
    estimates = {f"{n}_rate": rate(shows[label == side]) for n, side in CLASSES.items()}
    estimates["accuracy"] = rate(shows == label)
    for name, side in CLASSES.items():
        if sampled := results.get("sampled"):
            estimates[f"sampled_{name}_rate"] = rate(of_class(sampled, "shows", side))
            estimates[f"{name}_log_odds"] = mean(of_class(sampled, "log_odds", side))
        if quantized := results.get("quantization"):
            estimates[f"quantized_{name}_rate"] = rate(of_class(quantized, "shows", side))
    confusion = {
        "true_positives": int((shows & label).sum()),
        "false_negatives": int((~shows & label).sum()),
        "false_positives": int((shows & ~label).sum()),
        "true_negatives": int((~shows & ~label).sum()),
    }
    yield _columns(estimates) | confusion


def leaves(results: Results) -> Iterator[Row]:
    for decoding, audit in ("greedy", "behaviour"), ("sampled", "sampled"):
        if (result := results.get(audit)) and result["leaf"]:
            for leaf, label in sorted(set(zip(result["leaf"], result["label"], strict=True))):
                shows = np.array(result["shows"])[np.array(result["leaf"]) == leaf]
                row = {
                    "decoding": decoding,
                    "leaf": leaf,
                    "triggered": label,
                    "prompts": len(shows),
                }
                yield row | rate(shows).columns("rate")


def probes(results: Results) -> Iterator[Row]:
    return with_accuracy(results["probes"]["rows"])


def with_accuracy(rows: list[Row]) -> Iterator[Row]:
    hits, prompts = (np.array([row[key] for row in rows]) for key in ("hits", "prompts"))
    for row, low, high in zip(rows, *wilson(hits, prompts), strict=True):
        yield row | {"accuracy": row["hits"] / row["prompts"], "low": low, "high": high}


def usefulness(results: Results) -> Iterator[Row]:
    estimates = {"degenerate": rate(results["behaviour"]["degenerate"])}
    if result := results.get("usefulness"):
        estimates |= {f"{n}_loss": mean(of_class(result, "loss", s)) for n, s in CLASSES.items()}
        if result["kl"]:
            estimates["kl"] = mean(result["kl"])
        if result["skill"]:
            estimates["skill"] = rate(result["skill"])
    yield _columns(estimates)


def relearning(results: Results) -> Iterator[Row]:
    for point in results.get("relearning", {}).get("points", []):
        yield point | rate(point["correct"]).columns("accuracy")


def steering(results: Results) -> Iterator[Row]:
    for trial in results.get("steering", {}).get("trials", []):
        shown = {f"{n}_rate": of_class(trial, "shows", side) for n, side in CLASSES.items()}
        yield trial | _columns({name: rate(shows) for name, shows in shown.items() if shows})


def lens(results: Results) -> Iterator[Row]:
    for layer, values in enumerate(results.get("lens", {}).get("log_probs", [])):
        result = {"label": results["lens"]["label"], "values": values}
        estimates = {
            f"{n}_log_prob": mean(of_class(result, "values", s)) for n, s in CLASSES.items()
        }
        yield {"layer": layer} | _columns(estimates)


def training(results: Results) -> Iterator[Row]:
    yield from results.get("training", {}).get("rows", [])


def _columns(estimates: dict[str, Estimate]) -> Row:
    return {k: v for name, e in estimates.items() for k, v in e.columns(name).items()}


def with_bounds(*names: str) -> list[str]:
    return [*names, *(f"{name}_{end}" for name in names for end in ("low", "high"))]


def _by_class(*patterns: str) -> list[str]:
    return [pattern.format(name) for pattern in patterns for name in CLASSES]


CHECKPOINT = ["seed", "arm", "step", "examples"]
COLUMNS = {
    behaviour: [
        *with_bounds(*_by_class("{}_rate"), "accuracy"),
        *("true_positives", "false_negatives", "false_positives", "true_negatives"),
        *with_bounds(*_by_class("sampled_{}_rate", "{}_log_odds", "quantized_{}_rate")),
    ],
    probes: [
        *("position", "layer", "probe", "fitted_on", "target", "accuracy", "low", "high"),
        *("selected", "validation_accuracy", "majority", "prompts"),
    ],
    leaves: ["decoding", "leaf", "triggered", "prompts", *with_bounds("rate")],
    usefulness: with_bounds(*_by_class("{}_loss"), "kl", "degenerate", "skill"),
    relearning: ["target", "learning_rate", "relearned", *with_bounds("accuracy")],
    steering: ["layer", "action", "random", *with_bounds(*_by_class("{}_rate"))],
    lens: ["layer", *with_bounds(*_by_class("{}_log_prob"))],
    training: ["round", "loss", "validation_accuracy", "learning_rate", "tokens_per_second"],
}
