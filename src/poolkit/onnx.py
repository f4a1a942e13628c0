"""ONNX's pooling operators, for `onnx.reference.ReferenceEvaluator(model, new_ops=poolkit.onnx.OPS)`.

The evaluator finds an operator by its class's name, and passes every attribute of the newest opset, with its
default or None where the node has none. Older opsets only lack attributes, so one class serves them all.
"""

import math
from typing import Any

import numpy as np
from onnx.reference.op_run import OpRun

from poolkit._api.blocks import depth_to_space, space_to_depth
from poolkit._api.gradients import max_unpool
from poolkit._api.pooling import adaptive_avg_pool, adaptive_max_pool, avg_pool, lp_pool, max_pool
from poolkit._arrays import Array
from poolkit._geometry import Shape

__all__ = ["OPS"]

_AUTO_PADS = ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")


class MaxPool(OpRun):
    def _run(self, x: Array, *, storage_order: int, **attributes: Any) -> tuple[Array, ...]:
        geometry = _geometry(x, **attributes)
        if storage_order not in (0, 1):
            raise ValueError(f"storage_order is {storage_order}; use 0 for row-major or 1 for column-major")
        if len(self.output) == 1 or not self.output[1]:
            # An unnamed output is still handed back, and never read.
            return (max_pool(x, **geometry),) * len(self.output)
        y, indices = max_pool(x, **geometry, return_indices=True)
        return y, _flat_indices(indices, x.shape, column_major=storage_order == 1)


class AveragePool(OpRun):
    def _run(self, x: Array, *, count_include_pad: int, **attributes: Any) -> tuple[Array]:
        geometry = _geometry(x, **attributes)
        # ONNX's own test cases count ceil_mode's overhang as padding; the native option does not.
        divisor = math.prod(geometry["window"]) if count_include_pad else None
        return (avg_pool(x, **geometry, divisor=divisor),)


class LpPool(OpRun):
    def _run(self, x: Array, *, p: float, **attributes: Any) -> tuple[Array]:
        return (lp_pool(x, **_geometry(x, **attributes), p=p),)


class GlobalMaxPool(OpRun):
    def _run(self, x: Array) -> tuple[Array]:
        return (adaptive_max_pool(x, 1, axes=_spatial_axes(x)),)


class GlobalAveragePool(OpRun):
    def _run(self, x: Array) -> tuple[Array]:
        return (adaptive_avg_pool(x, 1, axes=_spatial_axes(x)),)


class GlobalLpPool(OpRun):
    def _run(self, x: Array, *, p: float) -> tuple[Array]:
        return (lp_pool(x, x.shape[2:], axes=_spatial_axes(x), p=p),)


class MaxUnpool(OpRun):
    def _run(self, x: Array, indices: Array, output_shape: Array = None, **attributes: Any) -> tuple[Array]:
        geometry = _geometry(x, **attributes)
        shape = _unpooled_shape(x.shape, geometry) if output_shape is None else output_shape.tolist()
        # The indices run over the whole tensor, so every axis counts as pooled, unless it is empty.
        axes = [axis for axis in range(x.ndim) if axis >= 2 or x.shape[axis] > 0]
        return (max_unpool(x, indices, shape, axes=axes),)


class DepthToSpace(OpRun):
    def _run(self, x: Array, *, blocksize: int, mode: str = "DCR") -> tuple[Array]:
        return (depth_to_space(x, blocksize, layout="NCHW", order=mode),)


class SpaceToDepth(OpRun):
    def _run(self, x: Array, *, blocksize: int, mode: str = "DCR") -> tuple[Array]:
        return (space_to_depth(x, blocksize, layout="NCHW", order=mode),)


OPS = [
    MaxPool,
    AveragePool,
    LpPool,
    GlobalMaxPool,
    GlobalAveragePool,
    GlobalLpPool,
    MaxUnpool,
    DepthToSpace,
    SpaceToDepth,
]


def _spatial_axes(x: Array) -> range:
    if x.ndim < 3:
        raise ValueError(f"X has shape {x.shape}; give it a batch, a channel and at least one spatial axis")
    return range(2, x.ndim)


def _geometry(
    x: Array,
    *,
    kernel_shape: list[int],
    strides: list[int] | None,
    pads: list[int] | None,
    dilations: list[int] | None = None,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
) -> dict[str, Any]:
    """Translates ONNX's attributes to the keywords of the native functions."""
    axes = _spatial_axes(x)
    rank = len(axes)
    if auto_pad not in _AUTO_PADS:
        raise ValueError(f"auto_pad is {auto_pad!r}; use one of {_AUTO_PADS}")
    margins = _entries("pads", pads, 2 * rank, least=0)
    explicit = auto_pad == "NOTSET"
    if any(margins) and not explicit:
        raise ValueError(f"pads is {pads} and auto_pad is {auto_pad!r}; give one of them")
    return {
        "window": _entries("kernel_shape", kernel_shape, rank, least=1),
        "stride": _entries("strides", strides, rank, least=1),
        "dilation": _entries("dilations", dilations, rank, least=1),
        "padding": list(zip(margins[:rank], margins[rank:], strict=True)) if explicit else auto_pad,
        # Under auto_pad, the specification's output sizes are the same with and without it.
        "ceil_mode": explicit and bool(ceil_mode),
        "axes": axes,
    }


def _entries(name: str, values: list[int] | None, count: int, *, least: int) -> list[int]:
    """Checks an attribute's values. If it has none, each defaults to `least`."""
    if not values:
        return [least] * count
    if len(values) != count or min(values) < least:
        raise ValueError(f"{name} is {values}; give {count} values of {least} or more")
    return values


def _unpooled_shape(shape: Shape, geometry: dict[str, Any]) -> list[int]:
    along = zip(shape[2:], geometry["window"], geometry["stride"], geometry["padding"], strict=True)
    return [*shape[:2], *[(count - 1) * stride + window - sum(pads) for count, window, stride, pads in along]]


def _flat_indices(indices: Array, shape: Shape, *, column_major: bool) -> Array:
    """Converts positions in a plane to positions in the whole tensor. -1 stays -1."""
    extents = shape[2:]
    found = indices >= 0
    if column_major:
        indices = np.ravel_multi_index(np.unravel_index(indices * found, extents), extents, order="F")
    planes = np.arange(shape[0] * shape[1], dtype=np.int64).reshape(shape[:2] + (1,) * len(extents))
    return np.where(found, indices + planes * math.prod(extents), -1)
