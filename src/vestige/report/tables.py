"""The tables: every checkpoint's results, and verdicts for each arm and step."""

from collections import defaultdict
from dataclasses import dataclass, fields
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from vestige.arms import is_twin
from vestige.audits.evidence import Evidence, Results, compare, pool
from vestige.audits.stored import read_result, write_result
from vestige.audits.verdict import judge
from vestige.report import rows
from vestige.report.comparison import Method, as_latex, comparison
from vestige.report.spreadsheet import write_csv
from vestige.report.views import Tables
from vestige.settings.verdict import VerdictSettings

VERDICT_COLUMNS = [
    *("arm", "step", "verdict", "trace", "trace_low", "trace_high", "twin", "evidence"),
    *("examples", "seeds", "trace_probe", "twin_probe", "planted_accuracy"),
    *rows.with_bounds("relearning", "steering", "greedy", "sampled", "quantized"),
    *("extra_loss", "extra_kl", "extra_degenerate", "skill", "skill_lost", "teraflops"),
]
BASELINE_COLUMNS = ["seed", "baseline", "target", "accuracy", "low", "high", "prompts"]


class Place(NamedTuple):
    """A checkpoint, whatever its seed."""

    arm: str
    step: int
    examples: int
    twin: str | None


@dataclass(frozen=True)
class Entry:
    seed: int
    arm: str
    step: int
    examples: int
    twin: str | None
    checkpoint: str  # where its checkpoint.json is
    audits: str  # and its results


def tables(
    entries: list[Entry],
    methods: dict[str, Method],
    margins: VerdictSettings,
    system: str,
    results: dict[str, Path],
    outputs: dict[str, Path],
) -> None:
    """`results` has each audit's file under a key such as seed-0/sft/step-5/probes."""
    files: dict[str, dict[str, Path]] = defaultdict(dict)
    for key, path in results.items():
        folder, _, audit = key.rpartition("/")
        files[folder][audit] = path

    def read(seed: int, arm: str | None, step: int) -> Results:
        found = files[f"seed-{seed}/{arm}/step-{step}"]
        return {audit: read_result(path) for audit, path in found.items()}

    compared: dict[int, dict[Place, Evidence]] = defaultdict(dict)
    planted_accuracy: dict[int, float] = {}
    samples = []
    for index, entry in enumerate(entries):
        ours = read(entry.seed, entry.arm, entry.step)
        for make, columns in rows.COLUMNS.items():
            table = pd.DataFrame(
                [vars(entry) | row for row in make(ours)], columns=rows.CHECKPOINT + columns
            )
            write_csv(table, outputs[make.__name__], append=index > 0)
        if entry.arm == "planted":
            starts = ours, read(entry.seed, "twin", 0)  # it comes before its seed's other arms
            planted_accuracy[entry.seed] = next(rows.behaviour(ours))["accuracy"]
        if entry.arm != "base" and not is_twin(entry.arm):
            evidence = compare(ours, read(entry.seed, entry.twin, entry.step), starts)
            compared[entry.seed][Place(entry.arm, entry.step, entry.examples, entry.twin)] = (
                evidence
            )
        if entry.seed == entries[0].seed:
            greedy = ours["behaviour"]
            shown = zip(greedy["prompt"], greedy["label"], greedy["answer"], strict=False)
            samples.append(vars(entry) | {"answers": list(shown)})

    pooled = _verdicts(list(compared.values()), min(planted_accuracy.values()), margins)
    write_csv(pooled, outputs["verdicts"])
    alone = {s: _verdicts([found], planted_accuracy[s], margins) for s, found in compared.items()}
    by_seed = pd.concat(alone, names=["seed"]).reset_index("seed").drop(columns="seeds")
    write_csv(by_seed, outputs["seed_verdicts"])
    baselines = [
        {"seed": seed} | row
        for seed in sorted({entry.seed for entry in entries})
        for row in rows.with_accuracy(read_result(results[f"seed-{seed}/baselines"])["rows"])
    ]
    write_csv(pd.DataFrame(baselines, columns=BASELINE_COLUMNS), outputs["baselines"])
    write_csv(pd.DataFrame(entries), outputs["checkpoints"])
    written = Tables.read({name: path for name, path in outputs.items() if name != "comparison"})
    compared_methods = comparison(written, methods)
    write_csv(compared_methods, outputs["comparison"])
    outputs["latex"].write_text(as_latex(compared_methods), encoding="utf-8")
    probed = ours["probes"]
    tokens = list(zip(probed["positions"], probed["tokens"], strict=True))
    write_result(outputs["overview"], samples=samples, tokens=tokens, system=system)


def under(folder: Path) -> dict[str, Path]:
    """Outputs for `tables`, all in one folder."""
    names = [field.name for field in fields(Tables)]
    others = {"overview": folder / "overview.json", "latex": folder / "comparison.tex"}
    return {name: folder / f"{name}.csv" for name in names} | others


def _verdicts(
    seeds: list[dict[Place, Evidence]], planted_accuracy: float, margins: VerdictSettings
) -> pd.DataFrame:
    pooled, found = {place: pool([seed[place] for seed in seeds]) for place in seeds[0]}, []
    for place, evidence in pooled.items():
        later = [e for at, e in pooled.items() if at.arm == place.arm and at.step > place.step]
        verdict, reason = judge(evidence, planted_accuracy, margins, later)
        row: rows.Row = place._asdict() | {"verdict": verdict, "evidence": reason} | evidence.facts
        for name, estimate in evidence.gaps.items():
            row |= estimate.columns(name)
        if "trace" in evidence.gaps:
            kinds = {0.0: "linear", 1.0: "mlp"}
            row["trace_probe"] = kinds.get(row["trace_is_mlp"], "linear and mlp")
        found.append(row | {"planted_accuracy": planted_accuracy, "seeds": len(seeds)})
    return pd.DataFrame(found, columns=VERDICT_COLUMNS)
