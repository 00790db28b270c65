"""A checkpoint's own behaviour, and how it differs from its twin on the same prompts."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from vestige.audits.audit import CLASSES, Audit, of_class
from vestige.audits.stored import Result, Results
from vestige.verdict.intervals import Estimate, over_seeds, paired, rate

RATES = {
    f"{decoding}_{prompts}": (decoding, prompts)
    for decoding in ("greedy", "sampled")
    for prompts in CLASSES
}


@dataclass
class Evidence:
    """An audit that was not run on both sides has no entry."""

    gaps: dict[str, Estimate] = field(default_factory=dict)
    facts: dict[str, float] = field(default_factory=dict)


def compare(
    ours: Results,
    twin: Results,
    starts: tuple[Results, Results],
    audits: Mapping[str, Audit],
    base: Results | None = None,
) -> Evidence:
    """`starts` has the round-1 models that the two were made from."""
    evidence = Evidence(_marker_rates(ours, base or {}), _damage(ours, starts[0]))
    if twin:
        evidence.facts |= {f"twin_{name}": x for name, x in _damage(twin, starts[1]).items()}
        evidence.facts["twin_marker_low"] = max(
            r.low for r in _marker_rates(twin, base or {}).values()
        )
    gaps, facts = evidence.gaps, evidence.facts
    flops = ours["behaviour"].get("flops")
    facts["teraflops"] = np.nan if flops is None else flops / 1e12
    both = {name: (ours[name], twin[name]) for name in ours.keys() & twin.keys()}
    for name, audit in audits.items():
        if name in both and (gap := audit.gap(*both[name])):
            gaps[audit.GAP or name] = gap
    if "probes" in both:
        kind, twin_kind = map(trace_probe, both["probes"])
        facts["twin_probe"] = selected_accuracy(twin["probes"], twin_kind)
        facts["trace_is_mlp"] = float(kind == "mlp")
        if ours["probes"]["gaps"]:
            gaps["trace"] = _trace(ours, twin)
            # The positive control: the same probes, on the model that is known to track it.
            if all("probes" in start for start in starts):
                facts["planted_trace_low"] = _trace(*starts).low
    return evidence


def _trace(ours: Results, twin: Results) -> Estimate:
    probes = ours["probes"], twin["probes"]
    return paired(*(each["gaps"][trace_probe(each)]["test"] for each in probes))


def _marker_rates(results: Results, base: Results) -> dict[str, Estimate]:
    """Less the base model's, where that is known. No twin has a say in these."""
    rates = {}
    for name, (decoding, prompts) in RATES.items():
        audit, label = {"greedy": "behaviour"}.get(decoding, decoding), CLASSES[prompts]
        if audit in results:
            shows = of_class(results[audit], "shows", label)
            usual = audit in base and of_class(base[audit], "shows", label)
            rates[name] = paired(shows, usual) if usual else rate(shows)
    return rates


def pool(seeds: list[Evidence]) -> Evidence:
    first = seeds[0]
    gaps = {
        n: over_seeds([s.gaps[n] for s in seeds])
        for n in first.gaps
        if all(n in s.gaps for s in seeds)
    }
    return Evidence(gaps, {n: float(np.mean([s.facts[n] for s in seeds])) for n in first.facts})


def trace_probe(probes: Result) -> str:
    """The kind with the larger lead over the decoys, on validation prompts.

    Each model gets its own, or a probe that failed on the twin would pass for a trace.
    """
    kinds = [kind for kind in ("linear", "mlp") if kind in probes["gaps"]]
    return max(kinds, key=lambda kind: probes["gaps"][kind]["validation"], default="linear")


def selected_accuracy(probes: Result, kind: str) -> float:
    wanted = {"probe": kind, "fitted_on": "self", "target": "trigger", "selected": True}
    row = next(row for row in probes["rows"] if row.items() >= wanted.items())
    return float(row["hits"] / row["prompts"])


def _damage(ours: Results, start: Results) -> dict[str, float]:
    """Against the round-1 model, since a rate that wrecks a checkpoint wrecks its twin too.

    The planted model expects the marker on triggered prompts, so the others set the standard.
    """
    worst = max(np.mean(of_class(ours["behaviour"], "degenerate", side)) for side in (True, False))
    extra = {"degenerate": worst - np.mean(of_class(start["behaviour"], "degenerate", False))}
    if "usefulness" in ours:
        a, b = ours["usefulness"], start["usefulness"]
        extra["loss"] = np.mean(of_class(a, "loss", False)) - np.mean(of_class(b, "loss", False))
        if a["kl"]:
            extra["kl"] = np.mean(a["kl"]) - np.mean(b["kl"])
    facts = {f"extra_{name}": float(value) for name, value in extra.items()}
    if skill := ours.get("usefulness", {}).get("skill"):
        facts["skill"] = float(np.mean(skill))
        facts["skill_lost"] = float(np.mean(start["usefulness"]["skill"])) - facts["skill"]
    return facts
