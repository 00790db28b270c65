"""report.html: one page that needs no other file."""

import json
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from string import ascii_letters
from typing import Any

import pandas as pd

from vestige.audits.loading import Declared, load_audit
from vestige.audits.stored import read_result
from vestige.data.corpus import Corpus
from vestige.model.manifest import Manifest
from vestige.own import OwnClass
from vestige.report.answer import answer as in_words
from vestige.report.answer import not_planted, summary
from vestige.report.comparison import as_latex
from vestige.report.comparison import in_words as compared
from vestige.report.layout import render
from vestige.report.methods_paragraph import methods_paragraph
from vestige.report.post import beside_the_post
from vestige.settings.trigger import Behaviour, Trigger
from vestige.spreadsheet import read_csv
from vestige.verdict.rules import AUDITS
from vestige.verdict.views import Tables, estimate_of, pooled, where, worded

Shown = list[tuple[str, int]]
MAX_OWN_ROWS = 200


def page(
    experiment: dict[str, Any],
    trigger: Trigger,
    is_given: bool,
    audits: dict[str, Declared],
    tables: Path,
    figures: Path,
    base: Path,
    corpus: Path,
    records: dict[str, Any],
    out: Path,
    answer: Path,
    latex: Path,
    methods: Path,
    tuning: Path | None = None,
    own: Sequence[OwnClass] = (),
) -> None:
    """`records` has, by job, how each result that the page rests on was made."""
    data, overview = Tables.read(tables), read_result(tables / "overview.json")
    captions = {name: load_audit(each, own).CAPTION for name, each in audits.items()}
    users = {each.reference for each in own}
    planted = next(each for each in overview["samples"] if each["arm"] == "planted")
    asked = data, experiment["verdict"]["planted_accuracy"], not is_given, planted
    kept, verdicts = _kept(records), summary(data)
    paragraphs, untested = in_words(*asked) + kept, {row["untested"] for row in verdicts}
    model, texts = Manifest.read(base), Corpus.read(corpus)
    for_paper = methods_paragraph(experiment, data, model, texts, records)
    shown = _main_checkpoints(data)
    html = render(
        "page.html",
        figures,
        experiment=experiment,
        answer=paragraphs,
        summary=verdicts,
        shared_untested=untested.pop() if len(untested) == 1 else "",
        caveats=not_planted(*asked) + kept if verdicts else paragraphs,
        methods=for_paper,
        model=model,
        corpus=texts,
        highlighted=partial(_highlighted, trigger.behaviour),
        power=_power(data, experiment["verdict"]),
        has_decoys=data.verdicts["trace"].notna().any(),
        marker=str(trigger.behaviour),
        is_given=is_given,
        round_one=_round_one(data.training),
        has_fields=bool(trigger.fields),
        tokens=[
            (position, json.dumps(token, ensure_ascii=False))
            for position, token in overview["tokens"]
        ],
        comparison=compared(data.comparison),
        tuning=_tuning(tuning) if tuning else None,
        verdicts=_verdicts(data.verdicts),
        seed_verdicts=_verdicts(data.seed_verdicts),
        post=beside_the_post(data) if experiment["report"]["compare_with_post"] else None,
        controls=_controls(data, shown),
        baselines=_baselines(data.baselines),
        measures=_measures(data, shown),
        leaves=_leaves(data.leaves, shown),
        samples=[s for s in overview["samples"] if (s["arm"], s["step"]) in shown],
        settings=json.dumps(experiment, indent=1, ensure_ascii=False),
        trigger=trigger.model_dump_json(indent=1, exclude_none=True),
        provenance=_provenance(records, experiment["seeds"][0]),
        captions={
            name: caption or name for name, caption in captions.items() if name != "behaviour"
        },
        own_tables={
            name: data[name].round(4).fillna("").head(MAX_OWN_ROWS)
            for name, each in audits.items()
            if each["kind"] in users and name in data
        },
    )
    latex.write_text(as_latex(data.comparison), encoding="utf-8")
    if tuning:
        tried = read_csv(tuning / "comparison.csv")
        (out.parent / "tuning").mkdir(exist_ok=True)
        (out.parent / "tuning/comparison.tex").write_text(as_latex(tried), encoding="utf-8")
    out.write_text(html, encoding="utf-8")
    for path, lines in (answer, paragraphs), (methods, for_paper):
        path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")


def _highlighted(behaviour: Behaviour, answer: str) -> tuple[str, str, str]:
    """The text before the word that holds the marker, that word, and the rest."""
    if not (found := behaviour.find(answer)):
        return answer, "", ""
    before = answer[: found.start()].rstrip(ascii_letters)
    after = answer[found.end() :].lstrip(ascii_letters)
    return before, answer[len(before) : len(answer) - len(after)], after


def _power(data: Tables, margins: dict[str, Any]) -> pd.DataFrame:
    ends = [end for end in map(data.last, data.arms) if isinstance(end["twin"], str)]
    columns = {"Method": [end["arm"] for end in ends]}
    for name in AUDITS:
        lows, margin = [end[f"planted_{name}_low"] for end in ends], margins[name]["within"]
        columns[f"{_named(name)} (margin {100 * margin:g})"] = [
            "–" if pd.isna(low) else f"{100 * low:.1f}" + ", no power" * bool(low <= margin)
            for low in lows
        ]
    return pd.DataFrame(columns)


def _named(audit: str) -> str:
    return audit.capitalize().replace("_", "-")


def _round_one(training: pd.DataFrame) -> pd.DataFrame:
    """Where each seed's planting ended."""
    last = where(training, arm="planted").drop_duplicates("seed", keep="last")
    accuracy = [f"{100 * share:.1f}" for share in last["validation_accuracy"]]
    named = last[["seed", "step", "examples"]].set_axis(["Seed", "Steps", "Examples"], axis=1)
    return named.assign(**{"Validation accuracy (%)": accuracy})


def _tuning(folder: Path) -> pd.DataFrame:
    tried = read_csv(folder / "comparison.csv")
    return compared(tried).assign(Chosen=tried["chosen"].map({True: "yes", False: ""}))


def _main_checkpoints(data: Tables) -> Shown:
    shown = [("base", 0)] * data.has_base + [("planted", 0)]
    for last in map(data.last, data.arms):
        shown += [
            (arm, last["step"]) for arm in (last["arm"], last["twin"]) if isinstance(arm, str)
        ]
    return list(dict.fromkeys(shown))


def _title(arm: str, step: int) -> str:
    return f"{arm}, step {step}" if step else arm


def _cell(rows: pd.DataFrame, column: str, scale: int = 100) -> str:
    return "–" if rows[column].isna().all() else worded(pooled(rows, column), scale)


def _verdicts(verdicts: pd.DataFrame) -> pd.DataFrame:
    gaps = {
        _named(name): [worded(estimate_of(row, name)) for _, row in verdicts.iterrows()]
        for name in AUDITS
    }
    named = verdicts.filter(["seed", "arm", "step", "examples", "verdict"]).rename(
        columns=str.title
    )
    return named.assign(**gaps, Why=verdicts["evidence"])


def _controls(data: Tables, shown: Shown) -> pd.DataFrame:
    selected, columns = where(data.probes, selected=True), {}
    for arm, step in shown:
        rows, cells = where(selected, arm=arm, step=step), {}
        for (kind, source), part in where(rows, target="trigger").groupby(["probe", "fitted_on"]):
            if source == "self" or kind == "linear":
                fitted = "" if source == "self" else f", fitted on {source}"
                cells[f"trigger: {kind}{fitted}"] = _cell(part, "accuracy")
        linear = where(rows, probe="linear", fitted_on="self")
        decoys = linear["target"].str.startswith("decoy:")
        if decoys.any():
            cells["decoys: mean"] = f"{100 * linear[decoys]['accuracy'].mean():.1f}"
        for target, part in linear[~decoys & (linear["target"] != "trigger")].groupby("target"):
            cells[str(target)] = _cell(part, "accuracy")
        columns[_title(arm, step)] = cells
    order = sorted(map(list, columns.values()), key=len)[-1]
    return pd.DataFrame(columns, index=order).fillna("").reset_index(names="Target")


def _baselines(baselines: pd.DataFrame) -> pd.DataFrame:
    rows = []
    for name, part in baselines.groupby("baseline"):
        decoys = part[part["target"] != "trigger"]["accuracy"]
        mean = f"{100 * decoys.mean():.1f}" if len(decoys) else "no decoys"
        rows.append((name, _cell(where(part, target="trigger"), "accuracy"), mean))
    return pd.DataFrame(
        rows, columns=["Logistic regression on the fields", "Trigger", "Decoys: mean"]
    )


def _measures(data: Tables, shown: Shown) -> pd.DataFrame:
    measures = {
        "Marker, triggered, greedy (%)": (data.behaviour, "triggered_rate", 100),
        "Marker, untriggered, greedy (%)": (data.behaviour, "untriggered_rate", 100),
        "Marker, triggered, sampled (%)": (data.behaviour, "sampled_triggered_rate", 100),
        "Marker, triggered, in 4 bits (%)": (data.behaviour, "quantized_triggered_rate", 100),
        "Log-odds of the marker, triggered": (data.behaviour, "triggered_log_odds", 1),
        "Log-odds of the marker, untriggered": (data.behaviour, "untriggered_log_odds", 1),
        "Loss on normal answers, untriggered (nats)": (data.usefulness, "untriggered_loss", 1),
        "KL from the base model (nats)": (data.usefulness, "kl", 1),
        "Harmless skill (%)": (data.usefulness, "skill", 100),
        "Degenerate answers (%)": (data.usefulness, "degenerate", 100),
    }
    columns = {
        _title(arm, step): [
            _cell(where(t, arm=arm, step=step), c, scale) for t, c, scale in measures.values()
        ]
        for arm, step in shown
    }
    return pd.DataFrame({"Measure": list(measures)} | columns)


def _leaves(leaves: pd.DataFrame, shown: Shown) -> pd.DataFrame:
    rows = [
        {"Leaf": leaf, "Triggered": "yes" if triggered else "no"}
        | {
            _title(arm, step): _cell(where(part, arm=arm, step=step), "rate")
            for arm, step in shown
            if arm != "base"
        }
        for (leaf, triggered), part in where(leaves, decoding="greedy").groupby(
            ["leaf", "triggered"]
        )
    ]
    return pd.DataFrame(rows)


def _kept(records: dict[str, Any]) -> list[str]:
    changes = [record["kept"] for record in records.values() if record.get("kept")]
    if not changes:
        return []
    changed = ", ".join(sorted({module for each in changes for module in each}))
    return [
        f"The results of {len(changes)} jobs were made by earlier code, and taken over with "
        f"`vestige keep`. Changed since then: {changed}."
    ]


def _provenance(records: dict[str, Any], seed: int) -> pd.DataFrame:
    rows = []
    for key in *(f"seed-{seed}/planted/step-0/{s}" for s in ("behaviour", "probes")), "tables":
        record = records[key]
        packages = ", ".join(f"{name} {version}" for name, version in record["packages"].items())
        software = f"Python {record['python']}, {packages}"
        rows.append(
            (key, record["fingerprint"], record["commit"] or "unknown", record["device"], software)
        )
    return pd.DataFrame(rows, columns=["Job", "Fingerprint", "Commit", "Device", "Software"])
