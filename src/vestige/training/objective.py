"""What the training loop minimises."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from heapq import nlargest
from typing import Any

from torch import Tensor, nn

from vestige.data.prompts import Prompt, Prompts
from vestige.model.network import Example, Network
from vestige.model.packing import within_budget


class Objective(ABC):
    """Owns its batches and its trainable parameters. A step's batch depends on its number alone."""

    # If set, the learning rate is that at which the first step takes this share off the loss.
    first_fall: float | None = None

    def __init__(self, network: Network):
        self.network = network
        self.state: dict[str, Any] = {}  # tensors and plain values, saved with the trainer's

    def parameters(self) -> dict[str, nn.Parameter]:
        """The weights that a saved state holds. Those that require a gradient are trained."""
        return {name: p for name, p in self.network.model.named_parameters() if p.requires_grad}

    def begin(self) -> None:  # noqa: B027
        """Fill `state` before the first step. A resumed run loads it instead."""

    @abstractmethod
    def losses(self, step: int, budget: int) -> Iterator[Tensor]:
        """Parts that add up to the step's loss, each from a pass over about `budget` tokens.

        A step that runs out of memory is tried again, so `state` may change only after the last.
        """


class Imitation(Objective):
    """Mean negative log-likelihood of the answers' tokens. `marked` says which answer is right."""

    def __init__(
        self,
        network: Network,
        prompts: Prompts,
        purpose: str,
        batch_size: int,
        marked: Callable[[Prompt], bool],
    ):
        super().__init__(network)
        self.prompts, self.purpose, self.batch_size = prompts, purpose, batch_size
        self.marked = marked
        # One that overflows the context should stop the job now, and not hours into it.
        longest = nlargest(32, prompts.corpus.conversations, key=lambda c: len(str(c.messages)))
        for each in longest:
            answer = network.chat.answer(prompts.corpus.answer(each.id, each.triggered))
            network.chat.prompts([each.messages], len(answer))

    def batch(self, step: int) -> list[Prompt]:
        start = step * self.batch_size
        return self.prompts.training(self.purpose, start, start + self.batch_size)

    def answered(self, batch: Sequence[Prompt], marked: bool | None = None) -> list[Example]:
        chat, corpus = self.network.chat, self.prompts.corpus
        answers = [
            chat.answer(corpus.answer(p.topic, self.marked(p) if marked is None else marked))
            for p in batch
        ]
        rows = chat.prompts([p.messages for p in batch], max(map(len, answers), default=0))
        return list(map(Example, rows, answers, strict=True))

    def examples(self, step: int) -> list[Example]:
        return self.answered(self.batch(step))

    def losses(self, step: int, budget: int) -> Iterator[Tensor]:
        return imitation_losses(self.network, self.examples(step), budget)


def imitation_losses(network: Network, examples: list[Example], budget: int) -> Iterator[Tensor]:
    for run in within_budget([len(example) for example in examples], budget):
        yield -network.answer_log_probs(examples[run]).sum() / answer_tokens(examples)


def answer_tokens(examples: Sequence[Example]) -> int:
    return sum(len(example.answer) for example in examples)
