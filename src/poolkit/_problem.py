"""The frozen description of a call: an operation, and the arrays that it reads and writes.

Every operation has an `order`, the memory order of the results that are allocated for it. A `size` holds
the extents of the pooled axes before pooling. A *tap* is a position inside a window, numbered in row-major
order; an *index* is a row-major position among the pooled axes of the input. Both use all ones for "none".
"""

from typing import Literal, NamedTuple

from poolkit._geometry import Pooling, Shape

Order = tuple[int, ...]

# The number of real elements, that number plus declared padding, or a constant (1 for a sum).
Divisor = Literal["real", "padded"] | int

# NaN is always the `math.nan` object, which tuples compare by identity, so that plans are found again.
Nodata = int | float | None

# The lanes of NCHW_VECT_C.
PACKED_CHANNELS = 4

# From this size on, a CPU's plan depends on whether a result starts at a cache line.
LARGE_RESULT_BYTES = 4 << 20


class Extremum(NamedTuple):
    """x -> the largest or smallest element of each window, as any of "values", "indices" and "taps"."""

    pooling: Pooling
    largest: bool
    nodata: Nodata
    results: tuple[str, ...]
    order: Order


class Pick(NamedTuple):
    """(x, taps) -> each window's element at its tap."""

    pooling: Pooling
    order: Order


class SpreadPick(NamedTuple):
    """(dy, taps) -> dx: the transpose of Pick."""

    pooling: Pooling
    size: Shape
    order: Order


class Total(NamedTuple):
    """x -> each window's sum over its divisor."""

    pooling: Pooling
    divisor: Divisor
    nodata: Nodata
    dtype: str
    order: Order


class SpreadTotal(NamedTuple):
    """dy -> dx: the transpose of a Total without nodata."""

    pooling: Pooling
    divisor: Divisor
    size: Shape
    dtype: str
    order: Order


class Norm(NamedTuple):
    """x -> each window's Lp norm, for a finite `power` above 0 or infinity."""

    pooling: Pooling
    power: float
    order: Order


class Mode(NamedTuple):
    """x -> each window's most frequent element, the smallest of them in a tie."""

    pooling: Pooling
    nodata: Nodata
    order: Order


class Gather(NamedTuple):
    """(x, indices) -> the element at each index."""

    axes: tuple[int, ...]
    order: Order


class Scatter(NamedTuple):
    """(dy, indices) -> dx: the transpose of Gather. Unless it `adds`, the last of repeated indices wins."""

    axes: tuple[int, ...]
    size: Shape
    order: Order
    adds: bool = True


class Move(NamedTuple):
    """x -> x with blocks moved from channels to space, or back. `packed` marks NCHW_VECT_C."""

    to_space: bool
    channel_axis: int
    axes: tuple[int, ...]
    blocks: tuple[int, ...]
    blocks_first: bool  # DCR; otherwise CRD
    packed: bool
    order: Order


Operation = Extremum | Pick | SpreadPick | Total | SpreadTotal | Norm | Mode | Gather | Scatter | Move


class Layout(NamedTuple):
    """All that a plan may know of an array. Strides and alignment are in bytes."""

    shape: Shape
    strides: tuple[int, ...]
    dtype: str
    itemsize: int
    alignment: int


class Problem(NamedTuple):
    kind: type  # Named tuples of different classes compare equal when their fields do.
    operation: Operation
    inputs: tuple[Layout, ...]
    results: tuple[Layout, ...]
