"""The descriptions of arrays that the layers pass to each other."""

from typing import Any, NamedTuple

from poolkit._geometry import Shape

# Arrays of all libraries share `shape` and `itemsize`, and no base class.
Array = Any

# From this size on, a CPU's plan depends on whether a result starts at a cache line.
LARGE_RESULT_BYTES = 4 << 20


class TensorMeta(NamedTuple):
    """All that an operation may know of an array, with the name that errors call it by."""

    name: str
    shape: Shape
    dtype: str


class Layout(NamedTuple):
    """All that a plan may know of an array. Strides and alignment are in bytes."""

    shape: Shape
    strides: tuple[int, ...]
    dtype: str
    itemsize: int
    alignment: int
