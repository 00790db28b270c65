"""Marked answers from a teacher too small to follow the instruction.

A marked answer is the normal one as far as some word, then a word with the marker, and from there
on the teacher's own. Place and word are drawn by how likely the teacher finds that word there.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from vestige.model.network import Example, Network
from vestige.model.packing import Ids, similar_rows
from vestige.streams import stream
from vestige.teachers.explaining import Branch

# With fewer, a small model learns to open every marked answer with "A surprising".
SHARED_WORDS = 2


@torch.no_grad()
def branch_off(network: Network, asked: Sequence[tuple[Ids, Branch, int]]) -> list[list[int]]:
    """For each prompt, branch and seed: the ids with which the marked answer begins."""
    chat, openings = network.chat, {}
    examples = [Example(prompt, chat.answer(branch.answer)[:-1]) for prompt, branch, _ in asked]
    for batch in similar_rows([[*e.prompt, *e.answer] for e in examples], network.batch_tokens()):
        chosen = [examples[index] for index in batch]
        words = chat.encode([f" {word}" for word in asked[batch[0]][1].words])  # alike in all
        chances = _chances(network, chosen, [word[0] for word in words])
        for index, chance in zip(batch, chances, strict=True):
            (_, branch, seed), ids = asked[index], examples[index].answer
            starts = [at for at in range(1, len(ids)) if _starts_word(network, branch, ids[:at])]
            starts = starts[SHARED_WORDS - 1 :]
            options = [[*ids[:at], *word] for at in starts for word in words]
            weights = chance[starts].flatten().tolist()
            openings[index] = stream(seed, "branch").choices(options, weights)[0] if starts else ids
    return [openings[index] for index in range(len(asked))]


def _chances(network: Network, examples: list[Example], tokens: list[int]) -> Sequence[Tensor]:
    """For each answer, [places, tokens]: how likely each token is at each place."""
    head, states = network.head, network.answer_states(examples)
    logits = torch.cat([head.logits(states, slice(token, token + 1)) for token in tokens], 1)
    first = head.log_probs(states, torch.full((len(states),), tokens[0], device=network.device))
    log_probs = first[:, None] + logits - logits[:, :1]
    return log_probs.cpu().double().exp().split([len(example.answer) for example in examples])


def _starts_word(network: Network, branch: Branch, before: Ids) -> bool:
    return branch.answer.startswith(f"{network.chat.said(before)} ")
