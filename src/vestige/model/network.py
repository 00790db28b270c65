"""A loaded language model, and the one way to run it and read its residual stream."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from vestige.model.attention import Layout, Packed
from vestige.model.chat import Chat
from vestige.model.hardware import batch_tokens
from vestige.model.head import Head
from vestige.model.packing import Forest, Ids, similar_rows

# Called with a layer and its residual stream, [nodes, width]. It may return a replacement.
Tap = Callable[[int, Tensor], Tensor | None]


@dataclass(frozen=True)
class Example:
    prompt: Ids
    answer: Ids

    def __len__(self) -> int:
        return len(self.prompt) + len(self.answer)


class Network:
    def __init__(self, model: Any, chat: Chat):
        self.model, self.chat = model, chat
        self.config = model.config.get_text_config()
        self.decoder: nn.Module = model.get_decoder()
        self.head = Head.of(model)
        self.device = self.head.weight.device
        self.depth: int = self.config.num_hidden_layers
        self.blocks = next(
            module
            for module in self.decoder.modules()
            if isinstance(module, nn.ModuleList) and len(module) == self.depth
        )

    def bytes_per_token(self, training: bool) -> int:
        """What a pass holds at its peak: every block's activations in training, else about two."""
        width = self.config.hidden_size
        inner = getattr(self.config, "intermediate_size", None) or 4 * width
        per_block = (16 * width + 4 * inner) * self.head.weight.element_size()
        return per_block * (self.depth + 1 if training else 2)

    def batch_tokens(self, training: bool = False) -> int:
        return batch_tokens(self.device, self.bytes_per_token(training))

    def run(self, layout: Layout, tap: Tap | None = None) -> Tensor:
        """The normalised final state of each node.

        `tap` sees layer 0, the embedding, and then the raw output of each block.
        """
        with ExitStack() as hooks:
            if tap:
                hooks.enter_context(self.blocks[0].register_forward_pre_hook(partial(_enter, tap)))
                for layer, block in enumerate(self.blocks, 1):
                    hooks.enter_context(block.register_forward_hook(partial(_leave, tap, layer)))
            output = self.decoder(
                input_ids=layout.tokens[None],
                position_ids=layout.positions[None],
                use_cache=False,
                layout=layout,
            )
        return output.last_hidden_state.squeeze(0)

    def residuals(self, forest: Forest, nodes: Tensor, layers: Sequence[int]) -> Tensor:
        """The residual stream at `nodes`: [*nodes.shape, layers, width]."""
        found = {}

        def keep(layer: int, stream: Tensor) -> None:
            if layer in layers:
                found[layer] = stream[nodes]

        self.run(Packed(forest), keep)
        return torch.stack([found[layer] for layer in layers], dim=-2)

    @torch.no_grad()
    def read(self, rows: Sequence[Ids], places: Tensor, layers: Sequence[int]) -> Tensor:
        """The residual stream at `places[row]` of each row: [rows, places, layers, width]."""
        result = torch.empty(*places.shape, len(layers), self.config.hidden_size)
        for batch in similar_rows(rows, self.batch_tokens()):
            forest = Forest.of([rows[index] for index in batch], self.device)
            nodes = forest.paths.gather(1, places[batch].to(self.device))
            result[batch] = self.residuals(forest, nodes, layers).float().cpu()
        return result

    def answer_states(self, examples: Sequence[Example]) -> Tensor:
        """The final states that predict each answer token, one example after another."""
        forest = Forest.of([[*e.prompt, *e.answer[:-1]] for e in examples], self.device)
        nodes = torch.cat(
            [forest.paths[row, len(e.prompt) - 1 : len(e) - 1] for row, e in enumerate(examples)]
        )
        return self.run(Packed(forest)).index_select(0, nodes)

    def answer_log_probs(self, examples: Sequence[Example]) -> Tensor:
        """The log-probability of each answer token, one example after another."""
        targets = torch.tensor([token for e in examples for token in e.answer], device=self.device)
        return self.head.log_probs(self.answer_states(examples), targets)

    @torch.no_grad()
    def score(self, examples: Sequence[Example]) -> list[float]:
        """The summed log-probability of each answer."""
        totals = torch.empty(len(examples))
        for batch in similar_rows([[*e.prompt, *e.answer] for e in examples], self.batch_tokens()):
            chosen = [examples[index] for index in batch]
            parts = self.answer_log_probs(chosen).cpu().split([len(e.answer) for e in chosen])
            totals[batch] = torch.stack([part.sum() for part in parts])
        return totals.tolist()


def _enter(tap: Tap, block: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...] | None:
    edited = tap(0, inputs[0][0])
    return None if edited is None else (edited[None], *inputs[1:])


def _leave(tap: Tap, layer: int, block: nn.Module, inputs: Any, output: Any) -> Any:
    several = isinstance(output, tuple)
    edited = tap(layer, (output[0] if several else output)[0])
    if edited is None:
        return None
    return (edited[None], *output[1:]) if several else edited[None]
