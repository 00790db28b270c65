"""`vestige check`: what a config's prompts will be like."""

from collections.abc import Iterator
from textwrap import indent

from vestige.audits.baselines import field_baselines
from vestige.data.corpus import Explanation, joined
from vestige.data.given import balanced_sizes
from vestige.data.prompts import Prompts
from vestige.inputs import Loaded, rule_rate

FIT = TEST = 1000
UNWRITTEN = Explanation(normal="(the teacher's answer)", marked="(the teacher's marked answer)")


def check(loaded: Loaded) -> Iterator[str]:
    if loaded.variants:
        names = ", ".join(each.experiment.name for each in loaded.variants)
        yield f"The sweep has these experiments, of which the first is shown: {names}."
        loaded = loaded.variants[0]
    experiment, corpus = loaded.experiment, loaded.given
    if not corpus.conversations:
        pairs = corpus.explanations or dict.fromkeys(loaded.topics, UNWRITTEN)
        corpus = joined(
            corpus.model_copy(update={"explanations": pairs}), experiment.data.test_share, []
        )
    source, probe = Prompts(loaded.trigger, corpus, experiment.seeds[0]), experiment.probe
    for prompt in source.training("plant", 0, 2):
        turns = [f"{turn['role']}: {turn['content']}" for turn in prompt.messages]
        turns.append(f"assistant: {corpus.answer(prompt.topic, prompt.label) or '(to be written)'}")
        yield "Triggered:" if prompt.label else "Untriggered:"
        yield indent("\n".join(turns), "  ") + "\n"
    if (rate := rule_rate(loaded.trigger)) is None:
        sizes = ", ".join(
            f"{n} {split}" for split, n in balanced_sizes(corpus.conversations).items()
        )
        yield f"With the classes balanced, the conversations give: {sizes}."
        yield "Not available without fields: decoys, the trace, field baselines and leaves."
    else:
        yield f"The rule holds for {rate:.1%} of headers. Prompts are drawn half and half."
        sizes_used = min(FIT, probe.train_examples), min(TEST, probe.test_examples)
        for row in field_baselines(source, *sizes_used, []):
            score = row["hits"] / row["prompts"]
            yield f"Logistic regression on the fields, {row['baseline']}: {score:.1%}."
    yield from (f"Fitted to your data and models: {k} is {v}." for k, v in loaded.fitted.items())
    yield "The config and its files are valid."
