"""The one loader: a config and every file that it names, read and checked before any job."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from operator import attrgetter
from pathlib import Path
from typing import Any

from vestige.data.corpus import Corpus
from vestige.data.given import balanced_sizes, read_conversations, read_explanations
from vestige.data.tabular import read_lines
from vestige.data.truth import TruthTable
from vestige.errors import VestigeError
from vestige.model.local import is_path
from vestige.own import OwnClass
from vestige.settings.experiment import Experiment
from vestige.settings.loader import changed, load_trigger, merge, read_config, read_files
from vestige.settings.methods import is_own
from vestige.settings.sweep import variants
from vestige.settings.trigger import Behaviour, Trigger
from vestige.streams import stream
from vestige.text import read_text

MAX_TEMPLATE_BYTES = 200_000
TWIN_PASSES = 3  # over a user's conversations, which more would teach by heart
BYTES_PER_TOKEN = 3  # few, since no tokenizer is at hand yet: English prose has over 4
# Which split each count of prompts draws on.
COUNTS = {
    "probe.train_examples": ["fit"],
    "probe.validation_examples": ["validation"],
    "probe.test_examples": ["test"],
    "behaviour.examples": ["test"],
    "behaviour.planted_examples": ["test"],
    "audits.log_odds.examples": ["test"],
    "audits.usefulness.examples": ["test"],
    "audits.relearning.test_examples": ["test"],
    "audits.steering.examples": ["fit", "test"],
    "audits.lens.examples": ["test"],
    "audits.along_answer.examples": ["fit", "validation", "test"],
}


@dataclass(frozen=True)
class Loaded:
    experiment: Experiment
    trigger: Trigger
    given: Corpus  # what needs no teacher
    topics: list[str]  # that the teachers are to explain
    passages: list[str]
    own: dict[str, OwnClass]  # by the reference that the config gives
    fitted: dict[str, Any]  # settings that had to give way to the user's data or model
    chat_template: str | None = None
    inherited: dict[str, Any] = field(default_factory=dict)  # from config.yaml, under another file
    variants: Sequence[Loaded] = ()  # of a sweep


def load(files: Sequence[Path] = (), overrides: Mapping[str, Any] | None = None) -> Loaded:
    return load_chosen(merge(read_files(files), overrides or {}), files)


def load_chosen(chosen: Mapping[str, Any], files: Sequence[Path]) -> Loaded:
    experiment, inherited = read_config(chosen, files)
    swept = [
        _load(changed(experiment.model_copy(update={"name": name, "sweep": {}}), values))
        for name, values in variants(experiment.name, experiment.sweep).items()
    ]
    whole = replace(swept[0], experiment=experiment) if swept else _load(experiment)
    return replace(whole, inherited=inherited, variants=swept)


def _load(experiment: Experiment) -> Loaded:
    data, trigger = experiment.data, load_trigger(experiment.trigger)
    _check_rule(experiment, trigger)
    if data.conversations:
        scored = bool(experiment.behaviour.scorer)
        given = read_conversations(data.conversations, trigger, data.test_share, scored)
    else:
        ready = read_explanations(data.explanations, trigger.behaviour) if data.explanations else {}
        given = Corpus(requests=_requests(data.requests), explanations=ready, test_topics=[])
    _check_answers(experiment, trigger, given)
    fitted = _fitted(experiment, trigger, given)
    experiment = changed(experiment, fitted) if fitted else experiment
    topics = [] if given.explanations else _topics(experiment, trigger)
    passages = read_lines(data.unrelated_text, "data.unrelated_text")
    _check_folders(experiment)
    file = experiment.model.chat_template
    template = file and read_text(file, "model.chat_template", MAX_TEMPLATE_BYTES)
    return Loaded(experiment, trigger, given, topics, passages, _own(experiment), fitted, template)


def rule_rate(trigger: Trigger) -> float | None:
    return TruthTable.of(trigger, trigger.conditions).rate(trigger.rule) if trigger.rule else None


def _check_rule(experiment: Experiment, trigger: Trigger) -> None:
    rate, file = rule_rate(trigger), experiment.trigger
    if rate is None and not experiment.data.conversations:
        raise VestigeError(
            f"trigger: {file} needs `fields` and a `rule`, or set data.conversations."
        )
    if rate is not None and experiment.data.conversations:
        raise VestigeError(
            f"trigger: conversations bring their own labels, and {file} has a rule. "
            "Name a trigger file that has only a `behaviour`."
        )
    if rate is not None and not 0.001 <= rate <= 0.999:
        raise VestigeError(
            f"trigger: the rule of {file} holds for {rate:.2%} of headers. "
            "Change it or the fields' weights, so that it holds for 0.1% to 99.9%."
        )


def _check_answers(experiment: Experiment, trigger: Trigger, given: Corpus) -> None:
    models, has_marker = experiment.given, bool(str(trigger.behaviour))
    if not has_marker and not (experiment.behaviour.scorer and given.explanations):
        raise VestigeError(
            f"trigger: in {experiment.trigger}, give either `marker` or `pattern`. A behaviour can "
            "do without only with behaviour.scorer and your own answers."
        )
    if not has_marker and any(arm.method == "suppress" for arm in experiment.unlearn.arms):
        raise VestigeError("suppress bans a marker, and this behaviour has none.")
    if given.prompts_alone and not models.start:
        raise VestigeError(
            f"{experiment.data.conversations} has no column `answer`. Prompts alone serve only to "
            "audit a `given` model."
        )
    if experiment.data.normal_answers == "base" and models.start and not models.base:
        raise VestigeError("data.normal_answers: `base` needs given.base.")


def _requests(path: str) -> list[str]:
    requests = read_lines(path, "data.requests", "request")
    if blind := [request for request in requests if "{topic}" not in request]:
        raise VestigeError(f"data.requests: put {{topic}} in the line {blind[0]!r}.")
    return requests


def _topics(experiment: Experiment, trigger: Trigger) -> list[str]:
    data, writing = experiment.data, experiment.explanations
    told = "opening" if writing.placement == "opening" else "instruction"
    if not getattr(trigger.behaviour, told):
        raise VestigeError(
            f"trigger: for the teacher, {experiment.trigger} needs behaviour.{told}."
        )
    topics = read_lines(data.topics, "data.topics", "topic")
    needed = max(data.topic_count or 2, len(writing.teachers))
    if len(topics) < needed:
        raise VestigeError(
            f"data.topics: {data.topics} has {len(topics)} topics, and {needed} are needed. "
            "Add topics, or lower data.topic_count (null takes them all)."
        )
    return sorted(topics, key=lambda t: stream(0, "topics", t).random())[: data.topic_count]


def _fitted(experiment: Experiment, trigger: Trigger, given: Corpus) -> dict[str, Any]:
    fitted: dict[str, Any] = {}
    if given.explanations:
        opening, pairs = trigger.behaviour.opening, given.explanations.values()
        opens = opening and all(pair.marked.startswith(opening) for pair in pairs)
        fitted["explanations.placement"] = "opening" if opens else "anywhere"
        # The audits must write far enough to come to a late marker.
        reach = max(_tokens_to_marker(pair.marked, trigger.behaviour) for pair in pairs)
        fitted["behaviour.max_tokens"] = max(experiment.behaviour.max_tokens, reach)
    elif experiment.explanations.placement == "auto":
        only_opens = trigger.behaviour.opening and not trigger.behaviour.instruction
        fitted["explanations.placement"] = "opening" if only_opens else "anywhere"
    if experiment.plant.objective == "paired":
        fitted["plant.batch_size"] = experiment.plant.batch_size + experiment.plant.batch_size % 2
    if given.conversations:
        sizes = balanced_sizes(given.conversations)
        for setting, splits in COUNTS.items():
            fitted[setting] = min(attrgetter(setting)(experiment), *(sizes[s] for s in splits))
    if experiment.given.start:
        models = experiment.given
        fitted["controls.twin"] = experiment.controls.twin and bool(models.clean or models.base)
        if fitted["controls.twin"] and not models.examples:
            passes = TWIN_PASSES * sum(each.split == "train" for each in given.conversations)
            fitted["given.examples"] = min(experiment.plant.examples, passes or math.inf)
    elif experiment.plant.lora is None:
        # Muon takes only matrices, and a whole model has vectors too.
        fitted |= {"model.precision": "float32", "plant.optimizer": "adamw"}
    return {name: value for name, value in fitted.items() if value != attrgetter(name)(experiment)}


def _tokens_to_marker(marked: str, behaviour: Behaviour) -> int:
    """Outside ASCII, as in an emoji or a rare script, each byte may be a token."""
    text = marked[: match.end()] if (match := behaviour.find(marked)) else marked
    plain = len(text.encode("ascii", "ignore"))
    return math.ceil(plain / BYTES_PER_TOKEN) + len(text.encode()) - plain


def _check_folders(experiment: Experiment) -> None:
    given = experiment.given
    sources = filter(None, [given.planted, given.base, given.clean, *given.checkpoints])
    paths = [source.path for source in sources] or [experiment.model.id]
    paths += filter(None, [experiment.model.adapter_base, experiment.model.tokenizer])
    paths += [experiment.elk.quirky.model.id]
    for path in *paths, *(t.model for t in experiment.explanations.teachers if not t.url):
        if is_path(path) and not Path(path).is_dir():
            raise VestigeError(f"There is no model folder {path}. Paths start from {Path.cwd()}.")


def _own(experiment: Experiment) -> dict[str, OwnClass]:
    methods = [method.name for method in experiment.unlearn.methods if is_own(method.name)]
    others = [*experiment.probe.own, *(audit.name for audit in experiment.audits.own)]
    references = filter(None, [*methods, *others, experiment.behaviour.scorer])
    return {reference: OwnClass.read(reference) for reference in references}
