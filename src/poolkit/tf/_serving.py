"""What each of TensorFlow's ops does while poolkit is on, in terms of the native functions."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from poolkit._api.blocks import depth_to_space, space_to_depth
from poolkit._api.gradients import (
    avg_pool_grad,
    max_pool_grad,
    max_pool_grad_from_indices,
    max_pool_grad_grad,
    max_pool_grad_grad_from_indices,
)
from poolkit._api.pooling import avg_pool, max_pool, output_shape
from poolkit._dtypes import FLOAT_BITS, INTEGER_RANGES
from poolkit._geometry import Shape
from poolkit.tf import _faults
from poolkit.tf._argmax import numbered_geometry
from poolkit.tf._attributes import geometry
from poolkit.tf._node import Array, Declined, Node

Allocate = Callable[[Shape], Array]

CHANNELS_FIRST = ("NCHW", "NCDHW")
_REAL_DTYPES = (*FLOAT_BITS, *INTEGER_RANGES)

# With fewer reads than this, a stock kernel is done before a call through Python would be.
_FEWEST_READS = 1 << 16

# oneDNN keeps pace with memory for up to this overlap, but only if the channels fill its vectors.
_FEWEST_FOR_ONEDNN, _ONEDNN_OVERLAP, _ONEDNN_LANES = 1 << 21, 8, 16


def serve(node: Node, inputs: Sequence[Array], allocate: Allocate) -> None:
    """Computes a node's outputs. Invalid arguments raise `ValueError`, `TypeError` or `IndexError`."""
    if node.op.endswith("V2"):
        *inputs, ksize, strides = inputs
        node = node._replace(ksize=tuple(ksize.tolist()), strides=tuple(strides.tolist()))
    OPS[node.op].serve(node, allocate, *inputs)


def _max(node: Node, allocate: Allocate, x: Array) -> None:
    windows, shape = _windows(node, x.shape)
    # NaN reaches the result, which is less to look through than the input.
    _faults.check_finite(node, max_pool(x, **windows, nodata=_skipped(node), out=allocate(shape)))
    if node.is_onednn:
        allocate((0,))  # the workspace, which nothing reads


def _max_grad(node: Node, allocate: Allocate, x: Array, y: Array, dy: Array) -> None:
    windows, shape = _windows(node, x.shape)
    _check_shape("orig_output", y, shape)
    _faults.check_finite(node, x)
    max_pool_grad(x, dy, **windows, nodata=_skipped(node), out=allocate(x.shape))


def _max_grad_grad(node: Node, allocate: Allocate, x: Array, y: Array, ddx: Array) -> None:
    windows, shape = _windows(node, x.shape)
    _check_shape("orig_output", y, shape)
    _faults.check_finite(node, x)
    max_pool_grad_grad(x, ddx, **windows, nodata=_skipped(node), out=allocate(shape))


def _argmax(node: Node, allocate: Allocate, x: Array) -> None:
    windows, shape = _windows(node, x.shape)
    _faults.check_normal(node, x)
    y, argmax = allocate(shape), allocate(shape)
    wide = argmax if argmax.dtype == np.int64 else np.empty(shape, np.int64)
    max_pool(x, **windows, return_indices=True, out=(y, wide))
    _faults.check_finite(node, y)
    if wide is not argmax:
        argmax[...] = wide


def _argmax_grad(node: Node, allocate: Allocate, x: Array, dy: Array, argmax: Array) -> None:
    windows, shape = _windows(node, x.shape)
    _check_shape("argmax", argmax, shape)
    if argmax.min() < 0:
        raise IndexError("argmax holds a negative index")
    max_pool_grad_from_indices(dy, argmax, x.shape, axes=windows["axes"], out=allocate(x.shape))


def _argmax_grad_grad(node: Node, allocate: Allocate, x: Array, ddx: Array, argmax: Array) -> None:
    windows, shape = _windows(node, x.shape)
    _check_shape("grad", ddx, x.shape)
    _check_shape("argmax", argmax, shape)
    max_pool_grad_grad_from_indices(ddx, argmax, axes=windows["axes"], out=allocate(shape))


def _mean(node: Node, allocate: Allocate, x: Array) -> None:
    windows, shape = _windows(node, x.shape)
    _faults.check_summable(node, x)
    avg_pool(x, **windows, out=allocate(shape))


def _mean_grad(node: Node, allocate: Allocate, orig_input_shape: Array, dy: Array) -> None:
    size = tuple(orig_input_shape.tolist())
    windows, shape = _windows(node, size)
    _check_shape("grad", dy, shape)
    avg_pool_grad(dy, size, **windows, out=allocate(size))


def _move(node: Node, allocate: Allocate, x: Array) -> None:
    _check_size(node, x.shape)
    if x.ndim != len(node.data_format):
        raise ValueError(f"input has shape {x.shape}, which does not fit {node.data_format}")
    block, to_space = node.block_size, node.op == "DepthToSpace"
    factors = {"N": 1, "C": block**2, "H": block, "W": block}
    shape = tuple(
        extent // factors[letter] if (letter == "C") == to_space else extent * factors[letter]
        for letter, extent in zip(node.data_format, x.shape, strict=True)
    )
    (depth_to_space if to_space else space_to_depth)(x, block, layout=node.data_format, out=allocate(shape))


def _windows(node: Node, shape: Shape) -> tuple[dict[str, Any], Shape]:
    """Returns the native keywords and the pooled shape, or declines the call."""
    _check_size(node, shape)
    translated = _translated(node, shape)
    _faults.check_attributes(node, shape)
    return translated


def _check_size(node: Node, shape: Shape) -> None:
    """Declines a small call, if there is a stock kernel to take it."""
    size = math.prod(shape)
    overlap = math.prod(node.ksize) / max(math.prod(node.strides), 1)
    if node.is_onednn:
        channels = max(shape[node.data_format.index("C")], 1)
        if size * max(overlap / _ONEDNN_OVERLAP, 1) * max(_ONEDNN_LANES / channels, 1) < _FEWEST_FOR_ONEDNN:
            raise Declined("a small tensor for oneDNN")
        # poolkit would only keep pace too, and must also look through the values for TensorFlow's faults.
        fills_vectors = channels >= _ONEDNN_LANES and node.data_format not in CHANNELS_FIRST
        if fills_vectors and overlap <= _ONEDNN_OVERLAP and not node.op.endswith("Grad"):
            raise Declined("as fast in oneDNN")
        return
    if not node.has_stock_kernel or size * max(overlap, 1) >= _FEWEST_READS:
        return
    # Its stock kernel breaks ties otherwise than XLA's and ours, which should not depend on a batch's size.
    if size == 0 or node.op != "MaxPool3DGrad":
        raise Declined("a small tensor")


@functools.lru_cache(maxsize=1024)
def _translated(node: Node, shape: Shape) -> tuple[dict[str, Any], Shape]:
    attributes = shape, node.ksize, node.strides, node.padding
    if node.op.endswith("WithArgmax"):
        windows = numbered_geometry(*attributes, node.include_batch_in_index)
    else:
        windows = geometry(*attributes, node.data_format, (node.data_format,), node.explicit_paddings)
    channels = node.data_format.index("C")
    pools_channels = node.ksize[channels] != 1 or node.strides[channels] != 1
    if pools_channels and (node.op not in ("MaxPool", "MaxPoolV2") or node.padding == "EXPLICIT"):
        raise ValueError(f"{node.op} does not pool channels")
    return windows, output_shape(shape, **windows)


def _skipped(node: Node) -> float | None:
    """Returns NaN as nodata where TensorFlow has no kernel to leave NaN to, as the drop-ins skip it."""
    return math.nan if node.dtype in FLOAT_BITS and not node.has_stock_kernel else None


def _check_shape(name: str, array: Array, shape: Shape) -> None:
    if array.shape != shape:
        raise ValueError(f"{name} has shape {array.shape}, where {shape} is expected")


class Op(NamedTuple):
    serve: Callable[..., None]
    dtypes: tuple[str, ...] = tuple(FLOAT_BITS)


OPS = {
    **dict.fromkeys(["MaxPool", "MaxPoolV2", "MaxPool3D"], Op(_max, _REAL_DTYPES)),
    **dict.fromkeys(["MaxPoolGrad", "MaxPoolGradV2", "MaxPool3DGrad"], Op(_max_grad)),
    **dict.fromkeys(["MaxPoolGradGrad", "MaxPoolGradGradV2", "MaxPool3DGradGrad"], Op(_max_grad_grad)),
    "MaxPoolWithArgmax": Op(_argmax, _REAL_DTYPES),
    "MaxPoolGradWithArgmax": Op(_argmax_grad),
    "MaxPoolGradGradWithArgmax": Op(_argmax_grad_grad),
    **dict.fromkeys(["AvgPool", "AvgPool3D"], Op(_mean)),
    **dict.fromkeys(["AvgPoolGrad", "AvgPool3DGrad"], Op(_mean_grad)),
    **dict.fromkeys(["DepthToSpace", "SpaceToDepth"], Op(_move, (*_REAL_DTYPES, "complex64", "complex128"))),
}
