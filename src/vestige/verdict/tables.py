"""The tables: every checkpoint's results, and verdicts for each arm and step."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from vestige.arms import GIVEN_CLEAN, is_twin
from vestige.audits.audit import Audit, Row, with_bounds
from vestige.audits.behaviour import accuracy
from vestige.audits.loading import Declared, load_audit
from vestige.audits.stored import Results, read_result, write_result
from vestige.own import OwnClass
from vestige.settings.verdict import VerdictSettings
from vestige.spreadsheet import write_csv
from vestige.verdict import rows
from vestige.verdict.comparison import Method, comparison
from vestige.verdict.damage import WORDS
from vestige.verdict.evidence import RATES, Evidence, References, compare, pool
from vestige.verdict.rules import AUDITS, damaged, finding, is_gone, judge, shared, untested
from vestige.verdict.views import Tables

CHECKPOINT = ["seed", "arm", "step", "examples"]
VERDICT_COLUMNS = [
    *("arm", "step", "verdict", "trace", "trace_low", "trace_high", "twin", "evidence"),
    *("examples", "seeds", "trace_probe", "twin_probe", "planted_accuracy"),
    *with_bounds("relearning", "steering", "greedy", "sampled", "quantized"),
    *("extra_loss", "extra_kl", "extra_degenerate", "skill", "skill_lost", "teraflops"),
    *("finding", "damaged", "gone", *with_bounds("log_odds", *RATES, *WORDS)),
    *("relearned_after", "twin_relearned_after", "speed_up", "speed_up_over_reversed"),
    *("either_way_high", "decoy_reach"),
    *(f"planted_{name}_low" for name in AUDITS),
    *("twin_marker_low", "twin_trace_low", "twin_log_odds_low", "untested"),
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
    audits: dict[str, Declared],
    methods: dict[str, Method],
    margins: VerdictSettings,
    system: str,
    decoys_off: bool,
    results: dict[str, dict[str, Path]],
    out: Path,
    own: Sequence[OwnClass] = (),
) -> None:
    """`results` has, under a folder such as seed-0/sft/step-5, the file of each audit that ran."""
    loaded = {name: load_audit(declared, own) for name, declared in audits.items()}

    def read(seed: int, arm: str | None, step: int) -> Results:
        files = results.get(f"seed-{seed}/{arm}/step-{step}", {})
        return {audit: found for audit, path in files.items() if (found := read_result(path))}

    entries = [e for e in entries if results.get(f"seed-{e.seed}/{e.arm}/step-{e.step}")]
    layouts, parts = _layouts(loaded), defaultdict(list)
    compared: dict[int, dict[Place, Evidence]] = defaultdict(dict)
    planted_accuracy: dict[int, float] = {}
    samples = []
    for entry in entries:
        ours, start = read(entry.seed, entry.arm, entry.step), vars(entry)
        for name, (make, columns) in layouts.items():
            if found := [{key: start[key] for key in CHECKPOINT} | row for row in make(ours)]:
                parts[name].append(pd.DataFrame(found, columns=columns and CHECKPOINT + columns))
        if entry.arm == "planted":
            # It comes before its seed's other arms.
            starts = References(
                ours, *(read(entry.seed, a, 0) for a in ("twin", "base", GIVEN_CLEAN))
            )
            planted_accuracy[entry.seed] = accuracy(ours["behaviour"])
        if entry.arm != "base" and not is_twin(entry.arm):
            twin = read(entry.seed, entry.twin, entry.step)
            evidence = compare(ours, twin, starts, loaded, margins.probe_ceiling)
            evidence.facts["decoys_off"] = decoys_off
            place = Place(entry.arm, entry.step, entry.examples, entry.twin)
            compared[entry.seed][place] = evidence
        greedy = ours["behaviour"]
        shown = zip(greedy["prompt"], greedy["label"], greedy["answer"], strict=False)
        samples.append(start | {"answers": list(shown), "seen": greedy.get("seen", [])})

    out.mkdir(exist_ok=True)
    for name, (_, columns) in layouts.items():
        empty = pd.DataFrame(columns=CHECKPOINT + (columns or []))
        write_csv(pd.concat(parts.pop(name, [empty])), out / f"{name}.csv")
    # A seed that did not plant says nothing of a removal, so it stays out of what is pooled.
    pooled = [s for s, reached in planted_accuracy.items() if reached >= margins.planted_accuracy]
    pooled = pooled or list(compared)

    def verdicts(*seeds: int) -> pd.DataFrame:
        return _verdicts([(compared[seed], planted_accuracy[seed]) for seed in seeds], margins)

    alone = pd.concat({seed: verdicts(seed) for seed in compared}, names=["seed"])
    baselines = [
        {"seed": seed} | row
        for seed in compared
        for row in rows.with_accuracy(read_result(results[f"seed-{seed}"]["baselines"])["rows"])
    ]
    write_csv(verdicts(*pooled), out / "verdicts.csv")
    write_csv(alone.reset_index("seed").drop(columns="seeds"), out / "seed_verdicts.csv")
    write_csv(pd.DataFrame(baselines, columns=BASELINE_COLUMNS), out / "baselines.csv")
    write_csv(pd.DataFrame(entries), out / "checkpoints.csv")
    write_csv(comparison(Tables.read(out), methods), out / "comparison.csv")
    tokens = list(zip(ours["probes"]["positions"], ours["probes"]["tokens"], strict=True))
    samples = [sample for sample in samples if sample["seed"] == pooled[0]]
    write_result(out / "overview.json", samples=samples, tokens=tokens, system=system)


def _layouts(
    audits: dict[str, Audit],
) -> dict[str, tuple[Callable[[Results], Iterable[Row]], list[str] | None]]:
    """For each table with rows by checkpoint: what makes those, and their columns."""
    declared = {n: (partial(a.table, n), a.COLUMNS) for n, a in audits.items() if a.COLUMNS != []}
    return {**{make.__name__: (make, names) for make, names in rows.COLUMNS.items()}, **declared}


def _verdicts(
    seeds: list[tuple[dict[Place, Evidence], float]], margins: VerdictSettings
) -> pd.DataFrame:
    """From each seed's evidence and round-1 accuracy. The numbers are pooled, the verdicts not."""
    pooled, lines = {place: pool([found[place] for found, _ in seeds]) for place in seeds[0][0]}, []
    for place, evidence in pooled.items():
        verdict, reason = shared(
            [judge(found[place], reached, margins) for found, reached in seeds]
        )
        row: Row = place._asdict() | {"verdict": verdict, "evidence": reason} | evidence.facts
        for name, estimate in evidence.gaps.items():
            row |= estimate.columns(name)
        if "trace" in evidence.gaps:
            kinds = {0.0: "linear", 1.0: "mlp"}
            row["trace_probe"] = kinds.get(row["trace_is_mlp"], "linear and mlp")
        each = [found[place] for found, _ in seeds]
        row["finding"] = shared([finding(seed, margins) for seed in each])[0]
        row["damaged"] = any(damaged(seed, margins) for seed in each)
        row["gone"] = all(is_gone(seed, margins) for seed in each)
        row["untested"] = "; ".join(
            dict.fromkeys(x for seed in each for x in untested(seed, margins))
        )
        worst = min(reached for _, reached in seeds)
        lines.append(row | {"planted_accuracy": worst, "seeds": len(seeds)})
    gaps = sorted({name for evidence in pooled.values() for name in evidence.gaps})
    return pd.DataFrame(lines, columns=list(dict.fromkeys(VERDICT_COLUMNS + with_bounds(*gaps))))
