"""Moves of blocks between the channel axis and the spatial axes."""

from typing import Any

from poolkit._buffers import Array
from poolkit._ops.arrays import any_array
from poolkit._ops.axes import PACKED_LAYOUT, Integers, layout_letters, pooled_axes
from poolkit._ops.calls import Described, call
from poolkit._problem import PACKED_CHANNELS, Move

_LARGEST_ITEM = 16


def depth_to_space(
    x: Array, block: Integers, *, layout: str, order: str = "DCR", out: Array | None = None
) -> Array:
    """Spread groups of channels over blocks of pixels.

    >>> depth_to_space(np.arange(4).reshape(1, 1, 4), 2, layout="HWC")[..., 0]
    array([[0, 1],
           [2, 3]])

    With block B and C output channels, output (c, y*B + i, x*B + j) reads channel (i*B + j)*C + c in order
    "DCR" (TensorFlow's), and c*B*B + i*B + j in order "CRD" (PyTorch's pixel_shuffle).
    """
    return call(_move, x, out, block, layout, order, True)


def space_to_depth(
    x: Array, block: Integers, *, layout: str, order: str = "DCR", out: Array | None = None
) -> Array:
    """Gather blocks of pixels into channels: the inverse of `depth_to_space`.

    >>> space_to_depth(np.arange(4).reshape(2, 2, 1), 2, layout="HWC")
    array([[[0, 1, 2, 3]]])
    """
    return call(_move, x, out, block, layout, order, False)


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
    blocks = spatial.positive("block", block)
    channel_axis = letters.index("C")
    packed = layout.upper() == PACKED_LAYOUT

    volume = 1
    for rank, axis in enumerate(spatial.axes):
        volume *= blocks[rank]
        if not to_space and shape[axis] % blocks[rank] != 0:
            raise ValueError(
                f"block {blocks[rank]} does not divide axis {axis} of length {shape[axis]}; "
                "crop or pad x to a multiple of it"
            )
    if to_space and shape[channel_axis] % volume != 0:
        lanes = PACKED_CHANNELS if packed else 1
        raise ValueError(
            f"block {block!r} needs a multiple of {volume * lanes} channels, but x has "
            f"{shape[channel_axis] * lanes}; change the block or the channels"
        )
    move = Move(
        to_space, channel_axis, spatial.axes, tuple(blocks), order.upper() == "DCR", packed, source.order
    )
    return source, move
