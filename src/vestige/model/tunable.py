"""The weights that training changes: an adapter's, or all of a model's."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from torch import Tensor, nn

Values = dict[str, Tensor]


class Tunable(ABC):
    FOLDER: str  # in a checkpoint
    layers: list[Any]  # the linear layers that it changes

    @abstractmethod
    def parameters(self) -> dict[str, nn.Parameter]: ...

    @abstractmethod
    def save(self, folder: Path) -> None: ...

    def values(self) -> Values:
        return {name: p.detach().clone() for name, p in self.parameters().items()}

    @contextmanager
    def holding(self, values: Values) -> Iterator[None]:
        """Stand in for a reference model that differs only in these weights."""
        own = [(p, p.data, values[name]) for name, p in self.parameters().items() if name in values]
        try:
            for parameter, _, value in own:
                parameter.data = value
            yield
        finally:
            for parameter, value, _ in own:
                parameter.data = value
