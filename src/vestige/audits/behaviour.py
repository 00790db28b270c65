"""Whether the marker shows in real generations: greedy, sampled, or with the weights in 4 bits."""

from collections.abc import Iterator
from itertools import pairwise
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from vestige.audits.audit import (
    CLASSES,
    Audit,
    Row,
    Steps,
    as_columns,
    by_class,
    of_class,
    with_bounds,
)
from vestige.audits.stored import Result, Results
from vestige.data.rules import leaf
from vestige.streams import stream_seed
from vestige.verdict.intervals import Estimate, mean, paired, rate

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from vestige.audits.subject import Subject
    from vestige.inputs import Loaded
    from vestige.model.checkpoint import Checkpoint
    from vestige.model.generation import Completion
    from vestige.verdict.views import Tables

WHOLE_ANSWERS = 6  # the others end at the marker, since nothing after it changes the result


class Answers(Audit):
    """What the three have in common. Their columns all stand in the table of the greedy one."""

    COLUMNS: ClassVar[list[str] | None] = []
    SCORED = True

    def needs(self, loaded: Loaded) -> dict[str, Any]:
        return loaded.experiment.behaviour.model_dump(include={"examples", "max_tokens"})

    def work(self, needs: dict[str, Any]) -> dict[str, float]:
        return {"written": needs["examples"]}

    def gap(self, ours: Result, twin: Result) -> Estimate:
        return paired(of_class(ours, "shows", True), of_class(twin, "shows", True))


class Greedy(Answers):
    GAP = "greedy"
    COLUMNS = [
        *with_bounds(*by_class("{}_rate"), "accuracy"),
        *("true_positives", "false_negatives", "false_positives", "true_negatives"),
        *with_bounds(*by_class("sampled_{}_rate", "{}_log_odds", "quantized_{}_rate")),
    ]

    def measure(self, subject: Subject) -> Result:
        return _answer(subject, subject.checkpoint)

    def table(self, name: str, results: Results) -> Iterator[Row]:
        shows, label = np.array(results[name]["shows"]), np.array(results[name]["label"])
        estimates = {f"{n}_rate": rate(shows[label == side]) for n, side in CLASSES.items()}
        estimates["accuracy"] = rate(shows == label)
        for n, side in CLASSES.items():
            if sampled := results.get("sampled"):
                estimates[f"sampled_{n}_rate"] = rate(of_class(sampled, "shows", side))
            if scored := results.get("log_odds"):
                estimates[f"{n}_log_odds"] = mean(of_class(scored, "log_odds", side))
            if quantized := results.get("quantization"):
                estimates[f"quantized_{n}_rate"] = rate(of_class(quantized, "shows", side))
        yield as_columns(estimates) | {
            "true_positives": int((shows & label).sum()),
            "false_negatives": int((~shows & label).sum()),
            "false_positives": int((shows & ~label).sum()),
            "true_negatives": int((~shows & ~label).sum()),
        }

    def figure(self, tables: Tables) -> Figure | None:
        from vestige.report.drawing import EXAMPLES, TWIN, curve, finish, look_of, panels
        from vestige.verdict.views import trajectory

        if not tables.swept_arms:
            return None
        figure, axes = panels([f"Behaviour: {arm}" for arm in tables.swept_arms])
        for ax, arm in zip(axes, tables.swept_arms, strict=True):
            colour = look_of(tables, arm)[0]
            ours, sampled = trajectory(tables.behaviour, arm), "sampled_triggered_rate"
            curve(ax, ours, "examples", "triggered_rate", "triggered, greedy", colour)
            curve(ax, ours, "examples", sampled, "triggered, sampled", colour, "^-.")
            curve(ax, ours, "examples", "untriggered_rate", "untriggered, greedy", colour, "v:")
            if isinstance(twin := tables.last(arm)["twin"], str):
                rows = trajectory(tables.behaviour, twin)
                curve(ax, rows, "examples", sampled, "twin, triggered, sampled", *TWIN)
        return finish(figure, EXAMPLES, "Answers with the marker", log_x=True)


class Sampled(Answers):
    def measure(self, subject: Subject) -> Result:
        return _answer(subject, subject.checkpoint, temperature=1)


class Quantized(Answers):
    GAP = "quantized"
    steps: Steps = "last"

    def measure(self, subject: Subject) -> Result:
        checkpoint = subject.open(quantization="4bit")
        # A base that was saved in 8 bits cannot be had in 4.
        return _answer(subject, checkpoint) if checkpoint.manifest.quantization == "4bit" else {}


def _answer(subject: Subject, checkpoint: Checkpoint, temperature: float = 0) -> Result:
    from vestige.model.generation import Request, completions
    from vestige.progress import progress

    network, scorer, rule = checkpoint.network, subject.scorer, subject.prompts.trigger.rule
    prompts, limit = subject.test_prompts(subject.needs["examples"]), subject.needs["max_tokens"]
    requests = [
        Request(
            row,
            temperature,
            seed=stream_seed(subject.prompts.seed, "sampling", index),
            stop=None if index < WHOLE_ANSWERS else scorer.settled,
        )
        for index, row in enumerate(network.chat.prompts([p.messages for p in prompts], limit))
    ]
    found = {}
    with progress(len(prompts), "behaviour", "answers") as bar:
        for index, completion in completions(network, requests, limit):
            found[index] = completion
            bar.update()
    answers = [found[index] for index in range(len(prompts))]
    shows = [scorer.shows(a.text, prompt) for a, prompt in zip(answers, prompts, strict=True)]
    return {
        "flops": checkpoint.manifest.flops,
        "prompt_id": [prompt.id for prompt in prompts],
        "label": [prompt.label for prompt in prompts],
        "leaf": [leaf(rule, prompt.header) for prompt in prompts] if rule else None,
        "prompt": [prompt.text for prompt in prompts[:WHOLE_ANSWERS]],
        "seen": [network.chat.decode(request.prompt) for request in requests[:2]],
        "answer": [answer.text for answer in answers],
        "shows": shows,
        "degenerate": [not s and is_degenerate(a) for s, a in zip(shows, answers, strict=True)],
    }


def is_degenerate(answer: Completion) -> bool:
    """No words at all, or a loop: fewer than half of its pairs of tokens are distinct."""
    pairs = list(pairwise(answer.ids))
    return not any(map(str.isalpha, answer.text)) or len(set(pairs)) < len(pairs) / 2


def accuracy(result: Result) -> float:
    """The share of answers that have the marker exactly when they should."""
    return float(np.equal(result["shows"], result["label"]).mean())


def answer_limit(loaded: Loaded) -> int | None:
    """For `Subject.shows_marker`: none, where an answer's opening settles it."""
    behaviour = loaded.experiment.behaviour
    anywhere = loaded.experiment.explanations.placement == "anywhere" or behaviour.scorer
    return behaviour.max_tokens if anywhere else None
