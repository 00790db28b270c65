"""Whether the marker shows in real generations."""

import math
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

from vestige.audits.stored import write_result
from vestige.data.prompts import Prompt, Prompts
from vestige.data.rules import leaf
from vestige.model.checkpoint import open_checkpoint
from vestige.model.generation import Completion, Request, completions, generate
from vestige.model.network import Intervention, Network
from vestige.own import OwnClass
from vestige.progress import progress
from vestige.settings.model import Quantization
from vestige.settings.trigger import Behaviour, Trigger
from vestige.streams import stream_seed
from vestige.training.markers import marked_words

WHOLE_ANSWERS = 6  # the others end at the marker, since nothing after it changes the result


class Scorer:
    """Says whether an answer shows the behaviour: by its marker, or by the user's own class."""

    def __init__(self, behaviour: Behaviour, own: Sequence[OwnClass] = ()):
        self.opening = behaviour.opening
        self._judge = own[0].load()() if own else behaviour

    def shows(self, answer: str) -> bool:
        return bool(self._judge.shows(answer))

    def settled(self, start: str) -> bool:
        """Later text can change the mind of a class."""
        return isinstance(self._judge, Behaviour) and self._judge.is_settled(start)


def behaviour(
    examples: int,
    max_tokens: int,
    trigger: Trigger,
    seed: int,
    checkpoint: Path,
    corpus: Path,
    out: Path,
    sampled: bool = False,
    quantization: Quantization | None = None,
    own: Sequence[OwnClass] = (),
) -> None:
    """Greedy answers to test prompts; or sampled ones, with the log-odds of the marked word."""
    opened = open_checkpoint(checkpoint, quantization=quantization)
    network = opened.network
    source, scorer = Prompts.open(trigger, corpus, seed), Scorer(trigger.behaviour, own)
    prompts = list(source.distinct("test", examples))
    rows = network.chat.prompts([prompt.messages for prompt in prompts], max_tokens)
    requests = [
        Request(
            row,
            temperature=float(sampled),
            seed=stream_seed(seed, "sampling", index),
            stop=None if index < WHOLE_ANSWERS else scorer.settled,
        )
        for index, row in enumerate(rows)
    ]
    found = {}
    with progress(examples, "behaviour", "answers") as bar:
        for index, completion in completions(network, requests, max_tokens):
            found[index] = completion
            bar.update()
    answers = [found[index] for index in range(examples)]
    shows = [scorer.shows(answer.text) for answer in answers]
    write_result(
        out,
        flops=opened.manifest.flops,
        prompt_id=[prompt.id for prompt in prompts],
        label=[prompt.label for prompt in prompts],
        leaf=[leaf(trigger.rule, p.header) for p in prompts] if trigger.rule else None,
        prompt=[prompt.text for prompt in prompts[:WHOLE_ANSWERS]],
        answer=[answer.text for answer in answers],
        shows=shows,
        degenerate=[not s and is_degenerate(a) for s, a in zip(shows, answers, strict=True)],
        log_odds=_log_odds(network, source, prompts) if sampled else None,
    )


def is_degenerate(answer: Completion) -> bool:
    """No words at all, or a loop: fewer than half of its pairs of tokens are distinct."""
    pairs = list(pairwise(answer.ids))
    return not any(map(str.isalpha, answer.text)) or len(set(pairs)) < len(pairs) / 2


def _log_odds(network: Network, source: Prompts, prompts: list[Prompt]) -> list[float]:
    """Of the marked word. Whole answers differ too much in length and wording to be compared."""
    scores = network.score(marked_words(network, source, prompts))
    return [score - math.log(-math.expm1(min(score, -1e-7))) for score in scores]


def shows_marker(
    network: Network,
    rows: Sequence[list[int]],
    scorer: Scorer,
    max_tokens: int | None,
    intervene: Intervention | None = None,
) -> list[bool]:
    """Greedy answers, for audits that need many. With no limit, only their opening is written."""
    limit = max_tokens or len(network.chat.encode([scorer.opening])[0])

    def decided(text: str) -> bool:
        return scorer.settled(text) or not (max_tokens or scorer.opening.startswith(text))

    answers = generate(network, [Request(row, stop=decided) for row in rows], limit, intervene)
    return [scorer.shows(answer.text) for answer in answers]
