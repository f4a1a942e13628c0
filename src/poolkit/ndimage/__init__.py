"""The box filters of `scipy.ndimage`, for any array that poolkit serves. SciPy is not needed.

>>> median_filter(np.array([2, 3, 90, 4, 5]), 3)
array([2, 3, 4, 5, 5])
"""

from typing import Any

from poolkit._api.axes import Integers
from poolkit._api.scalars import integer, real
from poolkit._arrays import Array
from poolkit.ndimage._box import Modes, box_along, box_of_ranks, separable_box
from poolkit.ndimage._filters import average, select, source_of

__all__ = [
    "maximum_filter",
    "maximum_filter1d",
    "median_filter",
    "minimum_filter",
    "minimum_filter1d",
    "percentile_filter",
    "rank_filter",
    "uniform_filter",
    "uniform_filter1d",
]


def maximum_filter(
    input: Array,
    size: Integers | None = None,
    footprint: Array | None = None,
    output: Any = None,
    mode: Modes = "reflect",
    cval: float = 0.0,
    origin: Integers = 0,
    *,
    axes: Integers | None = None,
) -> Array:
    """The largest element of the box around each element."""
    source = source_of(input)
    box = separable_box(source.shape, size, footprint, mode, origin, axes)
    return select(source, box, box.taps - 1, cval, output)


def minimum_filter(
    input: Array,
    size: Integers | None = None,
    footprint: Array | None = None,
    output: Any = None,
    mode: Modes = "reflect",
    cval: float = 0.0,
    origin: Integers = 0,
    *,
    axes: Integers | None = None,
) -> Array:
    """The smallest element of the box around each element."""
    source = source_of(input)
    return select(source, separable_box(source.shape, size, footprint, mode, origin, axes), 0, cval, output)


def uniform_filter(
    input: Array,
    size: Integers = 3,
    output: Any = None,
    mode: Modes = "reflect",
    cval: complex = 0.0,
    origin: Integers = 0,
    *,
    axes: Integers | None = None,
) -> Array:
    """The mean of the box around each element. An integer result is rounded once, half to even."""
    source = source_of(input)
    return average(source, separable_box(source.shape, size, None, mode, origin, axes), cval, output)


def maximum_filter1d(
    input: Array,
    size: int,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: float = 0.0,
    origin: int = 0,
) -> Array:
    """`maximum_filter` along one axis."""
    source = source_of(input)
    box = box_along(source.shape, size, axis, mode, origin)
    return select(source, box, box.taps - 1, cval, output)


def minimum_filter1d(
    input: Array,
    size: int,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: float = 0.0,
    origin: int = 0,
) -> Array:
    """`minimum_filter` along one axis."""
    source = source_of(input)
    return select(source, box_along(source.shape, size, axis, mode, origin), 0, cval, output)


def uniform_filter1d(
    input: Array,
    size: int,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: complex = 0.0,
    origin: int = 0,
) -> Array:
    """`uniform_filter` along one axis."""
    source = source_of(input)
    return average(source, box_along(source.shape, size, axis, mode, origin), cval, output)


def median_filter(
    input: Array,
    size: Integers | None = None,
    footprint: Array | None = None,
    output: Any = None,
    mode: Modes = "reflect",
    cval: float = 0.0,
    origin: Integers = 0,
    *,
    axes: Integers | None = None,
) -> Array:
    """The middle element of the box around each element. Of two, it is the larger and not their mean."""
    source = source_of(input)
    box = box_of_ranks(source.shape, size, footprint, mode, origin, axes)
    return select(source, box, box.taps // 2, cval, output)


def percentile_filter(
    input: Array,
    percentile: float,
    size: Integers | None = None,
    footprint: Array | None = None,
    output: Any = None,
    mode: Modes = "reflect",
    cval: float = 0.0,
    origin: Integers = 0,
    *,
    axes: Integers | None = None,
) -> Array:
    """The element that has this share of its box below it. A negative percentile counts down from 100."""
    source, share = source_of(input), real("percentile", percentile)
    if not -100 <= share <= 100:
        raise ValueError(f"percentile is {percentile!r}; use a number from -100 to 100")
    box = box_of_ranks(source.shape, size, footprint, mode, origin, axes)
    below = int(box.taps * (share + 100 if share < 0 else share) / 100)
    return select(source, box, min(below, box.taps - 1), cval, output)


def rank_filter(
    input: Array,
    rank: int,
    size: Integers | None = None,
    footprint: Array | None = None,
    output: Any = None,
    mode: Modes = "reflect",
    cval: float = 0.0,
    origin: Integers = 0,
    *,
    axes: Integers | None = None,
) -> Array:
    """The element at this index of its sorted box: 0 is the smallest, and -1 the largest."""
    source = source_of(input)
    box = box_of_ranks(source.shape, size, footprint, mode, origin, axes)
    index = integer("rank", rank, least=-box.taps, most=box.taps - 1)
    return select(source, box, index % box.taps, cval, output)
