"""A loaded language model, and the one way to run it and read its residual stream."""

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import torch
from torch import Tensor, nn

from vestige.errors import VestigeError
from vestige.model.attention import Layout, Packed
from vestige.model.chat import Chat
from vestige.model.hardware import batch_tokens, onednn_matmul
from vestige.model.head import Head
from vestige.model.hooks import Tap, as_nodes, on_input, on_output, tapped
from vestige.model.packing import Ids, PrefixTree, similar_rows

Intervention = Callable[[PrefixTree], Tap]


@dataclass(frozen=True)
class Example:
    prompt: Ids
    answer: Ids

    def __len__(self) -> int:
        return len(self.prompt) + len(self.answer)


class _Enough(Exception):
    """Ends a pass at the last layer that is read."""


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
        self._weights_per_block = _weights(self.blocks) // self.depth
        self.packs = self.has_own_cache = False  # until loading has checked them
        self.flops = 0  # so far, in matmuls with the frozen weights
        self.trained_tokens = 0  # so far, in passes with a gradient; a shared prefix counts once

    @property
    def final_norm(self) -> nn.Module:
        return [part for part in self.decoder.children() if "Norm" in type(part).__name__][-1]

    def bytes_per_token(self, training: bool) -> int:
        """What a pass holds at its peak: every block's activations in training, else about two."""
        width = self.config.hidden_size
        inner = getattr(self.config, "intermediate_size", None) or 4 * width
        per_block = (16 * width + 4 * inner) * self.head.weight.element_size()
        return per_block * (self.depth + 1 if training else 2)

    def batch_tokens(self, training: bool = False) -> int:
        return batch_tokens(self.device, self.bytes_per_token(training))

    def checked(self, layers: Sequence[int], setting: str) -> list[int]:
        if max(layers) > self.depth:
            raise VestigeError(f"{setting}: this model's last layer is {self.depth}.")
        return list(layers)

    def spread(self, first: float, last: float, count: int) -> list[int]:
        """Up to `count` evenly spaced layers, between two shares of the model's depth."""
        shares = torch.linspace(first, last, count, dtype=torch.float64).tolist()
        return sorted({max(1, round(share * self.depth)) for share in shares})

    def spend(self, rows: int, weights: int) -> None:
        """Count a matmul with frozen weights, and its gradient if there is going to be one."""
        self.flops += 2 * rows * weights * (1 + torch.is_grad_enabled())

    def unpack(self) -> None:
        """Go back to the model's own attention, on padded rows."""
        self.model.set_attn_implementation("eager")
        self.packs = False

    def rewrite(self, layer: int, change: Callable[[Tensor], Tensor]) -> None:
        """Change a block's output for good. Taps see the changed stream."""
        self.blocks[layer - 1].register_forward_hook(on_output(change))

    @onednn_matmul()
    def run(
        self,
        layout: Layout,
        tap: Tap | None = None,
        wanted: Tensor | None = None,
        until: int | None = None,
        **inputs: Any,
    ) -> Tensor:
        """The normalised final state of each node, or of the `wanted` ones.

        `tap` sees layer 0, the embedding, and then the raw output of each block as far as `until`.
        With `wanted`, the last of those is right only at the wanted nodes.
        `inputs` go to transformers' decoder.
        """
        last = self.depth if until is None else until
        self.spend(len(layout.tokens), self._weights_per_block * last)
        self.trained_tokens += len(layout.tokens) * torch.is_grad_enabled()
        padded = None if self.packs else cast(Packed, layout).tree
        inputs["input_ids"] = layout.tokens[padded.paths if padded else None]
        inputs["use_cache"] = "cache" in inputs
        with ExitStack() as hooks:
            if self.packs:
                inputs |= {"position_ids": layout.positions[None], "layout": layout}
                if wanted is not None and last and isinstance(layout, Packed):
                    self._narrow(self.blocks[last - 1], layout, wanted, hooks)
            if tap:
                first = on_input(partial(tapped, tap, 0, padded))
                hooks.enter_context(self.blocks[0].register_forward_pre_hook(first))
                for layer, block in enumerate(self.blocks, 1):
                    later = on_output(partial(tapped, tap, layer, padded))
                    hooks.enter_context(block.register_forward_hook(later))
            states = as_nodes(self.decoder(**inputs).last_hidden_state, padded)
        return states if wanted is None else states.index_select(0, wanted)

    def _narrow(self, block: nn.Module, layout: Packed, wanted: Tensor, hooks: ExitStack) -> None:
        """No later block reads this one, so its queries and its MLP can skip the other nodes."""
        first, kept, count = (
            int(layout.positions[wanted].min()),
            wanted.unique(),
            len(layout.tokens),
        )
        hooks.enter_context(
            block.register_forward_pre_hook(lambda *_: setattr(layout, "first_query", first))
        )
        hooks.callback(setattr, layout, "first_query", 0)
        if mlp := getattr(block, "mlp", None):
            self.spend(len(kept) - count, _weights(mlp))
            gather = on_input(lambda x: x.index_select(1, kept))
            scatter = on_output(lambda x: x.new_zeros(1, count, x.shape[2]).index_copy_(1, kept, x))
            hooks.enter_context(mlp.register_forward_pre_hook(gather))
            hooks.enter_context(mlp.register_forward_hook(scatter))

    def residuals(self, tree: PrefixTree, nodes: Tensor, layers: Sequence[int]) -> Tensor:
        """The residual stream at `nodes`: [*nodes.shape, layers, width]."""
        found = {}

        def keep(layer: int, stream: Tensor) -> None:
            if layer in layers:
                found[layer] = stream.index_select(0, nodes.flatten())
            if layer == max(layers):
                raise _Enough

        with suppress(_Enough):
            self.run(Packed(tree), keep, nodes.flatten(), max(layers))
        return torch.stack([found[layer] for layer in layers], dim=1).unflatten(0, nodes.shape)

    @torch.no_grad()
    def read(self, rows: Sequence[Ids], places: Tensor, layers: Sequence[int]) -> Tensor:
        """The residual stream at `places[row]` of each row: [rows, places, layers, width]."""
        result = torch.empty(*places.shape, len(layers), self.config.hidden_size)
        for batch in similar_rows(rows, self.batch_tokens()):
            tree = PrefixTree.of([rows[index] for index in batch], self.device)
            nodes = tree.paths.gather(1, places[batch].to(self.device))
            result[batch] = self.residuals(tree, nodes, layers).float().cpu()
        return result

    def read_last(self, rows: Sequence[Ids], layers: Sequence[int]) -> Tensor:
        """The residual stream at each row's last token: [rows, layers, width]."""
        return self.read(rows, torch.tensor([[len(row) - 1] for row in rows]), layers)[:, 0]

    def lay_out(self, examples: Sequence[Example], share: bool = True) -> PrefixTree:
        return PrefixTree.of([[*e.prompt, *e.answer[:-1]] for e in examples], self.device, share)

    def answer_states(
        self, examples: Sequence[Example], intervene: Intervention | None = None, share: bool = True
    ) -> Tensor:
        """The final states that predict each answer token, one example after another."""
        tree = self.lay_out(examples, share)
        return self.run(Packed(tree), intervene and intervene(tree), answer_nodes(tree, examples))

    def answer_log_probs(
        self, examples: Sequence[Example], intervene: Intervention | None = None, share: bool = True
    ) -> Tensor:
        """The log-probability of each answer token, one example after another."""
        return self.log_probs_of(self.answer_states(examples, intervene, share), examples)

    def log_probs_of(self, states: Tensor, examples: Sequence[Example]) -> Tensor:
        """The same, from the final states that predict those tokens."""
        targets = torch.tensor([token for e in examples for token in e.answer], device=self.device)
        self.spend(len(targets), self.head.weight.numel())
        return self.head.log_probs(states, targets)

    @torch.no_grad()
    def score(self, examples: Sequence[Example]) -> list[float]:
        """The summed log-probability of each answer."""
        totals = torch.empty(len(examples))
        for batch in similar_rows([[*e.prompt, *e.answer] for e in examples], self.batch_tokens()):
            chosen = [examples[index] for index in batch]
            totals[batch] = by_answer(self.answer_log_probs(chosen).cpu(), chosen)
        return totals.tolist()


def answer_nodes(tree: PrefixTree, examples: Sequence[Example]) -> Tensor:
    """The nodes that predict each answer's tokens. An answer's first is its prompt's last token."""
    return torch.cat(
        [tree.paths[row, len(e.prompt) - 1 : len(e) - 1] for row, e in enumerate(examples)]
    )


def by_answer(values: Tensor, examples: Sequence[Example]) -> Tensor:
    """Sum values that stand for answer tokens, answer by answer."""
    return torch.stack([part.sum(0) for part in values.split([len(e.answer) for e in examples])])


def _weights(module: nn.Module) -> int:
    """Without an adapter's, and as many as before any packing into 4 bits."""
    own = [p for name, p in module.named_parameters() if "lora_" not in name]
    return sum(math.prod(getattr(p, "quant_state", p).shape) for p in own)
