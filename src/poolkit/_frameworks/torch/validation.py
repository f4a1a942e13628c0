"""Checks of an operator's arguments.

A stored program calls the operators without passing through the public functions, and the kernels trust the
shapes and dtypes that they are given. Extents may be symbolic.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from poolkit._dtypes import FLOAT_BITS, FLOAT_OVERFLOWS, INTEGER_RANGES, tap_dtype
from poolkit._geometry import LARGEST_INTEGER, Pooling, Shape, with_extents
from poolkit._problem import (
    PACKED_CHANNELS,
    Extremum,
    Gather,
    Mode,
    Move,
    Nodata,
    Norm,
    Operation,
    Pick,
    Scatter,
    SpreadPick,
    SpreadTotal,
    Total,
)

_REAL_DTYPES = (*FLOAT_BITS, *INTEGER_RANGES)


class Outline(NamedTuple):
    """All of a tensor that the checks look at."""

    shape: Shape
    dtype: str
    device: object


class _Refused(Exception):
    """Carries the requirement that was not met."""


def validate(name: str, operation: Operation, inputs: Sequence[Outline]) -> None:
    try:
        _check(operation, inputs)
    except _Refused as refusal:
        tensors = ", ".join(f"{tensor.dtype} {tensor.shape}" for tensor in inputs)
        raise ValueError(f"poolkit::{name} needs {refusal}; it was given {tensors} and {operation}") from None


def _require(condition: bool, requirement: str) -> None:
    if not condition:
        raise _Refused(requirement)


def _within(numbers: Sequence[int], least: int) -> bool:
    # Bounding a symbolic number would narrow the range of an exported program. It is checked when it runs.
    return all(type(number) is not int or least <= number <= LARGEST_INTEGER for number in numbers)


def _check(operation: Operation, inputs: Sequence[Outline]) -> None:
    shape, dtype, device = inputs[0]
    axes = operation.axes if isinstance(operation, (Gather, Scatter, Move)) else operation.pooling.axes
    _require(all(tensor.device == device for tensor in inputs), "tensors on one device")
    _require(sorted(operation.order) == list(range(len(shape))), "an order that names each axis once")
    _require(len(axes) > 0 and list(axes) == sorted(set(axes) & set(operation.order)), "ascending axes")
    if isinstance(operation, Move):
        _check_move(operation, shape)
        return

    _require(dtype in _input_dtypes(operation), f"a dtype among {', '.join(_input_dtypes(operation))}")
    if isinstance(operation, (Scatter, SpreadPick, SpreadTotal)):
        _require(len(operation.size) == len(axes), "one size for each axis")
        unpooled = with_extents(shape, axes, operation.size)
    else:
        unpooled = shape
    _require(_within([unpooled[axis] for axis in axes], 1), "pooled axes that are not empty")

    if isinstance(operation, (Gather, Scatter)):
        _check_indices(operation, shape, inputs[1])
        return
    _check_pooling(operation.pooling, unpooled)
    pooled = operation.pooling.output_shape(unpooled)
    if isinstance(operation, (SpreadPick, SpreadTotal)):
        _require(shape == pooled, "a gradient of the pooled shape")
    if isinstance(operation, (Pick, SpreadPick)):
        _require(inputs[1].shape == pooled, "taps of the pooled shape")
        _require(inputs[1].dtype == tap_dtype(operation.pooling.taps), "taps in this window's dtype")
    else:
        _check_reduction(operation, dtype)


def _input_dtypes(operation: Operation) -> Sequence[str]:
    if isinstance(operation, Mode):
        return tuple(INTEGER_RANGES)
    if isinstance(operation, (Extremum, Total)) or (isinstance(operation, Scatter) and not operation.adds):
        return _REAL_DTYPES
    return tuple(FLOAT_BITS)


def _check_pooling(pooling: Pooling, shape: Shape) -> None:
    if any(window.bins for window in pooling.windows):
        # The rest of an adaptive window comes from the extents, not from the arguments.
        _require(_within([window.bins for window in pooling.windows], 1), "bins on all axes or on none")
        _require(not pooling.ceil_mode, "no ceil_mode with bins")
        return
    for window in pooling.windows:
        _require(
            _within((window.size, window.stride, window.dilation, window.span), 1),
            "windows, strides and dilations from 1 to 2**60",
        )
        _require(_within((window.before, window.after), 0), "padding from 0 to 2**60")
    _require(_within([pooling.taps], 1), "at most 2**60 taps")
    pooled = pooling.output_shape(shape)
    _require(all(pooled[axis] >= 1 for axis in pooling.axes), "windows that fit the padded axes")


def _check_reduction(operation: Extremum | Total | SpreadTotal | Norm | Mode, dtype: str) -> None:
    nodata = getattr(operation, "nodata", None)
    if operation.pooling.windows[0].bins:
        _require(nodata is None and not isinstance(operation, (Norm, Mode)), "windows without bins")
    _require(_holds(dtype, nodata), "a nodata that the input's dtype holds")
    if isinstance(operation, Extremum):
        _require(len(operation.results) > 0, "at least one result")
    if isinstance(operation, Norm):
        _require(operation.power > 0, "a power above 0")
    if isinstance(operation, (Total, SpreadTotal)):
        allowed = FLOAT_BITS if dtype in FLOAT_BITS else _REAL_DTYPES
        _require(operation.dtype in allowed and operation.dtype != "bool", "a dtype that holds a sum")
        _require(_holds(operation.dtype, nodata), "a nodata that the result's dtype holds")
        _require(operation.divisor != 0, "a divisor other than 0")


def _holds(dtype: str, nodata: Nodata) -> bool:
    if not isinstance(nodata, (int, float)):
        return not isinstance(nodata, complex)
    if dtype in FLOAT_BITS:
        return not math.isfinite(nodata) or abs(nodata) < FLOAT_OVERFLOWS[dtype]
    lowest, highest = INTEGER_RANGES[dtype]
    return isinstance(nodata, int) and lowest <= nodata <= highest


def _check_indices(operation: Gather | Scatter, shape: Shape, indices: Outline) -> None:
    _require(indices.dtype in INTEGER_RANGES.keys() - {"bool"}, "integer indices")
    _require(len(indices.shape) == len(shape), "indices with as many axes as the values")
    if isinstance(operation, Gather):
        shape = with_extents(shape, operation.axes, [indices.shape[axis] for axis in operation.axes])
    _require(indices.shape == shape, "indices whose shape matches the values'")


def _check_move(move: Move, shape: Shape) -> None:
    _require(move.channel_axis in set(move.order) - set(move.axes), "a channel axis that is not spatial")
    _require(len(move.blocks) == len(move.axes) and _within(move.blocks, 1), "a block for each axis")
    volume = math.prod(move.blocks)
    _require(_within([volume], 1), "blocks of at most 2**60 elements")
    if move.to_space:
        _require(shape[move.channel_axis] % volume == 0, "channels that fill whole blocks")
    else:
        whole = all(shape[axis] % block == 0 for axis, block in zip(move.axes, move.blocks, strict=True))
        _require(whole, "blocks that divide their axes")
    if move.packed:
        last = len(shape) - 1
        in_place = (move.channel_axis, *move.axes) == (last - 3, last - 2, last - 1)
        _require(in_place and shape[last] == PACKED_CHANNELS, "packed axes that end in C/4, H, W, 4")
