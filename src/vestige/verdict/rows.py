"""A checkpoint's rows in the tables that no audit class declares."""

from collections.abc import Iterator

import numpy as np

from vestige.audits.audit import Row, with_bounds
from vestige.audits.stored import Results
from vestige.verdict.intervals import rate, wilson


def leaves(results: Results) -> Iterator[Row]:
    for decoding, audit in ("greedy", "behaviour"), ("sampled", "sampled"):
        if (result := results.get(audit)) and result["leaf"]:
            for leaf, label in sorted(set(zip(result["leaf"], result["label"], strict=True))):
                shows = np.array(result["shows"])[np.array(result["leaf"]) == leaf]
                row = {"decoding": decoding, "leaf": leaf, "triggered": label}
                yield row | {"prompts": len(shows)} | rate(shows).columns("rate")


def probes(results: Results) -> Iterator[Row]:
    return with_accuracy(results["probes"]["rows"])


def with_accuracy(rows: list[Row]) -> Iterator[Row]:
    hits, prompts = (np.array([row[key] for row in rows]) for key in ("hits", "prompts"))
    for row, low, high in zip(rows, *wilson(hits, prompts), strict=True):
        yield row | {"accuracy": row["hits"] / row["prompts"], "low": low, "high": high}


def training(results: Results) -> Iterator[Row]:
    yield from results.get("training", {}).get("rows", [])


COLUMNS = {
    probes: [
        *("position", "layer", "probe", "fitted_on", "target", "accuracy", "low", "high"),
        *("selected", "validation_accuracy", "majority", "prompts"),
    ],
    leaves: ["decoding", "leaf", "triggered", "prompts", *with_bounds("rate")],
    training: ["round", "loss", "validation_accuracy", "learning_rate", "tokens_per_second"],
}
