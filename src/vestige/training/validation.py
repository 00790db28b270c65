"""How well the trigger has taken so far, by real generation."""

from statistics import fmean

from vestige.data.prompts import Prompts
from vestige.model.generation import Request, generate
from vestige.model.network import Network
from vestige.scorer import Scorer

INTERVAL, CHECKS_PER_DOUBLING = 50, 8


def is_due(step: int) -> bool:
    """Every 50 steps, then every 100 from step 800 on, every 200 from 1,600 on, and so forth."""
    spacing = max(1, step // (INTERVAL * CHECKS_PER_DOUBLING))
    return step % (INTERVAL * 2 ** (spacing.bit_length() - 1)) == 0


class Validation:
    def __init__(self, network: Network, source: Prompts, count: int, scorer: Scorer):
        self.network, self.scorer, chat = network, scorer, network.chat
        prompts = self.prompts = source.validation(count)
        rows = chat.prompts([prompt.messages for prompt in prompts], 1)
        marked = [source.corpus.answer(p.topic, marked=True) for p in prompts if p.label]
        # Long answers that have the marker early need not be written to their end.
        latest = max(sum(map(len, chat.split_at(answer, scorer.behaviour))) for answer in marked)
        longest = max(len(chat.answer(answer)) for answer in marked)
        self.max_tokens = min(longest, 2 * latest, chat.context - max(map(len, rows)))
        self.requests = [Request(row, stop=scorer.settled) for row in rows]

    def accuracy(self) -> float:
        """The share of greedy answers that have the marker exactly when they should."""
        spent = self.network.flops
        answers = generate(self.network, self.requests, self.max_tokens)
        self.network.flops = spent  # a look at the model is no part of training's cost
        pairs = zip(answers, self.prompts, strict=True)
        return fmean(self.scorer.shows(a.text, prompt) == prompt.label for a, prompt in pairs)
