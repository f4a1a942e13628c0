"""Recognises the gradient of a windowed sum, which has no primitive of its own.

JAX spaces the incoming gradient out with zeros, and sums that at stride 1. Spreading it directly spares an
array the size of the input.
"""

import functools
import math
from typing import Any

from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo

from poolkit._api.gradients import avg_pool_grad
from poolkit._api.pooling import output_shape
from poolkit._geometry import extents_of
from poolkit.jax._serving import Server


def as_gradient(total: Server, operand: Any, size: tuple[int, ...]) -> tuple[Server, Any] | None:
    """Restates a sum as a gradient of the shape `size`, and returns that with its operand.

    It is None if the sum is not such a gradient.
    """
    pad, geometry = operand.owner, total.geometry
    if not isinstance(pad, stablehlo.PadOp) or not _is_zero(pad.padding_value):
        return None
    if any(stride != 1 for stride in geometry["stride"]) or any(map(any, geometry["padding"])):
        return None
    edges = list(zip(pad.edge_padding_low, pad.edge_padding_high, pad.interior_padding, strict=True))
    if any(any(edge) for axis, edge in enumerate(edges) if axis not in total.axes):
        return None
    strides, padding = [], []
    for axis, window, dilation in zip(total.axes, geometry["window"], geometry["dilation"], strict=True):
        (low, high, between), reach = edges[axis], (window - 1) * dilation
        if low > reach or 0 in pad.operand.type.shape:
            return None
        strides.append(between + 1)
        padding.append((reach - low, max(reach - high, 0)))
    forward: dict[str, Any] = geometry | {"stride": strides, "padding": padding}
    if output_shape(size, **forward) != tuple(pad.operand.type.shape):
        return None
    # A device may hold only part of the other axes.
    spread = functools.partial(avg_pool_grad, size=extents_of(size, total.axes), divisor=1, **forward)
    reads = math.prod([*pad.operand.type.shape, *geometry["window"]])
    return Server(spread, forward, math.prod(size), reads), pad.operand


def _is_zero(value: Any) -> bool:
    if not isinstance(value.owner, stablehlo.ConstantOp):
        return False
    return bool(ir.FloatAttr(ir.DenseElementsAttr(value.owner.value).get_splat_value()).value == 0)
