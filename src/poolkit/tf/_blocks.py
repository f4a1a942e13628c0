"""Block moves, in TensorFlow's channel order."""

from collections.abc import Callable

from poolkit._api.arrays import any_array
from poolkit._api.blocks import depth_to_space, space_to_depth
from poolkit._api.scalars import integer
from poolkit._arrays import Array
from poolkit.tf._attributes import PLANE_FORMATS, parse_format


def DepthToSpace(input: Array, block_size: int, data_format: str = "NHWC", name: str | None = None) -> Array:
    """Spreads groups of channels over square blocks of pixels, `block_size` on a side.

    >>> DepthToSpace(np.arange(4).reshape(1, 1, 1, 4), 2)[0, :, :, 0]
    array([[0, 1],
           [2, 3]])
    """
    return _move(depth_to_space, input, block_size, data_format)


def SpaceToDepth(input: Array, block_size: int, data_format: str = "NHWC", name: str | None = None) -> Array:
    """Gathers square blocks of pixels into channels. It is the inverse of `DepthToSpace`.

    >>> SpaceToDepth(np.arange(4).reshape(1, 2, 2, 1), 2)
    array([[[[0, 1, 2, 3]]]])
    """
    return _move(space_to_depth, input, block_size, data_format)


def _move(move: Callable[..., Array], input: Array, block_size: int, data_format: str) -> Array:
    source = any_array("input", input)
    layout = parse_format(source.shape, data_format, PLANE_FORMATS)
    return move(source.array, integer("block_size", block_size, least=2), layout=layout, order="DCR")
