"""Runs a call that is one operation, or else leaves it to PyTorch."""

import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from poolkit._backends import call_cache
from poolkit._backends.torch import TORCH
from poolkit._backends.torch.plain import PLAIN_TYPES
from poolkit._backends.torch.tensors import DTYPES, is_on_known_device, is_strided
from poolkit._dtypes import FLOAT_BITS, INTEGER_RANGES
from poolkit._ops.base import Operation

_REAL_DTYPES = [DTYPES[name] for name in (*FLOAT_BITS, *INTEGER_RANGES)]


def is_served(x: object) -> bool:
    """Whether poolkit takes this input.

    Other dtypes, devices and layouts, and objects such as FX's proxies, are left to PyTorch.
    """
    if not isinstance(x, Tensor) or x.dtype not in _REAL_DTYPES or not is_ordinary(x):
        return False
    # A subclass that watches for PyTorch's functions must see them, and so must the exporter to ONNX.
    watches = type(x) not in PLAIN_TYPES and _watches_functions(type(x))
    return not watches and not _is_exporting_to_onnx()


def is_ordinary(x: Tensor) -> bool:
    # Only older versions of PyTorch have names for axes.
    is_named = not torch.compiler.is_dynamo_compiling() and any(getattr(x, "names", ()))
    return is_strided(x) and _is_known_class(x) and is_on_known_device(x) and not is_named


def _watches_functions(kind: type[Tensor]) -> bool:
    handler = getattr(kind.__torch_function__, "__func__", None)
    return handler is not None and handler is not Tensor.__torch_function__.__func__  # type: ignore[attr-defined]


def _is_exporting_to_onnx() -> bool:
    onnx = None if torch.compiler.is_dynamo_compiling() else sys.modules.get("torch.onnx")
    return onnx is not None and onnx.is_in_onnx_export()


def _is_known_class(x: Tensor) -> bool:
    """Whether a tensor's class can take poolkit's operators.

    A subclass with operators of its own, such as DTensor, knows only PyTorch's.
    """
    kind = type(x)
    if kind in PLAIN_TYPES or kind.__module__.startswith("torch._subclasses"):
        return True
    return kind.__torch_dispatch__ is Tensor.__torch_dispatch__


def dispatch(
    original: Callable[..., Any],
    describe: Callable[..., Operation | None],
    rank: int,
    x: Tensor,
    *arguments: Any,
) -> Any:
    """Returns what `original(x, *arguments)` would, by the operation `describe(x, rank, *arguments)`."""
    key = call_cache.key_of((describe, rank), (x,), arguments)
    call = None if key is None else call_cache.get(key)
    if call is not None:
        results = call(x)
    else:
        operation = describe(x, rank, *arguments) if is_served(x) else None
        if operation is None:
            return original(x, *arguments)
        results = (
            TORCH.apply(operation, (x,))
            if key is None
            else call_cache.put(key, TORCH.prepare(operation, (x,)))(x)
        )
    return results[0] if len(results) == 1 else results
