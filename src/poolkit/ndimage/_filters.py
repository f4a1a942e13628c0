"""SciPy's extreme, rank and uniform filters."""

import functools
from typing import Any

from poolkit._api.arrays import Argument
from poolkit._api.axes import Integers
from poolkit._api.scalars import integer
from poolkit._arrays import Array
from poolkit.ndimage._drop_in import Task, drop_in
from poolkit.ndimage._elements import PARTS
from poolkit.ndimage._order import extreme, percentile_rank, ranked
from poolkit.ndimage._output import parse_output, parse_output_of_sums, source_of
from poolkit.ndimage._sums import by_parts, mean
from poolkit.ndimage._window import Modes, Placement, Window, placement, placement_along, static_real


@drop_in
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
) -> Task:
    """Returns the largest element of the window around each element.

    >>> maximum_filter(np.array([2, 3, 90, 4, 5]), 3)
    array([ 3, 90, 90, 90,  5])

    - `size` gives a box, as one length or one for each axis. `footprint` instead gives any shape, as an array
      that is true at the window's taps.
    - `output` is the result's dtype, or an array to fill, which may be the input itself.
    - `mode` says what lies outside the input: `"reflect"`, `"mirror"`, `"nearest"`, `"wrap"`, or `"constant"`
      for the number `cval`.
    - `origin` shifts the window. A positive one moves it toward the start of the axis.
    - `axes` names the axes to filter, and by default all are.
    """
    source = source_of(input)
    place = placement(len(source.shape), axes, origin, mode)
    window = place.flat(size, place.footprint(size, footprint))
    return _extreme(source, window, cval, output, largest=True)


@drop_in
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
) -> Task:
    """Returns the smallest element of the window around each element.

    >>> minimum_filter(np.array([2, 3, 90, 4, 5]), 3)
    array([2, 2, 3, 4, 4])

    The arguments are as in `maximum_filter`.
    """
    source = source_of(input)
    place = placement(len(source.shape), axes, origin, mode)
    window = place.flat(size, place.footprint(size, footprint))
    return _extreme(source, window, cval, output, largest=False)


@drop_in
def uniform_filter(
    input: Array,
    size: Integers = 3,
    output: Any = None,
    mode: Modes = "reflect",
    cval: complex = 0.0,
    origin: Integers = 0,
    *,
    axes: Integers | None = None,
) -> Task:
    """Returns the mean of the box of this `size` around each element.

    >>> uniform_filter(np.array([0.0, 0, 9, 0, 0]), 3)
    array([0., 3., 3., 3., 0.])

    An integer result is rounded once, half to even. The arguments are as in `maximum_filter`.
    """
    source = source_of(input, may_be_complex=True)
    place = placement(len(source.shape), axes, origin, mode)
    return _mean(source, place.box(place.sizes(size)), cval, output)


@drop_in
def maximum_filter1d(
    input: Array,
    size: int,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: float = 0.0,
    origin: int = 0,
) -> Task:
    """Applies `maximum_filter` along one `axis`.

    >>> maximum_filter1d(np.array([[1, 5, 3], [6, 2, 4]]), 3, axis=1)
    array([[5, 5, 5],
           [6, 6, 4]])
    """
    source = source_of(input)
    window = placement_along(len(source.shape), axis, origin, mode).along([size])
    return _extreme(source, window, cval, output, largest=True)


@drop_in
def minimum_filter1d(
    input: Array,
    size: int,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: float = 0.0,
    origin: int = 0,
) -> Task:
    """Applies `minimum_filter` along one `axis`.

    >>> minimum_filter1d(np.array([[1, 5, 3], [6, 2, 4]]), 3, axis=1)
    array([[1, 1, 3],
           [2, 2, 2]])
    """
    source = source_of(input)
    window = placement_along(len(source.shape), axis, origin, mode).along([size])
    return _extreme(source, window, cval, output, largest=False)


@drop_in
def uniform_filter1d(
    input: Array,
    size: int,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: complex = 0.0,
    origin: int = 0,
) -> Task:
    """Applies `uniform_filter` along one `axis`.

    >>> uniform_filter1d(np.array([[0.0, 9, 0], [3, 0, 0]]), 3, axis=1)
    array([[3., 3., 3.],
           [2., 1., 0.]])
    """
    source = source_of(input, may_be_complex=True)
    return _mean(source, placement_along(len(source.shape), axis, origin, mode).along([size]), cval, output)


@drop_in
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
) -> Task:
    """Returns the middle element of the window around each element.

    >>> median_filter(np.array([2, 3, 90, 4, 5]), 3)
    array([2, 3, 4, 5, 5])

    Of two middle elements, it is the larger and not their mean. The arguments are as in `maximum_filter`.
    """
    source = source_of(input)
    window = _window_of_ranks(placement(len(source.shape), axes, origin, mode), size, footprint)
    return _ranked(source, window, None, cval, output)


@drop_in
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
) -> Task:
    """Returns the element of each window that has `percentile` percent of the window below it.

    >>> percentile_filter(np.array([2, 3, 90, 4, 5]), 75, size=3)
    array([ 3, 90, 90, 90,  5])

    A negative percentile counts down from 100. The other arguments are as in `maximum_filter`.
    """
    source, share = source_of(input), static_real("percentile", percentile)
    if not -100 <= share <= 100:
        raise ValueError(f"percentile is {percentile!r}; use a number from -100 to 100")
    window = _window_of_ranks(placement(len(source.shape), axes, origin, mode), size, footprint)
    rank = percentile_rank(share + 100 if share < 0 else share, window.taps)
    return _ranked(source, window, rank, cval, output)


@drop_in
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
) -> Task:
    """Returns the element at index `rank` of each sorted window.

    >>> rank_filter(np.array([2, 3, 90, 4, 5]), 1, size=3)
    array([2, 3, 4, 5, 5])

    Rank 0 is the smallest, and -1 the largest. The other arguments are as in `maximum_filter`.
    """
    source = source_of(input)
    window = _window_of_ranks(placement(len(source.shape), axes, origin, mode), size, footprint)
    index = integer("rank", rank, least=-window.taps, most=window.taps - 1)
    return _ranked(source, window, index - index // window.taps * window.taps, cval, output)


def _window_of_ranks(place: Placement, size: Any, footprint: Any) -> Window:
    taps = place.footprint(size, footprint)
    return place.of_table(place.per_axis("size", size) if taps is None else taps.shape, taps)


def _extreme(source: Argument, window: Window, cval: Any, output: Any, *, largest: bool) -> Task:
    target = parse_output(source, output)
    return Task(extreme(source, window, cval, target.dtype, largest=largest), target, source)


def _ranked(source: Argument, window: Window, rank: int | None, cval: Any, output: Any) -> Task:
    target = parse_output(source, output)
    return Task(ranked(source, window, rank, cval, target.dtype), target, source)


def _mean(source: Argument, window: Window, cval: Any, output: Any) -> Task:
    target = parse_output_of_sums(source, output, is_complex=source.dtype in PARTS)
    return Task(by_parts(source, cval, target.dtype, functools.partial(mean, window)), target, source)
