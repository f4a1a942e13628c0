"""The calls on which TensorFlow's CPU kernels have a fault, and which are therefore left to them.

poolkit would give the right result there. But a trained model must give what it gave before `enable()`.
"""

# ml_dtypes has no annotations.
# mypy: allow-untyped-calls

import math

import ml_dtypes

from poolkit._api.pooling import lp_pool
from poolkit._dtypes import FLOAT_BITS
from poolkit._geometry import Shape
from poolkit.tf._node import Array, Declined, Node


def check_attributes(node: Node, shape: Shape) -> None:
    """Declines what TensorFlow's plain kernels get wrong whatever the values are."""
    if not node.has_stock_kernel or node.is_onednn:
        return
    if node.op.startswith("Avg") and FLOAT_BITS[node.dtype] == 16:
        raise Declined("a sum in 16 bits")
    if "3D" in node.op and node.padding == "SAME":
        # The last window may end short of the data. TensorFlow then centres the windows, in 3-D alone.
        for extent, size, stride in zip(shape, node.ksize, node.strides, strict=True):
            if (extent - 1) % stride + 1 - size >= 2:
                raise Declined("negative padding")


def check_finite(node: Node, array: Array) -> None:
    """Declines NaN and infinities, which each of TensorFlow's max kernels treats in a way of its own."""
    if _has_stock_floats(node) and not math.isfinite(_largest_magnitude(array)):
        raise Declined("NaN or infinity")


def check_summable(node: Node, x: Array) -> None:
    """Declines values whose sum may overflow. In 3-D, TensorFlow also takes some of those for padding."""
    if not _has_stock_floats(node):
        return
    largest = _largest_magnitude(x)
    if not math.isfinite(largest):
        raise Declined("NaN or infinity")
    if largest >= float(ml_dtypes.finfo(x.dtype).max) / (2 * math.prod(node.ksize)):
        raise Declined("a sum that may overflow")


def check_normal(node: Node, x: Array) -> None:
    """Declines subnormal numbers, which tie with zero for TensorFlow, and so have other indices."""
    if _has_stock_floats(node) and node.dtype != "float16":
        # Only their bits are safe to compare: TensorFlow has told this thread to read them as zero.
        bits = x.view(f"u{x.itemsize}") << 1
        bits -= 1
        if bits.min() < (2 << ml_dtypes.finfo(x.dtype).nmant) - 1:
            raise Declined("subnormal numbers")


def _has_stock_floats(node: Node) -> bool:
    return node.has_stock_kernel and node.dtype in FLOAT_BITS


def _largest_magnitude(array: Array) -> float:
    """Returns the largest magnitude in an array, or NaN if any element is NaN."""
    return float(lp_pool(array.reshape(-1), array.size, p=math.inf)[0])
