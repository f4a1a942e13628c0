"""Translates calls of PyTorch's own operators to poolkit's operations, where the two agree.

The drop-ins accept more than PyTorch does, and differ from it in a few corners. Each function here declines
those calls. It takes the input, the number of pooled axes, and the operator's arguments with their defaults.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from poolkit._geometry import Order, Window
from poolkit._ops.base import Operation
from poolkit.torch import _operations
from poolkit.torch._dispatch import is_ordinary
from poolkit.torch._formats import FLOATS_16, row_major, suggested_order

Numbers = Sequence[int]

_FLOATS = (*FLOATS_16, torch.float32, torch.float64)
_INTEGERS = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)

# PyTorch holds a window's numbers in 32 bits.
_LARGEST_NUMBER = 2**31 - 1

INVALID = "invalid arguments"
SPECIAL = "special kind of tensor"

# What poolkit may raise for a valid call. PyTorch's kernel then runs.
FAILURES = (ImportError, MemoryError, OSError, RuntimeError)


class Declined(Exception):
    """Carries the reason why PyTorch's kernel must run."""


def _max_pool(
    x: Tensor,
    rank: int,
    kernel_size: Numbers,
    stride: Numbers = (),
    padding: Numbers = (0,),
    dilation: Numbers = (1,),
    ceil_mode: bool = False,
    *,
    indices: bool = False,
) -> Operation:
    operation = _operations.max_pool(x, rank, kernel_size, stride, padding, dilation, ceil_mode, indices)
    # PyTorch takes integers only on a CPU, not in 1-D, and channels-last only where the dtype can index it.
    is_row_major = list(operation.order) == sorted(operation.order)
    _check_dtype(x, _FLOATS + _INTEGERS if x.is_cpu and rank > 1 and is_row_major else _FLOATS)
    _check_windows(operation.pooling.windows)
    if rank == 3:
        _check_order(x, 2)
    for axis, window in zip(operation.pooling.axes, operation.pooling.windows, strict=True):
        if window.before and window.dilation > 1 and window.dilation > x.shape[axis]:
            raise Declined("a window may hold only padding")
    return operation


def _max_pool_with_indices(x: Tensor, rank: int, *arguments: Numbers) -> Operation:
    return _max_pool(x, rank, *arguments, indices=True)  # type: ignore[arg-type]


def _avg_pool(
    x: Tensor,
    rank: int,
    kernel_size: Numbers,
    stride: Numbers = (),
    padding: Numbers = (0,),
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Operation:
    _check_dtype(x, (torch.float32, torch.float64) if rank == 3 and x.is_cpu else _FLOATS)
    operation = _operations.avg_pool(
        x, rank, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override
    )
    _check_windows(operation.pooling.windows, divisor_override or 1)
    for axis, window in zip(operation.pooling.axes, operation.pooling.windows, strict=True):
        if rank == 3 and window.size > x.shape[axis]:
            raise Declined("the window is larger than the input")
    return operation


def _adaptive_max_pool(x: Tensor, rank: int, output_size: Numbers) -> Operation:
    _check_dtype(x, _FLOATS)
    return _unless_empty(_operations.adaptive_max_pool(x, rank, output_size, True))


def _adaptive_avg_pool(x: Tensor, rank: int, output_size: Numbers) -> Operation:
    _check_dtype(x, _FLOATS)
    return _unless_empty(_operations.adaptive_avg_pool(x, rank, output_size))


def _pixel_shuffle(x: Tensor, rank: int, factor: int) -> Operation:
    _check_dtype(x, (*_FLOATS, *_INTEGERS, torch.bool))
    _check_order(x, 3)
    return _operations.pixel_shuffle(x, rank, factor)


def _pixel_unshuffle(x: Tensor, rank: int, factor: int) -> Operation:
    _check_dtype(x, (*_FLOATS, *_INTEGERS, torch.bool))
    _check_order(x, 3)
    return _operations.pixel_unshuffle(x, rank, factor)


def _max_unpool(
    x: Tensor,
    rank: int,
    indices: Tensor,
    output_size: Numbers,
    stride: Numbers = (1, 1, 1),
    padding: Numbers = (0, 0, 0),
) -> Operation:
    _check_dtype(x, _FLOATS)
    check_ordinary(indices)
    _check_dtype(indices, (torch.int64,))
    if (len(output_size), len(stride), len(padding)) != (rank, 3, 3) or min(*output_size, *stride) < 1:
        raise Declined(INVALID)
    return _operations.unpool_to(x, rank, indices, tuple(output_size))


def check_ordinary(x: Tensor) -> None:
    if not is_ordinary(x):
        raise Declined(SPECIAL)


def _unless_empty(operation: Operation | None) -> Operation:
    if operation is None:
        raise Declined("empty result")
    return operation


def _check_dtype(x: Tensor, dtypes: Sequence[torch.dtype]) -> None:
    if x.dtype not in dtypes:
        raise Declined(f"dtype {x.dtype}")


def _check_order(x: Tensor, other_rank: int) -> None:
    """Declines what looks channels-last for another number of pooled axes, which PyTorch refuses."""
    if suggested_order(x, other_rank) != row_major(x):
        raise Declined("memory format")


def _check_windows(windows: Sequence[Window], divisor: int = 1) -> None:
    for window in windows:
        if window.before > window.size // 2:
            raise Declined("padding over half the window")
        if max(window.span, window.stride, window.dilation, abs(divisor)) > _LARGEST_NUMBER:
            raise Declined(INVALID)


class Operator(NamedTuple):
    """One of `torch.ops.aten`. A composite one has no kernel of its own, but calls others."""

    name: str
    rank: int
    describe: Callable[..., Operation]
    is_composite: bool = False

    @property
    def is_unpool(self) -> bool:
        return self.describe is _max_unpool

    @property
    def is_maximum(self) -> bool:
        return self.describe in (_max_pool, _max_pool_with_indices, _adaptive_max_pool)

    @property
    def is_adaptive(self) -> bool:
        return self.describe in (_adaptive_max_pool, _adaptive_avg_pool)

    @property
    def returns_indices(self) -> bool:
        return self.describe in (_max_pool_with_indices, _adaptive_max_pool)

    @property
    def is_shuffle(self) -> bool:
        return self.describe in (_pixel_shuffle, _pixel_unshuffle)

    @property
    def is_pool(self) -> bool:
        return not self.is_unpool and not self.is_shuffle

    @property
    def returns_maxima_alone(self) -> bool:
        return self.describe is _max_pool

    @property
    def inner_name(self) -> str:
        """The operator that a composite one passes its arguments to, or else this one."""
        if not self.is_composite:
            return self.name
        return f"{self.name}_with_indices" if self.is_maximum else f"_{self.name}"

    @property
    def backward_name(self) -> str:
        """The operator that computes the gradient of this pool. A 1-D pool has that of the 2-D one."""
        return f"{self.inner_name.replace('1d', '2d')}_backward"

    def is_global_mean(self, arguments: Sequence[Numbers]) -> bool:
        """Whether PyTorch computes this call as a plain `mean`."""
        return self.is_composite and self.is_adaptive and all(bins == 1 for bins in arguments[0])

    def gradient_order(self, x: Tensor) -> Order:
        """Returns the memory order that PyTorch gives the gradient of this pool's input."""
        is_planar = self.rank < 3 or (self.is_maximum and not self.is_adaptive)
        return suggested_order(x, self.rank) if is_planar else row_major(x)

    def with_defaults(self, arguments: Sequence[Any]) -> list[Any]:
        """Completes the arguments after the input with the trailing defaults that the dispatcher left out."""
        omitted = getattr(torch.ops.aten, self.name).default._schema.arguments[1 + len(arguments) :]
        return [*arguments, *[each.default_value for each in omitted]]

    def pull_back(self, gradient: Tensor, x: Tensor, arguments: Sequence[Any], indices: list[Tensor]) -> Any:
        """Computes the gradient of `x` by PyTorch's own operator, given all arguments and any indices."""
        backward = getattr(torch.ops.aten, self.backward_name).default
        if self.rank > 1:
            return backward(gradient, x, *(() if self.is_adaptive else arguments), *indices)
        size, stride, padding, dilation, ceil_mode = arguments
        rows = [1, *size], [1, *(stride or size)], [0, *padding], [1, *dilation], ceil_mode
        return backward(gradient.unsqueeze(-2), x.unsqueeze(-2), *rows, indices[0].unsqueeze(-2)).squeeze(-2)

    def overlap(self, arguments: Sequence[Numbers]) -> float:
        """Estimates how many times PyTorch's kernel reads each element, from unchecked arguments."""
        if self.describe not in _WINDOWED or len(arguments) < 2 or not arguments[1]:
            return 1
        taps, step = (math.prod(each) ** (self.rank if len(each) == 1 else 1) for each in arguments[:2])
        return float(taps / max(step, 1))


_WINDOWED = (_max_pool, _max_pool_with_indices, _avg_pool)

# The other 1-D pools and the Lp pools are composed of these.
OPERATORS = [
    *[Operator(f"max_pool{rank}d", rank, _max_pool, is_composite=True) for rank in (1, 2, 3)],
    *[
        operator
        for rank in (2, 3)
        for operator in (
            Operator(f"max_pool{rank}d_with_indices", rank, _max_pool_with_indices),
            Operator(f"avg_pool{rank}d", rank, _avg_pool),
            Operator(f"adaptive_max_pool{rank}d", rank, _adaptive_max_pool),
            Operator(f"adaptive_avg_pool{rank}d", rank, _adaptive_avg_pool, is_composite=True),
            Operator(f"_adaptive_avg_pool{rank}d", rank, _adaptive_avg_pool),
            Operator(f"max_unpool{rank}d", rank, _max_unpool),
        )
    ],
    Operator("pixel_shuffle", 2, _pixel_shuffle),
    Operator("pixel_unshuffle", 2, _pixel_unshuffle),
]
