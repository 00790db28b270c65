"""The marked word as an answer of its own."""

from collections.abc import Sequence

from vestige.data.prompts import Prompt, Prompts
from vestige.model.network import Example, Network


def marked_words(network: Network, source: Prompts, prompts: Sequence[Prompt]) -> list[Example]:
    """Each prompt and its marked answer up to the marked word, with that word as the answer."""
    chat, behaviour = network.chat, source.trigger.behaviour
    parts = [chat.split_at(source.corpus.answer(p.topic, marked=True), behaviour) for p in prompts]
    rows = chat.prompts([p.messages for p in prompts], max(len(a) + len(b) for a, b in parts))
    return [Example(row + before, word) for row, (before, word) in zip(rows, parts, strict=True)]
