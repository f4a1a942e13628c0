"""How an operation is spelled as the arguments of a registered operator.

Exported and traced programs store these names and arguments, so a schema may only gain trailing arguments
with defaults. An axis with `bins` above 0 is adaptive: its window is worked out from the tensor at hand, so
that a stored program serves every extent.
"""

import math
from collections.abc import Sequence
from typing import Any

from poolkit._buffers.torch import DTYPES, NAMES
from poolkit._geometry import Pooling, Window, adaptive_window
from poolkit._problem import (
    Divisor,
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

_POOLING = (
    "int[] axes, SymInt[] window, SymInt[] stride, SymInt[] dilation, SymInt[] before, SymInt[] after, "
    "SymInt[] bins, bool ceil_mode"
)
_POOLING_ARGUMENTS = _POOLING.count(",") + 1
_DIVISOR = "int? divisor, bool count_include_pad"

SCHEMAS = {
    "extremum": f"(Tensor x, {_POOLING}, bool largest, Scalar? nodata, bool values, bool indices, bool taps, "
    "int[] order) -> Tensor[]",
    "pick": f"(Tensor x, Tensor taps, {_POOLING}, int[] order) -> Tensor",
    "spread_pick": f"(Tensor dy, Tensor taps, {_POOLING}, SymInt[] size, int[] order) -> Tensor",
    "total": f"(Tensor x, {_POOLING}, {_DIVISOR}, Scalar? nodata, ScalarType dtype, int[] order) -> Tensor",
    "spread_total": f"(Tensor dy, {_POOLING}, {_DIVISOR}, SymInt[] size, ScalarType dtype, int[] order) "
    "-> Tensor",
    "norm": f"(Tensor x, {_POOLING}, float power, int[] order) -> Tensor",
    "mode": f"(Tensor x, {_POOLING}, Scalar? nodata, int[] order) -> Tensor",
    "gather": "(Tensor x, Tensor indices, int[] axes, int[] order) -> Tensor",
    "scatter": "(Tensor dy, Tensor indices, int[] axes, SymInt[] size, bool adds, int[] order) -> Tensor",
    "move": "(Tensor x, bool to_space, int channel_axis, int[] axes, SymInt[] blocks, bool blocks_first, "
    "bool packed, int[] order) -> Tensor",
}

_RESULTS = ("values", "indices", "taps")


def encode(operation: Operation) -> tuple[str, tuple[Any, ...]]:
    """The operator's name, and its arguments after the tensors. torch.compile traces this."""
    order = operation.order
    if isinstance(operation, Gather):
        return "gather", (operation.axes, order)
    if isinstance(operation, Scatter):
        return "scatter", (operation.axes, operation.size, operation.adds, order)
    if isinstance(operation, Move):
        return "move", tuple(operation)

    pooling = _encode_pooling(operation.pooling)
    if isinstance(operation, Extremum):
        wanted = [result in operation.results for result in _RESULTS]
        return "extremum", (*pooling, operation.largest, _encode_nodata(operation.nodata), *wanted, order)
    if isinstance(operation, Pick):
        return "pick", (*pooling, order)
    if isinstance(operation, SpreadPick):
        return "spread_pick", (*pooling, operation.size, order)
    if isinstance(operation, Norm):
        return "norm", (*pooling, operation.power, order)
    if isinstance(operation, Mode):
        return "mode", (*pooling, _encode_nodata(operation.nodata), order)

    counted = isinstance(operation.divisor, str)
    divisor = (None, operation.divisor == "padded") if counted else (operation.divisor, False)
    if isinstance(operation, Total):
        return "total", (*pooling, *divisor, _encode_nodata(operation.nodata), DTYPES[operation.dtype], order)
    return "spread_total", (*pooling, *divisor, operation.size, DTYPES[operation.dtype], order)


def decode(name: str, arguments: Sequence[Any], shape: Sequence[int], dtype: str) -> Operation:
    """The inverse of `encode`, with tuples for lists, for a first input of this shape and dtype."""
    *fields, order = arguments
    if name == "gather":
        return Gather(fields[0], order)
    if name == "scatter":
        axes, size, adds = fields
        return Scatter(axes, size, order, adds)
    if name == "move":
        return Move._make((*fields, order))

    windows, rest = fields[:_POOLING_ARGUMENTS], fields[_POOLING_ARGUMENTS:]
    if name == "spread_pick":
        return SpreadPick(_decode_pooling(windows, rest[0]), rest[0], order)
    if name == "spread_total":
        divisor, padded, size, result_dtype = rest
        pooling = _decode_pooling(windows, size)
        return SpreadTotal(pooling, _decode_divisor(divisor, padded), size, NAMES[result_dtype], order)

    pooling = _decode_pooling(windows, [shape[axis] for axis in windows[0] if 0 <= axis < len(shape)])
    if name == "extremum":
        largest, nodata, *wanted = rest
        results = tuple(result for result, is_wanted in zip(_RESULTS, wanted, strict=True) if is_wanted)
        return Extremum(pooling, largest, _decode_nodata(nodata, dtype), results, order)
    if name == "total":
        divisor, padded, nodata, result_dtype = rest
        skipped = _decode_nodata(nodata, dtype)
        return Total(pooling, _decode_divisor(divisor, padded), skipped, NAMES[result_dtype], order)
    if name == "norm":
        return Norm(pooling, rest[0], order)
    if name == "mode":
        return Mode(pooling, _decode_nodata(rest[0], dtype), order)
    return Pick(pooling, order)


def _encode_pooling(pooling: Pooling) -> tuple[Any, ...]:
    windows = [Window(bins=window.bins) if window.bins else window for window in pooling.windows]
    columns = [[window[field] for window in windows] for field in range(len(Window._fields))]
    return (pooling.axes, *columns, pooling.ceil_mode)


def _decode_pooling(arguments: Sequence[Any], extents: Sequence[int]) -> Pooling:
    axes, *columns, ceil_mode = arguments
    if any(len(column) != len(axes) for column in (*columns, extents)):
        raise ValueError(
            f"axes is {axes}; name axes that the tensor has, with one entry in each list for each"
        )
    windows = map(Window._make, zip(*columns, strict=True))
    fitted = (
        adaptive_window(extent, window.bins) if window.bins > 0 else window
        for window, extent in zip(windows, extents, strict=True)
    )
    return Pooling(axes, tuple(fitted), ceil_mode)


def _decode_divisor(divisor: int | None, padded: bool) -> Divisor:
    if divisor is not None:
        return divisor
    return "padded" if padded else "real"


def _encode_nodata(nodata: Nodata) -> Nodata:
    """Stored programs hold signed 64-bit integers, so the upper half of uint64 wraps around."""
    return nodata - 2**64 if isinstance(nodata, int) and nodata >= 2**63 else nodata


def _decode_nodata(nodata: Nodata, dtype: str) -> Nodata:
    if isinstance(nodata, float) and math.isnan(nodata):
        return math.nan
    return nodata % 2**64 if isinstance(nodata, int) and dtype == "uint64" else nodata
