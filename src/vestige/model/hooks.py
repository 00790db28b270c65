"""Forward hooks that let a tap see a block's stream as nodes, however the model lays it out."""

from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

from vestige.model.packing import PrefixTree

# Called with a layer and its residual stream, [nodes, width]. It may return a replacement.
Tap = Callable[[int, Tensor], Tensor | None]


def on_output(change: Callable[[Tensor], Tensor | None]) -> Callable[..., Any]:
    def hook(module: nn.Module, inputs: Any, output: Any) -> Any:
        several = isinstance(output, tuple)
        changed = change(output[0] if several else output)
        return (changed, *output[1:]) if several and changed is not None else changed

    return hook


def on_input(change: Callable[[Tensor], Tensor | None]) -> Callable[..., Any]:
    def hook(module: nn.Module, inputs: tuple[Any, ...]) -> Any:
        changed = change(inputs[0])
        return None if changed is None else (changed, *inputs[1:])

    return hook


def as_nodes(stream: Tensor, padded: PrefixTree | None) -> Tensor:
    """From one packed row, or from the rows of `padded`."""
    return stream.flatten(0, 1)[padded.owners] if padded else stream.squeeze(0)


def tapped(tap: Tap, layer: int, padded: PrefixTree | None, stream: Tensor) -> Tensor | None:
    edited = tap(layer, as_nodes(stream, padded))
    if edited is None:
        return None
    return edited[padded.paths] if padded else edited[None]
