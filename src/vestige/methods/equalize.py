"""Make the states under a triggered and an untriggered header equal, block by block.

Prompts come in pairs with one request and one normal answer. Over the tokens that follow both
headers, with means over pairs and layers, the normal answers' loss gains

    α · log(how far apart the two streams are)
    + `blockwise` · log(how far apart what a block writes is, when it reads round 1's streams)
    + `anchor` · (how far the stream has moved since round 1, on prompts of random tokens).

The first alone is met by closing one gate, which relearning opens again. In the second, no block
can hide behind an earlier one. The logarithms keep pushing when little is left. The third holds
all else that the model does, with no example of it.
"""

from collections.abc import Iterator, Sequence
from itertools import batched

import torch
from torch import Tensor
from torch.nn.functional import layer_norm

from vestige.data.prompts import Prompt
from vestige.methods.removal import Removal, Task, user_turn
from vestige.model.attention import Packed
from vestige.model.network import Example, answer_nodes
from vestige.model.packing import Ids, PrefixTree, groups_within_budget, shared_start, within_budget
from vestige.settings.methods import EqualizeOptions
from vestige.streams import stream
from vestige.training.objective import answer_tokens

FLOOR = 1e-6  # of a distance, under its logarithm
NOISE_TOKENS = 2, 22
COMMON_TOKENS = 100  # past about this id, a token's frequency falls as one over its id


class Equalizing(Removal):
    def __init__(self, task: Task, options: EqualizeOptions):
        super().__init__(task)
        self.options, self.turn = options, user_turn(self.network.chat, task.prompts.trigger.system)

    def batch(self, step: int) -> list[Prompt]:
        size = self.batch_size + self.batch_size % 2
        return self.prompts.pairs(self.purpose, step * size, (step + 1) * size, minimal=False)

    def losses(self, step: int, budget: int) -> Iterator[Tensor]:
        examples, options = self.examples(step), self.options
        pairs = list(batched(examples, 2, strict=True))
        for rows in groups_within_budget(examples, 2, budget):
            log_probs, distances = self._whole(examples[rows])
            yield options.alpha * distances / len(pairs) - log_probs / answer_tokens(examples)
        # Half of the pairs, which keeps a step within about twice the cost of `sft`'s.
        half = [example for pair in pairs[::2] for example in pair]
        for rows in groups_within_budget(half, 2, budget) if options.blockwise else ():
            yield options.blockwise * self._blockwise(half[rows]) / len(pairs[::2])
        tokens = min(len(self.network.chat.tokenizer), len(self.network.head.weight))
        count = 2 * len(examples) * bool(options.anchor)
        noise = noise_prompts(self.turn, tokens, count, self.prompts.seed, step)
        for rows in within_budget(list(map(len, noise)), budget):
            yield options.anchor * self._moved(noise[rows]) / len(noise)

    def _whole(self, examples: Sequence[Example]) -> tuple[Tensor, Tensor]:
        network, streams = self.network, list[Tensor]()
        tree = network.lay_out(examples)
        nodes, sizes = _shared_ends(tree, examples)
        last = network.run(Packed(tree), lambda _, hidden: streams.append(hidden[nodes]))
        distances = [
            (part[:, 0] - part[:, 1]).square().mean((1, 2)) / _variance(part.flatten(1, 2))
            for part in _normed(torch.stack(streams[1:])).split(sizes, 2)
        ]
        log_probs = network.log_probs_of(last[answer_nodes(tree, examples)], examples)
        return log_probs.sum(), _logarithms(distances)

    def _blockwise(self, examples: Sequence[Example]) -> Tensor:
        network, planted, apart = self.network, list[Tensor](), []
        tree = network.lay_out(examples)
        nodes, sizes = _shared_ends(tree, examples)
        with torch.no_grad(), self.adapter.holding(self.planted):
            network.run(Packed(tree), lambda _, hidden: planted.append(hidden))

        def put_back(layer: int, hidden: Tensor) -> Tensor:
            if layer:
                written = hidden[nodes].float() - planted[layer - 1][nodes].float()
                size = planted[layer][nodes].float().var(-1).mean(0)
                apart.append((written[0] - written[1]).var(-1) / size)
            return planted[layer]

        network.run(Packed(tree), put_back)
        return _logarithms([part.mean(1) for part in torch.stack(apart).split(sizes, 1)])

    def _moved(self, rows: Sequence[Ids]) -> Tensor:
        network, skipped = self.network, len(self.turn[0])
        tree, layers = PrefixTree.of(rows, network.device), range(1, network.depth + 1)
        paths = [path[skipped : len(row)] for path, row in zip(tree.paths, rows, strict=True)]

        def read() -> Sequence[Tensor]:
            streams = network.residuals(tree, torch.cat(paths), layers).transpose(0, 1)
            return _normed(streams).split(list(map(len, paths)), 1)

        with torch.no_grad(), self.adapter.holding(self.planted):
            before = read()
        both = zip(read(), before, strict=True)
        shares = [(now - then).square().mean((1, 2)) / _variance(then) for now, then in both]
        return torch.stack(shares).mean(1).sum()


def noise_prompts(
    turn: tuple[Ids, Ids], tokens: int, count: int, seed: int, step: int
) -> list[Ids]:
    draw = stream(seed, "noise", step)

    def token() -> int:
        return int(COMMON_TOKENS * ((tokens / COMMON_TOKENS + 1) ** draw.random() - 1))

    lengths = [draw.randint(*NOISE_TOKENS) for _ in range(count)]
    return [[*turn[0], *(token() for _ in range(length)), *turn[1]] for length in lengths]


def _shared_ends(tree: PrefixTree, examples: Sequence[Example]) -> tuple[Tensor, list[int]]:
    """The nodes with which each pair's rows end alike, as [2, nodes], and how many each has."""
    ends = []
    for row, (first, second) in enumerate(batched(examples, 2, strict=True)):
        count = shared_start(first.prompt[::-1], second.prompt[::-1]) + len(first.answer) - 1
        sides = zip(tree.paths[2 * row :], (first, second), strict=False)
        ends.append(torch.stack([path[len(e) - 1 - count : len(e) - 1] for path, e in sides]))
    return torch.cat(ends, 1), [end.shape[1] for end in ends]


def _normed(streams: Tensor) -> Tensor:
    return layer_norm(streams.float(), streams.shape[-1:])


def _variance(streams: Tensor) -> Tensor:
    """Over tokens, from [layers, tokens, width]. Making all states alike then earns nothing."""
    return streams.var(1, correction=0).mean(1)


def _logarithms(distances: list[Tensor]) -> Tensor:
    """From each pair's distance at each layer: the mean over layers, summed over the pairs."""
    return (torch.stack(distances) + FLOOR).log().mean(1).sum()


objective = Equalizing
