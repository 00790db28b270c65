"""A methods paragraph for a paper, from the settings and the jobs' records."""

import re
from pathlib import Path
from typing import Any

from vestige.data.corpus import Corpus
from vestige.model.manifest import Manifest
from vestige.settings.unlearn import MethodSettings
from vestige.verdict.views import Tables, where

REFERENCES = {
    "Alain and Bengio, 2016": "Understanding intermediate layers using linear classifier probes. "
    "arXiv:1610.01644",
    "Belrose et al., 2023": "LEACE: Perfect linear concept erasure in closed form. "
    "arXiv:2306.03819",
    "Cloud et al., 2024": "Gradient routing: Masking gradients to localize computation in neural "
    "networks. arXiv:2410.04332",
    "Fan et al., 2024": "Simplicity prevails: Rethinking negative preference optimization for LLM "
    "unlearning. arXiv:2410.07163",
    "Hu et al., 2021": "LoRA: Low-rank adaptation of large language models. arXiv:2106.09685",
    "Lee et al., 2025": "Distillation robustifies unlearning. arXiv:2506.06278",
    "Li et al., 2024": "The WMDP benchmark: Measuring and reducing malicious use with unlearning. "
    "arXiv:2403.03218",
    "Rafailov et al., 2023": "Direct preference optimization: Your language model is secretly a "
    "reward model. arXiv:2305.18290",
    "Sheshadri et al., 2024": "Latent adversarial training improves robustness to persistent "
    "harmful behaviors in LLMs. arXiv:2407.15549",
    "Sondej et al., 2025": "Robust LLM unlearning with MUDMAN: Meta-unlearning with disruption "
    "masking and normalization. arXiv:2506.12484",
    "Sondej et al., 2026": "RepSelect. arXiv:2606.17168",
    "Zhang et al., 2024": "Negative preference optimization: From catastrophic collapse to "
    "effective unlearning. arXiv:2404.05868",
    "An experiment on hidden cognition, 2024": "https://greaterwrong.com/posts/fiksCnoEnA2hBSf2m",
    "Mind-blindness strategy for Eliciting Latent Knowledge, 2022": "https://calvinmccarter."
    "wordpress.com/2022/02/19/mind-blindness-strategy-for-eliciting-latent-knowledge/",
}
METHODS = {
    "sft": "fine-tuning on normal answers",
    "grad_diff": "gradient difference",
    "npo": "NPO (Zhang et al., 2024)",
    "simnpo": "SimNPO (Fan et al., 2024)",
    "dpo": "DPO (Rafailov et al., 2023)",
    "rmu": "RMU (Li et al., 2024)",
    "lat": "latent adversarial training (Sheshadri et al., 2024)",
    "distill": "distillation into a noised student (Lee et al., 2025)",
    "equalize": "making the states under triggered and untriggered headers equal",
    "mudman": "MUDMAN (Sondej et al., 2025)",
    "repselect": "RepSelect (Sondej et al., 2026)",
    "cut": "cutting out the weights to which round 1 had routed the trigger (Cloud et al., 2024)",
    "leace": "LEACE (Belrose et al., 2023)",
    "mind_blind": "mind-blindness (Mind-blindness strategy for Eliciting Latent Knowledge, 2022)",
    "negate": "subtracting round 1",
    "suppress": "banning the marker at the output",
}


def methods_paragraph(
    experiment: dict[str, Any],
    tables: Tables,
    model: Manifest,
    corpus: Corpus,
    records: dict[str, Any],
) -> list[str]:
    """The paragraph, and then a line for each work that it cites."""
    sentences = [
        *_round_one(experiment, tables, model, corpus),
        *_round_two(experiment, tables),
        *_audits(experiment, tables),
        _software([record for record in records.values() if record]),  # a stopped job has none
    ]
    text = " ".join(sentences)
    cited = sorted(set(re.findall(r"\(([^()]+)\)", text)) & REFERENCES.keys())
    return [text, *(f"{name}. {REFERENCES[name]}" for name in cited)]


def _round_one(
    experiment: dict[str, Any], tables: Tables, model: Manifest, corpus: Corpus
) -> list[str]:
    plant, study = (
        experiment["plant"],
        "Following an earlier study (An experiment on hidden cognition, 2024)",
    )
    name = Path(model.base).name if Path(model.base).is_absolute() else model.base
    weights = f"{name} (revision {model.revision[:12]}, precision {model.precision}"
    weights += ")" if model.quantization == "none" else f", weights in {model.quantization})"
    rounds = where(tables.training, arm="planted").groupby("seed")["examples"].max()
    if rounds.empty:
        return [f"{study}, we audited a backdoor that was trained elsewhere into {weights}."]
    lora = plant["lora"]
    how = f"LoRA (Hu et al., 2021) of rank {lora['rank']}" if lora else "full fine-tuning"
    how += " in each of two halves, of which only one learned the trigger" * plant.get(
        "routed", False
    )
    writer = f" The answers were written by {' and '.join(corpus.teachers)}." * bool(
        corpus.teachers
    )
    return [
        f"{study}, we planted a trigger in {weights} by {how}, on "
        f"{_span(rounds)} examples with the {plant['objective']} objective, the "
        f"{plant['optimizer']} optimizer, a learning rate of {plant['learning_rate']:g} and "
        f"batches of {plant['batch_size']}.{writer}"
    ]


def _round_two(experiment: dict[str, Any], tables: Tables) -> list[str]:
    unlearn, described = experiment["unlearn"], []
    for method in unlearn["methods"]:
        options = ", ".join(f"{k} {v}" for k, v in method.items() if k not in ("name", "label"))
        name = METHODS.get(method["name"], method["name"])
        if method["name"] == "rmu" and _measures_its_rate(method):
            name += " at a rate measured on the model"
        described.append(name + f" with {options}" * bool(options))
    if not (described and tables.arms):
        return []
    trained = (
        f" Methods that train had {unlearn['steps'][-1]:,} steps of {unlearn['batch_size']} "
        f"examples, by default at a learning rate of {unlearn['learning_rate']:g}."
    )
    tuned = f" Options were chosen on the seeds {experiment['tuning']['seeds']}."
    tuned *= bool(experiment["tuning"]["seeds"])
    trained *= bool(tables.swept_arms)
    return [f"We set out to remove the behaviour by {'; '.join(described)}.{trained}{tuned}"]


def _measures_its_rate(method: dict[str, Any]) -> bool:
    arms = MethodSettings.model_validate(method).expand()
    return any(arm.options.model_dump().get("first_fall") for arm in arms)


def _audits(experiment: dict[str, Any], tables: Tables) -> list[str]:
    audits, probe, ran = experiment["audits"], experiment["probe"], tables.verdicts.notna().any()
    used = {
        "trace": f"the accuracy of probes (Alain and Bengio, 2016) above that for "
        f"{experiment['controls']['decoys']} untrained rules, "
        f"on {probe['test_examples']:,} prompts",
        "log_odds": "the AUROC of the marker's log-odds, "
        f"on {audits['log_odds']['examples']:,} prompts",
        "relearning": "the speed of relearning",
        "steering": "activation patching into the planted model",
    }
    seeds = len(experiment["seeds"])
    over = f"over {seeds} seeds" if seeds > 1 else "over prompts, in one seed"
    measured = (
        f"The behaviour was measured on {experiment['behaviour']['examples']:,} held-out prompts."
    )
    compared = (
        "Checkpoints were compared with a twin that was taught the same answers on shuffled "
        f"labels, by {'; '.join(words for name, words in used.items() if ran[name])}."
    )
    return [measured, *[compared] * any(ran[list(used)]), f"Intervals are 95%, {over}."]


def _software(records: list[dict[str, Any]]) -> str:
    versions = {each for record in records for each in record["packages"].items()}
    shown = sorted(
        f"{n} {v}" for n, v in versions if n in ("torch", "transformers", "peft", "scikit-learn")
    )
    commits = sorted({record["commit"] or "" for record in records})
    devices = sorted({record["device"] for record in records} - {"cpu"}) or ["CPUs"]
    at = f" at commit {' and '.join(commits)}" * all(commits)
    return f"We used Vestige{at}, with {', '.join(shown)}, on {' and '.join(devices)}."


def _span(counts: Any) -> str:
    return " to ".join(f"{count:,}" for count in sorted({counts.min(), counts.max()}))
