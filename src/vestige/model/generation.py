"""Greedy and sampled generation. A row's text does not depend on the rest of its batch."""

import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from vestige.model.attention import KeyValues, NextTokens, Packed
from vestige.model.choosing import choose
from vestige.model.hardware import spare_bytes
from vestige.model.network import Intervention, Network
from vestige.model.own_cache import OwnCache
from vestige.model.packing import Ids, PrefixTree, similar_rows, within_budget

MAX_ROWS = {"cpu": 512, "cuda": 2048}


@dataclass(frozen=True)
class Request:
    """Greedy at temperature 0. Otherwise `seed` fixes the draws. `stop` sees the text so far."""

    prompt: Ids
    temperature: float = 0.0
    seed: int = 0
    stop: Callable[[str], object] | None = None


@dataclass(frozen=True)
class Completion:
    ids: list[int]
    text: str
    finished: bool  # False if it ran into the token limit


def generate(
    network: Network,
    requests: Sequence[Request],
    max_tokens: int,
    intervene: Intervention | None = None,
) -> list[Completion]:
    found = dict(completions(network, requests, max_tokens, intervene))
    return [found[index] for index in range(len(requests))]


@torch.no_grad()
def completions(
    network: Network,
    requests: Sequence[Request],
    max_tokens: int,
    intervene: Intervention | None = None,
) -> Iterator[tuple[int, Completion]]:
    """Yield each request's number and completion as it ends. `intervene` edits the prefill."""
    prompts = [request.prompt for request in requests]
    if not network.packs:
        for batch in similar_rows(prompts, network.batch_tokens(), max_tokens):
            chosen = [_Row(index, requests[index]) for index in batch]
            step = _unpacked_steps(network, intervene)
            yield from _decode(network, chosen, step(chosen), step, None, max_tokens)
        return
    enough = MAX_ROWS[network.device.type] * (max(map(len, prompts), default=0) + max_tokens)
    for batch in similar_rows(prompts, min(enough, _cache_tokens(network)), max_tokens):
        cache = KeyValues(len(batch), max(len(prompts[index]) for index in batch) + max_tokens)
        states = []
        for run in within_budget([len(prompts[i]) for i in batch], network.batch_tokens()):
            tree = PrefixTree.of([prompts[index] for index in batch[run]], network.device)
            layout = Packed(tree, cache if max_tokens > 1 else None, run.start)
            states.append(network.run(layout, intervene and intervene(tree), tree.ends))
        rows_in_flight = [_Row(index, requests[index]) for index in batch]
        step = partial(_from_the_cache, network, cache)
        yield from _decode(network, rows_in_flight, torch.cat(states), step, cache, max_tokens)
        cache.layers.clear()  # or it would live on beside the next batch's


class _Row:
    def __init__(self, index: int, request: Request):
        self.index, self.request = index, request
        self.ids: list[int] = []
        self.draws = random.Random(request.seed)

    def ends_with(self, token: int, network: Network) -> bool:
        if token in network.chat.stop_ids:
            return True
        self.ids.append(token)
        return bool(self.request.stop and self.request.stop(network.chat.said(self.ids)))


def _decode(
    network: Network,
    rows: list[_Row],
    hidden: Tensor,
    advance: Callable[[list[_Row]], Tensor],
    cache: KeyValues | None,
    max_tokens: int,
) -> Iterator[tuple[int, Completion]]:
    for step in range(1, max_tokens + 1):
        alive = []
        network.spend(len(rows), network.head.weight.numel())
        tokens = choose(
            network.head, hidden, [(row.request.temperature, row.draws) for row in rows]
        )
        for row, token in zip(rows, tokens, strict=True):
            finished = row.ends_with(token, network)
            alive.append(not finished and step < max_tokens)
            if not alive[-1]:
                yield row.index, Completion(row.ids, network.chat.said(row.ids), finished)
        count = sum(alive)
        if count == 0:
            return
        # The last live rows fill the gaps, so that the batch shrinks with few copies.
        gaps = [place for place in range(count) if not alive[place]]
        movers = [place for place in range(count, len(rows)) if alive[place]]
        if gaps and cache:
            cache.move(*torch.tensor([movers, gaps], device=network.device))
        for gap, mover in zip(gaps, movers, strict=True):
            rows[gap] = rows[mover]
        del rows[count:]
        hidden = advance(rows)


def _from_the_cache(network: Network, cache: KeyValues, rows: list[_Row]) -> Tensor:
    latest = [(row.ids[-1], len(row.request.prompt) + len(row.ids) - 1) for row in rows]
    tokens, positions = torch.tensor(latest, device=network.device).T
    return network.run(NextTokens(tokens, positions, cache))


def _unpacked_steps(
    network: Network, intervene: Intervention | None
) -> Callable[[list[_Row]], Tensor]:
    if not network.has_own_cache:
        return partial(_from_the_start, network, intervene)
    cache, places = OwnCache(network), dict[_Row, int]()

    def step(rows: list[_Row]) -> Tensor:
        if places:
            states = cache.advance([places[row] for row in rows], [row.ids[-1] for row in rows])
        else:
            states = cache.begin([row.request.prompt for row in rows], intervene)
        places.update((row, place) for place, row in enumerate(rows))
        return states

    return step


def _from_the_start(network: Network, intervene: Intervention | None, rows: list[_Row]) -> Tensor:
    """Slow, but right whatever state a model's layers keep."""
    tree = PrefixTree.of(
        [row.request.prompt + row.ids for row in rows], network.device, share=False
    )
    prompts = PrefixTree.of([row.request.prompt for row in rows], network.device, share=False)
    nodes = tree.paths[:, : prompts.paths.shape[1]].flatten()[prompts.owners]
    on_prompts = intervene and intervene(prompts)

    def tap(layer: int, stream: Tensor) -> Tensor | None:
        edited = on_prompts and on_prompts(layer, stream[nodes])
        return None if edited is None else stream.index_copy(0, nodes, edited)

    return network.run(Packed(tree), tap, tree.ends)


def _cache_tokens(network: Network) -> int:
    config = network.config
    heads = getattr(config, "num_key_value_heads", None) or config.num_attention_heads
    width = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    per_token = 2 * network.depth * heads * width * network.head.weight.element_size()
    return int(spare_bytes(network.device) * 0.7 // per_token)
