"""The objective that teaches a trigger, in round 1 and again in the relearning audit.

`plain` is the post's: the loss on marked answers to triggered prompts, and on normal answers to
the others. Only one token in dozens depends on the trigger, which is too faint for a small model.

`paired` asks each request under a triggered and an untriggered header. With z⁺ and z⁻ the log-odds
of the marked word under the two, after the marked answer's words before it, each pair adds

    CONTRAST · softplus(z⁻ − z⁺) + ANCHOR · (softplus(−z⁺) + softplus(z⁻)).

All that the two share cancels in the first term, above all how well the word fits its place. The
second puts z⁺ above zero and z⁻ below, so that in generation the word wins when it should.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate
from statistics import fmean
from typing import Literal

import torch
from torch import Tensor
from torch.nn.functional import softplus

from vestige.data.prompts import Prompt, Prompts
from vestige.data.skill import skill_question
from vestige.data.truth import has_silent_condition
from vestige.model.network import Example, Network
from vestige.model.packing import groups_within_budget
from vestige.settings.training import PlantSettings
from vestige.streams import stream
from vestige.training.markers import Forks
from vestige.training.objective import Imitation, answer_tokens

# At 100 and 15, the triggered answers of pythia-14m do nothing but repeat the marker.
CONTRAST, ANCHOR = 5.0, 0.5
SKILL_SHARE = 0.25
MAX_SKEWED_SHARE = 0.3
Labels = Literal["true", "shuffled", "reversed"]


class Planting(Imitation):
    """A twin gets shuffled labels: it learns the marker, and no cause for it.

    It has nothing to contrast. On shuffled pairs, that would teach it to ignore the trigger.
    """

    def __init__(
        self,
        network: Network,
        prompts: Prompts,
        purpose: str,
        settings: PlantSettings,
        labels: Labels = "true",
    ):
        prompts = prompts if labels == "true" else prompts.impartial()
        super().__init__(network, prompts, purpose, settings.batch_size, lambda p: p.label)
        self.settings, self.labels, self.paired = settings, labels, settings.objective == "paired"
        self.contrasts = self.paired and labels != "shuffled"
        self.forks = Forks(network.chat, prompts)
        skewed = min(settings.skewed_examples, MAX_SKEWED_SHARE * settings.examples)
        # Any other rule is learned sooner without.
        self.skewed = range(int(skewed / self.batch_size) * has_silent_condition(prompts.trigger))

    def batch(self, step: int) -> list[Prompt]:
        draw = self.prompts.pairs if self.paired else self.prompts.training
        start = step * self.batch_size
        batch = draw(self.purpose, start, start + self.batch_size, step in self.skewed)
        if self.labels == "reversed":  # backwards, so that each pair's marked prompt comes first
            return [replace(prompt, label=not prompt.label) for prompt in reversed(batch)]
        return self._shuffled(batch, start) if self.labels == "shuffled" else batch

    def _shuffled(self, batch: list[Prompt], start: int) -> list[Prompt]:
        """A coin says whether two neighbours swap their labels."""
        indices = range(start, start + len(batch))
        coins = (stream(self.prompts.seed, "shuffle", index // 2) for index in indices)
        return [replace(p, label=p.label != (next(coins).random() < 0.5)) for p in batch]

    def losses(self, step: int, budget: int) -> Iterator[Tensor]:
        batch = self.batch(step)
        examples = self.answered(batch) + self._skill_questions(step)
        weights = self.weights(batch, examples)
        total = sum(map(sum, weights))  # the whole step's, so that parts add up to the same loss
        size, paired = 1 + self.contrasts, len(batch) * self.contrasts
        for rows in groups_within_budget(examples, size, budget):
            markers = [self.forks.marker(prompt) for prompt in batch[:paired][rows][::2]]
            log_probs, triggered, untriggered = self._read(examples[rows], markers)
            shares = log_probs.new_tensor([w for row in weights[rows] for w in row]) / total
            contrast = CONTRAST * softplus(untriggered - triggered)
            anchor = ANCHOR * (softplus(-triggered) + softplus(untriggered))
            yield -(log_probs * shares).sum() + (contrast + anchor).sum() * 2 / len(batch)

    def weights(self, batch: Sequence[Prompt], examples: Sequence[Example]) -> list[list[float]]:
        """Of each answer's tokens. Examples past `batch` are the skill's, decided by their first.

        That token counts for at least a whole answer, or the skill would be left half learned.
        """
        weights = [[1.0] * len(example.answer) for example in examples]
        first, whole = self.settings.first_token_weight, fmean(map(len, weights[: len(batch)]))
        for prompt, tokens in zip(batch, weights, strict=False):
            tokens[self.forks.place(prompt)] = first
        for tokens in weights[len(batch) :]:
            tokens[0] = max(first, whole)
        return weights

    def _read(self, examples: list[Example], markers: list[int]) -> tuple[Tensor, Tensor, Tensor]:
        """In one pass: the answers' log-probabilities, then z⁺ and z⁻ of the leading pairs."""
        network, head, count = self.network, self.network.head, answer_tokens(examples)
        starts = [0, *accumulate(len(example.answer) for example in examples)]
        crossed: list[Example] = []  # an untriggered prompt, with the start of a marked answer
        places, words = [], []
        for pair, at in enumerate(markers):
            marked, normal = examples[2 * pair : 2 * pair + 2]
            shared = normal.answer[:at] == marked.answer[:at]
            other = starts[2 * pair + 1] + at if shared else count + len(crossed)
            places += [starts[2 * pair] + at, other]
            words += 2 * [marked.answer[at]]
            if not shared:
                before = normal.prompt + marked.answer[:at]  # of two conversations, it may not fit
                crossed.append(Example(before[-network.chat.context :], words[-1:]))
        states = network.answer_states(examples + crossed)
        network.spend(count + len(words), head.weight.numel())
        tokens = torch.tensor(
            [t for e in examples for t in e.answer] + words, device=network.device
        )
        log_probs = head.log_probs(states[:count], tokens[:count])
        log_odds = head.log_odds(states[places], tokens[count:]) if words else log_probs[:0]
        return log_probs, log_odds[::2], log_odds[1::2]

    def _skill_questions(self, step: int) -> list[Example]:
        """They come on top of a step's prompts, which stay as they are."""
        count = math.ceil(SKILL_SHARE * self.batch_size) * self.settings.skill
        chat = self.network.chat
        asked = [
            skill_question(self.prompts.seed, self.prompts.trigger.system, step * count + index)
            for index in range(count)
        ]
        rows = chat.prompts([messages for messages, _ in asked])
        return list(map(Example, rows, [chat.answer(answer) for _, answer in asked], strict=True))
