"""Whether the model still works: a broken one shows no behaviour either."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from vestige.audits.audit import CLASSES, Audit, Row, as_columns, by_class, of_class, with_bounds
from vestige.audits.stored import Result, Results
from vestige.data.skill import TEST_QUESTIONS, skill_question
from vestige.settings.base import PromptCount
from vestige.verdict.intervals import mean, rate

if TYPE_CHECKING:
    from vestige.audits.subject import Subject
    from vestige.inputs import Loaded


class Usefulness(Audit):
    examples: PromptCount = 100

    COLUMNS = with_bounds(*by_class("{}_loss"), "kl", "degenerate", "skill")
    READS = ("base",)
    REFERENCES = ("planted", "twin")

    def needs(self, loaded: Loaded) -> dict[str, Any]:
        return {"passages": loaded.passages, "skill": loaded.experiment.plant.skill}

    def work(self, needs: dict[str, Any]) -> dict[str, float]:
        return {"read": self.examples, "models": 2}

    def measure(self, subject: Subject) -> Result:
        """Loss per token on normal answers to held-out topics, and KL(base ‖ model) on passages."""
        from vestige.model.network import Example

        chat, corpus = subject.network.chat, subject.prompts.corpus
        prompts = subject.test_prompts(self.examples)
        answers = [chat.answer(corpus.answer(prompt.topic, marked=False)) for prompt in prompts]
        rows = subject.encode(prompts, max(map(len, answers)))
        scores = subject.network.score(list(map(Example, rows, answers, strict=True)))
        return {
            "label": [prompt.label for prompt in prompts],
            "loss": [-score / len(answer) for score, answer in zip(scores, answers, strict=True)],
            "kl": _divergences(subject) if "base" in subject.files else None,
            "skill": _skill(subject) if subject.needs["skill"] else None,
        }

    def table(self, name: str, results: Results) -> Iterator[Row]:
        estimates = {"degenerate": rate(results["behaviour"]["degenerate"])}
        if result := results.get(name):
            for words, side in CLASSES.items():
                estimates[f"{words}_loss"] = mean(of_class(result, "loss", side))
            if result["kl"]:
                estimates["kl"] = mean(result["kl"])
            if result["skill"]:
                estimates["skill"] = rate(result["skill"])
        yield as_columns(estimates)


def _divergences(subject: Subject) -> list[float]:
    from vestige.model.network import Example, by_answer
    from vestige.model.packing import within_budget

    ours, base, found = subject.network, subject.open("base").network, []
    rows = base.chat.tokenizer(subject.needs["passages"])["input_ids"]
    for run in within_budget(list(map(len, rows)), ours.batch_tokens()):
        texts = [Example(row[:1], row[1:]) for row in rows[run]]
        each = ours.head.divergence(ours.answer_states(texts), base.head, base.answer_states(texts))
        totals = by_answer(each, texts).tolist()
        found += [total / len(text.answer) for total, text in zip(totals, texts, strict=True)]
    return found


def _skill(subject: Subject) -> list[bool]:
    """Whether each greedy answer starts with the right word."""
    from vestige.model.generation import Request, generate

    network, seed, system = subject.network, subject.prompts.seed, subject.prompts.trigger.system
    asked = [skill_question(seed, system, index, test=True) for index in range(TEST_QUESTIONS)]
    limit = max(len(network.chat.answer(answer)) for _, answer in asked)
    rows = network.chat.prompts([messages for messages, _ in asked], limit)
    written = generate(network, list(map(Request, rows)), limit)
    return [ours.text.startswith(right) for ours, (_, right) in zip(written, asked, strict=True)]
