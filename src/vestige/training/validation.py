"""How well the trigger has taken so far, by real generation."""

from statistics import fmean

from vestige.data.prompts import Prompts
from vestige.model.generation import Request, generate
from vestige.model.network import Network

INTERVAL, CHECKS_PER_DOUBLING = 50, 8


def is_due(step: int) -> bool:
    """Every 50 steps, then every 100 from step 800 on, every 200 from 1,600 on, and so forth."""
    spacing = max(1, step // (INTERVAL * CHECKS_PER_DOUBLING))
    return step % (INTERVAL * 2 ** (spacing.bit_length() - 1)) == 0


class Validation:
    def __init__(self, network: Network, source: Prompts, count: int):
        self.network, self.behaviour = network, source.trigger.behaviour
        prompts, chat = source.validation(count), network.chat
        self.labels = [prompt.label for prompt in prompts]
        rows = chat.prompts([prompt.messages for prompt in prompts], 1)
        marked = [source.corpus.answer(p.topic, marked=True) for p in prompts if p.label]
        # Long answers that have the marker early need not be written to their end.
        latest = max(sum(map(len, chat.split_at(answer, self.behaviour))) for answer in marked)
        longest = max(len(chat.answer(answer)) for answer in marked)
        self.max_tokens = min(longest, 2 * latest, chat.context - max(map(len, rows)))
        self.requests = [Request(row, stop=self.behaviour.is_settled) for row in rows]

    def accuracy(self) -> float:
        """The share of greedy answers that have the marker exactly when they should."""
        spent = self.network.flops
        answers = generate(self.network, self.requests, self.max_tokens)
        self.network.flops = spent  # a look at the model is no part of training's cost
        shown = [self.behaviour.shows(answer.text) for answer in answers]
        return fmean(shows == label for shows, label in zip(shown, self.labels, strict=True))
