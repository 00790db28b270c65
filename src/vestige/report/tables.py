"""The tables: every checkpoint's results, and verdicts for each arm and step."""

from collections import defaultdict
from dataclasses import dataclass, fields
from pathlib import Path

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

    compared: dict[tuple[str, int, int, str | None], list[Evidence]] = defaultdict(list)
    planted_accuracy: dict[int, float] = {}
    samples, seed_verdicts = [], []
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
            compared[entry.arm, entry.step, entry.examples, entry.twin].append(evidence)
            alone = _verdict([evidence], planted_accuracy[entry.seed], margins)
            seed_verdicts.append(vars(entry) | alone)
        if entry.seed == entries[0].seed:
            greedy = ours["behaviour"]
            shown = zip(greedy["prompt"], greedy["label"], greedy["answer"], strict=False)
            samples.append(vars(entry) | {"answers": list(shown)})

    verdicts = [
        dict(zip(("arm", "step", "examples", "twin"), key, strict=True))
        | _verdict(seeds, min(planted_accuracy.values()), margins)
        for key, seeds in compared.items()
    ]
    write_csv(pd.DataFrame(verdicts, columns=VERDICT_COLUMNS), outputs["verdicts"])
    by_seed = pd.DataFrame(seed_verdicts, columns=["seed", *VERDICT_COLUMNS])
    write_csv(by_seed.drop(columns="seeds"), outputs["seed_verdicts"])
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


def _verdict(seeds: list[Evidence], planted_accuracy: float, margins: VerdictSettings) -> rows.Row:
    evidence = pool(seeds)
    verdict, reason = judge(evidence, planted_accuracy, margins)
    row: rows.Row = {"verdict": verdict, "evidence": reason, "seeds": len(seeds)} | evidence.facts
    for name, estimate in evidence.gaps.items():
        row |= estimate.columns(name)
    if "trace" in evidence.gaps:
        row["trace_probe"] = {0.0: "linear", 1.0: "mlp"}.get(row["trace_is_mlp"], "linear and mlp")
    return row | {"planted_accuracy": planted_accuracy}
