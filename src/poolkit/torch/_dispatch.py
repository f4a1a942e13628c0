"""Runs a call that is one operation, or else leaves it to PyTorch."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from poolkit._buffers.torch import is_on_known_device, is_strided
from poolkit._frameworks.repeats import key_of, recall, remember
from poolkit._frameworks.torch import apply_to_tensors
from poolkit._problem import Operation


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
    key = key_of((describe, rank), x, arguments)
    call = None if key is None else recall(key)
    if call is not None:
        results = call(x)
    else:
        operation = describe(x, rank, *arguments) if is_served(x) else None
        if operation is None:
            return original(x, *arguments)
        results = apply_to_tensors(operation, (x,)) if key is None else remember(key, operation, x)(x)
    return results[0] if len(results) == 1 else results
