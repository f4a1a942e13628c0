"""Runs a call that is one operation, remembering what it worked out.

Checking and translating the arguments takes several times as long as pooling a small tensor.
"""

import functools
from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch import Tensor

from poolkit._buffers.torch import TORCH, is_on_known_device, is_strided
from poolkit._frameworks.torch import apply_to_tensors
from poolkit._frameworks.torch.autograd import needs_gradient
from poolkit._frameworks.torch.plain import is_plain
from poolkit._primitives.evaluate import prepare
from poolkit._problem import Operation

_REMEMBERED_CALLS = 1024

_calls: dict[Hashable, Callable[[Tensor], tuple[Tensor, ...]]] = {}


def is_served(x: object) -> bool:
    """False for what is left to PyTorch: other devices and layouts, and the likes of FX's proxies."""
    return isinstance(x, Tensor) and is_strided(x) and _is_known_class(x) and is_on_known_device(x)


def _is_known_class(x: Tensor) -> bool:
    """A subclass with operators of its own, such as DTensor, knows PyTorch's pooling and not poolkit's."""
    kind = type(x)
    if kind is Tensor or kind is torch.nn.Parameter or kind.__module__.startswith("torch._subclasses"):
        return True
    return kind.__torch_dispatch__ is Tensor.__torch_dispatch__


def dispatch(
    original: Callable[..., Any],
    describe: Callable[..., Operation | None],
    rank: int,
    x: Tensor,
    *arguments: Any,
) -> Any:
    """What `original(x, *arguments)` gives, computed by the operation `describe(x, rank, *arguments)`."""
    key = _key(describe, rank, x, arguments) if is_plain(x) else None
    call = None if key is None else _calls.get(key)
    if call is not None:
        results = call(x)
    else:
        operation = describe(x, rank, *arguments) if is_served(x) else None
        if operation is None:
            return original(x, *arguments)
        results = apply_to_tensors(operation, (x,)) if key is None else _remember(key, operation, x)(x)
    return results[0] if len(results) == 1 else results


def _key(describe: object, rank: int, x: Tensor, arguments: tuple[Any, ...]) -> Hashable | None:
    """None unless the arguments are of types that are immutable and equal only where they mean the same."""
    spelled = []
    for argument in arguments:
        kind = type(argument)
        if kind is tuple or kind is list or kind is torch.Size:
            for entry in argument:
                if type(entry) is not int and entry is not None:
                    return None
            spelled.append(tuple(argument))
        elif kind is int or kind is str or argument is None:
            spelled.append(argument)
        elif kind is bool:
            spelled.append((argument, bool))
        else:
            return None
    return (describe, rank, x.shape, x.stride(), x.dtype, x.get_device(), needs_gradient(x), *spelled)


def _remember(key: Hashable, operation: Operation, x: Tensor) -> Callable[[Tensor], tuple[Tensor, ...]]:
    if len(_calls) >= _REMEMBERED_CALLS:
        _calls.clear()
    call = functools.partial(_train, operation) if needs_gradient(x) else prepare(TORCH, operation, (x,))
    _calls[key] = call
    return call


def _train(operation: Operation, x: Tensor) -> tuple[Tensor, ...]:
    return apply_to_tensors(operation, (x,))
