"""A pretend GPU: tensors in main memory that say they are on one, and are refused where CUDA would.

It finds a tensor on the wrong device, and counts what would stall a real one. No GPU kernel runs.
"""

from collections import Counter
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from vestige.model import loading

CUDA, aten = torch.device("cuda", 0), torch.ops.aten
# These take their indices from either device.
INDEXING = aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_
# The host waits for these, to learn a value or the size of the result.
WAITING = aten._local_scalar_dense, aten.nonzero, aten._unique2, aten.equal, aten.masked_select


def is_there(value):
    with torch._C.DisableTorchFunction():
        return isinstance(value, torch.Tensor) and hasattr(value.untyped_storage(), "pretend")


def put_there(tensors):
    with torch._C.DisableTorchFunction():
        for each in tree_leaves(tensors):
            if isinstance(each, torch.Tensor):
                each.untyped_storage().pretend = True
    return tensors


class Operators(TorchDispatchMode):
    def __init__(self, counts):
        super().__init__()
        self.counts, self.moving = counts, False

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        given = tree_leaves([args, kwargs])
        tensors = [each for each in given if isinstance(each, torch.Tensor)]
        result, kind = func(*args, **kwargs or {}), func.overloadpacket
        if self.moving or not any(map(is_there, tensors)):
            return result
        here = [each for each in tensors if each.dim() and not is_there(each)]
        if kind is aten.copy_:
            self.counts["uploads" if is_there(args[0]) else "waits"] += bool(here)
            return result
        if kind in INDEXING and is_there(args[0]):
            self.counts["uploads"] += len(here)
            here = [each for each in here if not any(each is index for index in args[1])]
        if here or any(isinstance(each, torch.Generator) for each in given):
            raise RuntimeError(f"{func} got tensors or a generator of two devices")
        self.counts["waits"] += kind in WAITING
        return put_there(result)


class Functions(TorchFunctionMode):
    def __init__(self, operators):
        super().__init__()
        self.operators, self.counts = operators, operators.counts

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, there = dict(kwargs or {}), bool(args) and is_there(args[0])
        name = func.__self__.__name__ if func.__name__ == "__get__" else func.__name__
        if there and name in ("device", "is_cuda"):
            return CUDA if name == "device" else True
        if there and name in ("numpy", "__array__"):
            raise TypeError("can't convert a tensor on the device to numpy")
        self.counts["waits"] += there and name == "tolist"
        if name == "cpu":
            return self.moved(args[0], False, args[0].dtype)
        if name == "to":
            return self.to(args[0], args[1:], kwargs)
        asked = kwargs.get("device")
        wanted = torch.device(asked).type == "cuda" if asked else there and name.startswith("new_")
        if not wanted:
            return func(*args, **kwargs)
        if kwargs.get("generator"):
            raise RuntimeError(f"{name} got tensors or a generator of two devices")
        self.counts["uploads"] += name in ("tensor", "as_tensor", "new_tensor")
        made = func(*args, **kwargs | {"device": "cpu"})
        return put_there(made.clone() if name == "as_tensor" else made)

    def to(self, tensor, args, kwargs):
        if args and isinstance(args[0], torch.Tensor):
            return self.moved(tensor, is_there(args[0]), args[0].dtype)
        copy = kwargs.pop("copy", False)
        device, dtype, *_ = torch._C._nn._parse_to(*args, **kwargs)
        there = device.type == "cuda" if device else is_there(tensor)
        return self.moved(tensor.clone() if copy else tensor, there, dtype or tensor.dtype)

    def moved(self, tensor, there, dtype):
        if there == is_there(tensor):
            return tensor.to(dtype)
        self.counts["uploads" if there else "waits"] += 1
        return Move.apply(tensor, self.operators, there).to(dtype)


class Move(torch.autograd.Function):
    @staticmethod
    def forward(ctx, tensor, operators, there):
        ctx.back, operators.moving = (operators, not there), True
        copy, operators.moving = tensor.clone(), False
        return put_there(copy) if there else copy

    @staticmethod
    def backward(ctx, gradient):
        return Move.apply(gradient, *ctx.back), None, None


@contextmanager
def pretending():
    """Models that are loaded within are on it. It yields the counts of `uploads` and `waits`."""
    counts, load, read = Counter(), loading._weights, torch.load

    def weights(*arguments, **options):
        model = load(*arguments, **options)
        put_there([*model.parameters(), *model.buffers()])
        return model

    replaced = {
        "vestige.model.loading._weights": weights,
        "vestige.model.loading._last_loaded": weights,
        "vestige.model.loading._shares_weights": False,
        "vestige.model.loading.share_base_weights": lambda: None,
        "vestige.model.flash._has_kernel": lambda *_: False,
        "torch.load": lambda path, map_location, **options: put_there(read(path, **options)),
        "torch.cuda.memory_reserved": lambda device: 0,
        "torch.cuda.memory_allocated": lambda device: 0,
        "torch.cuda.mem_get_info": lambda device: (1 << 32, 1 << 32),
    }
    with ExitStack() as stack:
        for target, value in replaced.items():
            stack.enter_context(patch(target, value))
        stack.enter_context(operators := Operators(counts))
        stack.enter_context(Functions(operators))
        yield counts
