"""Reading and writing at the caller's indices."""

import math
from collections.abc import Sequence
from typing import Literal

from poolkit._geometry import Window, ceil_divide, with_extents
from poolkit._kernels.reducers.picks import Convert, ElementAtIndex, Fill
from poolkit._kernels.schedules.scatter import CollectSources, LinkSources, ScatterInBands
from poolkit._lang import CACHE_LINE, unsigned
from poolkit._plan import passes, precision
from poolkit._plan.dimensions import make_job
from poolkit._plan.draft import Array, Draft, Parameters, position_type
from poolkit._problem import Gather, Scatter

# A band should stay in the second-level cache, and be so much wider than a window that few sources miss it.
_BAND_BYTES, _BAND_WINDOWS = 256 << 10, 4


def anchored(array: Array, axes: Sequence[int], like: Array) -> Array:
    """The array's first position along `axes`, repeated to another array's shape."""
    return array._replace(shape=like.shape, strides=with_extents(array.strides, axes, [0] * len(axes)))


def plan_gather(draft: Draft, operation: Gather) -> None:
    bits = unsigned(8 * draft.layouts[0].itemsize)
    source, indices, result = draft.array(0, bits), draft.array(1), draft.array(2, bits)
    rank, parameters = _flat_axis(source, 1, operation.axes)
    parameters["positions"] = _positions(source, operation.axes)
    sources = [indices, anchored(source, operation.axes, result)]
    reducer = ElementAtIndex(indices.type, bits, rank)
    passes.run(draft, make_job(reducer, sources, [result], {}, parameters, folds=False))


def plan_scatter(draft: Draft, operation: Scatter) -> None:
    element = None if operation.adds else unsigned(8 * draft.layouts[0].itemsize)
    values, result = draft.array(0, element), draft.array(2, element)
    scatter(draft, values, draft.array(1), result, operation.axes, adds=operation.adds)


def scatter(
    draft: Draft,
    values: Array,
    indices: Array,
    result: Array,
    axes: Sequence[int],
    *,
    adds: bool,
    window: Window | None = None,
) -> None:
    """With the `window` of the first of the axes, each index lies in its own window, and order is free."""
    if 0 in values.shape:
        _fill(draft, result, 0)
    elif draft.target.is_gpu:
        _scatter_by_lists(draft, values, indices, result, axes, adds=adds)
    elif adds and result.type.is_half:
        totals = draft.temporary(
            precision.float_total(result.type, result.type, 1), result.shape, result.order
        )
        _scatter_in_bands(draft, (values, indices, totals), axes, window, adds=adds)
        passes.run(
            draft, make_job(Convert(totals.type, result.type), [totals], [result], {}, {}, folds=False)
        )
    else:
        _scatter_in_bands(draft, (values, indices, result), axes, window, adds=adds)


def _fill(draft: Draft, array: Array, number: int) -> None:
    passes.run(draft, make_job(Fill(array.type, number), [array], [array], {}, {}, folds=False))


def _positions(array: Array, axes: Sequence[int]) -> int:
    return math.prod(array.shape[axis] for axis in axes)


def _flat_axis(array: Array, operand: int, axes: Sequence[int]) -> tuple[int, Parameters]:
    """The pooled axes, merged where their strides allow: how many are left, and their parameters."""
    kept = [(1, 0)]
    for axis in axes:
        extent, stride = array.shape[axis], array.strides[axis]
        if extent > 1 and (kept[-1][0] == 1 or kept[-1][1] == extent * stride):
            kept[-1] = (kept[-1][0] * extent, stride)
        elif extent > 1:
            kept.append((extent, stride))
    parameters: Parameters = {}
    for number, (extent, stride) in enumerate(kept):
        parameters |= {
            ("indexed extent", operand, number): extent,
            ("indexed stride", operand, number): stride,
        }
    return len(kept), parameters


def _describe(
    arrays: Sequence[Array], axes: Sequence[int], planes: Sequence[int]
) -> tuple[tuple[int, ...], Parameters]:
    parameters: Parameters = {
        "sources": _positions(arrays[0], axes),
        "positions": _positions(arrays[2], axes),
    }
    ranks = []
    for operand, array in enumerate(arrays):
        rank, flat = _flat_axis(array, operand, axes)
        strides = [array.strides[axis] for axis in planes] or [0]
        parameters |= flat | {("stride", operand, number): stride for number, stride in enumerate(strides)}
        ranks.append(rank)
    return tuple(ranks), parameters


def _planes(result: Array, axes: Sequence[int]) -> list[int]:
    return [axis for axis in result.order if axis not in axes and result.shape[axis] > 1]


def _scatter_in_bands(
    draft: Draft, arrays: Sequence[Array], axes: Sequence[int], window: Window | None, *, adds: bool
) -> None:
    values, indices, result = arrays
    planes, size = _planes(result, axes), result.type.size
    ranks, parameters = _describe(arrays, axes, planes)
    *outer, last = [result.shape[axis] for axis in planes] or [1]
    across = [bool(planes) and array.strides[planes[-1]] == array.type.size for array in arrays]
    along = [
        ranks[number] == 1 and parameters["indexed stride", number, 0] == array.type.size
        for number, array in enumerate(arrays)
    ]
    consecutive: Literal["positions", "planes"] | None = (
        "planes" if across[2] else "positions" if along[2] else None
    )
    dense = all(across if across[2] else along)
    bands, banding = _bands(values, result, axes, window, size * (last if consecutive == "planes" else 1))
    # Threads should not share cache lines.
    line = CACHE_LINE // size
    bundle = (
        ceil_divide(last, line * ceil_divide(8, math.prod(outer) * bands)) * line
        if consecutive == "planes"
        else 1
    )
    parameters |= banding | {"bundle": bundle, "last extent": last}
    total = result.type if adds else None
    kernel = ScatterInBands(
        values.type, indices.type, total, ranks, len(outer) + 1, consecutive, dense, bands > 1, window is None
    )
    draft.launch(kernel, arrays, parameters, [*outer, bands, ceil_divide(last, bundle)], effort=4)


def _bands(
    values: Array, result: Array, axes: Sequence[int], window: Window | None, position_bytes: int
) -> tuple[int, Parameters]:
    """How many a plane has. A sum's order depends on that, so it must not depend on the threads."""
    rows, sources = result.shape[axes[0]], _positions(values, axes)
    row, source_row = _positions(result, axes[1:]), _positions(values, axes[1:])
    least = max(_BAND_WINDOWS * window.span, _BAND_BYTES // (row * position_bytes)) if window else rows
    if not window or window.bins or rows < 2 * least:
        return 1, {"band": rows * row, "band of sources": 0, "sources before": 0, "sources tried": sources}
    windows = ceil_divide(rows, rows // least * window.stride)
    before = (window.span - 1 - window.before) // window.stride
    tried = before + windows + ceil_divide(window.before, window.stride)
    return ceil_divide(rows, windows * window.stride), {
        "band": windows * window.stride * row,
        "band of sources": windows * source_row,
        "sources before": before * source_row,
        "sources tried": tried * source_row,
    }


def _scatter_by_lists(
    draft: Draft, values: Array, indices: Array, result: Array, axes: Sequence[int], *, adds: bool
) -> None:
    planes = _planes(result, axes)
    flat = sum(result.order.index(plane) < result.order.index(axes[-1]) for plane in planes)
    position = position_type(math.prod(values.shape), math.prod(result.shape))
    order = [
        *planes[:flat],
        *(axis for axis in range(len(result.shape)) if axis not in planes),
        *planes[flat:],
    ]
    heads, links = (draft.temporary(position, array.shape, order) for array in (result, values))
    _fill(draft, heads, -1)
    arrays = (values, indices, result, heads, links)
    ranks, parameters = _describe(arrays, axes, planes)
    total = precision.float_total(result.type, result.type, 1) if adds else None
    for kind, array in ((LinkSources, values), (CollectSources, result)):
        grid = [result.shape[axis] for axis in planes]
        grid.insert(flat, _positions(array, axes))
        kernel = kind(values.type, indices.type, total, ranks, len(planes), position, flat)
        draft.launch(kernel, arrays, parameters, grid)
