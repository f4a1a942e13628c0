"""Moves of blocks between the channel axis and the spatial axes."""

from typing import Any

from poolkit._api.arrays import any_array
from poolkit._api.axes import PACKED_LAYOUT, Integers, layout_letters, pooled_axes
from poolkit._api.calls import Described, call
from poolkit._arrays import Array
from poolkit._ops.depth_space import DepthSpace

_LARGEST_ITEM = 16


def depth_to_space(
    x: Array, block: Integers, *, layout: str, order: str = "DCR", out: Array | None = None
) -> Array:
    """Spreads groups of channels over blocks of pixels, so that the image grows and the channels shrink.

    >>> depth_to_space(np.arange(4).reshape(1, 1, 4), 2, layout="HWC")[..., 0]
    array([[0, 1],
           [2, 3]])

    - `block` is the side of a block: an integer, or one for each spatial axis.
    - `layout` names the axes, such as `"NCHW"`, and must have a `C`.
    - `order` says how the channels are grouped. With block `B` and `C` output channels, output `(c, y*B + i,
      x*B + j)` reads channel `(i*B + j)*C + c` in order `"DCR"` (TensorFlow's), and channel `c*B*B + i*B + j`
      in order `"CRD"` (PyTorch's `pixel_shuffle`).
    - `out` is an array to fill and return.
    """
    return call(_move, (x,), out, block, layout, order, True)


def space_to_depth(
    x: Array, block: Integers, *, layout: str, order: str = "DCR", out: Array | None = None
) -> Array:
    """Gathers blocks of pixels into channels. It is the inverse of `depth_to_space`.

    >>> space_to_depth(np.arange(4).reshape(2, 2, 1), 2, layout="HWC")
    array([[[0, 1, 2, 3]]])

    `block` must divide the spatial extents. All arguments are as in `depth_to_space`.
    """
    return call(_move, (x,), out, block, layout, order, False)


def _move(x: Any, block: Any, layout: Any, order: Any, to_space: bool) -> Described:
    source = any_array("x", x)
    shape = source.shape
    itemsize = source.array.itemsize
    if not 1 <= itemsize <= _LARGEST_ITEM:
        raise TypeError(f"x has dtype {source.dtype} of {itemsize} bytes; use one of 1 to {_LARGEST_ITEM}")
    letters = layout_letters(shape, layout)
    if "C" not in letters:
        raise ValueError(f"layout {layout!r} has no channel axis; add one of length 1 and name it C")
    if not isinstance(order, str) or order.upper() not in ("DCR", "CRD"):
        error = ValueError if isinstance(order, str) else TypeError
        raise error(f'order is {order!r}; use "DCR" or "CRD"')
    spatial = pooled_axes(shape, layout, None)
    blocks, packed = tuple(spatial.positive("block", block)), layout.upper() == PACKED_LAYOUT
    blocks_first = order.upper() == "DCR"
    return DepthSpace(
        to_space, letters.index("C"), spatial.axes, blocks, blocks_first, packed, source.order
    ), [source]
