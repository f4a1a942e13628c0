"""SciPy's correlations, convolutions and Gaussian filters."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from poolkit._api.arrays import Argument
from poolkit._api.axes import Integers
from poolkit._api.scalars import integer
from poolkit._api.units import gives_unit, total
from poolkit._arrays import Array
from poolkit.ndimage._bands import Filter
from poolkit.ndimage._drop_in import Task, drop_in
from poolkit.ndimage._elements import PARTS
from poolkit.ndimage._order import extreme
from poolkit.ndimage._output import parse_output_of_sums, source_of
from poolkit.ndimage._sums import by_parts, gaussian_weights, separable_sum, weighted_sum
from poolkit.ndimage._window import Modes, Placement, Table, Window, placement, placement_along, static_real

# SciPy leaves out an axis whose sigma is no larger.
_NEGLIGIBLE_SIGMA = 1e-15

# A window has at most 2**20 weights.
_LARGEST_RADIUS = 2**19 - 1

# The weights of much higher derivatives overflow.
_HIGHEST_ORDER = 100


@drop_in
@gives_unit(total)
def correlate(
    input: Array,
    weights: Array,
    output: Any = None,
    mode: str = "reflect",
    cval: complex = 0.0,
    origin: Integers = 0,
    *,
    axes: Integers | None = None,
) -> Task:
    """Multiplies the window around each element by `weights`, and adds it up.

    >>> correlate(np.array([0.0, 0, 1, 0, 0]), [1, 2, 3])
    array([0., 3., 2., 1., 0.])

    `weights` has an axis for each filtered axis, and is conjugated if it is complex. The other arguments are
    as in `maximum_filter`.
    """
    source = source_of(input, may_be_complex=True)
    place = placement(len(source.shape), axes, origin, mode)
    return _correlate(source, place, place.table("weights", weights).conj(), cval, output)


@drop_in
@gives_unit(total)
def convolve(
    input: Array,
    weights: Array,
    output: Any = None,
    mode: str = "reflect",
    cval: complex = 0.0,
    origin: Integers = 0,
    *,
    axes: Integers | None = None,
) -> Task:
    """Acts like `correlate`, with the weights flipped along every axis, and not conjugated.

    >>> convolve(np.array([0.0, 0, 1, 0, 0]), [1, 2, 3])
    array([0., 1., 2., 3., 0.])
    """
    source = source_of(input, may_be_complex=True)
    place = placement(len(source.shape), axes, origin, mode)
    return _correlate(source, place, place.table("weights", weights), cval, output, flips=True)


@drop_in
@gives_unit(total)
def correlate1d(
    input: Array,
    weights: Array,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: complex = 0.0,
    origin: int = 0,
) -> Task:
    """Applies `correlate` along one `axis`, with a vector of weights.

    >>> correlate1d(np.array([0.0, 0, 1, 0, 0]), [1, 2, 3])
    array([0., 3., 2., 1., 0.])
    """
    source = source_of(input, may_be_complex=True)
    place = placement_along(len(source.shape), axis, origin, mode)
    return _correlate(source, place, place.table("weights", weights).conj(), cval, output)


@drop_in
@gives_unit(total)
def convolve1d(
    input: Array,
    weights: Array,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: complex = 0.0,
    origin: int = 0,
) -> Task:
    """Applies `convolve` along one `axis`, with a vector of weights.

    >>> convolve1d(np.array([0.0, 0, 1, 0, 0]), [1, 2, 3])
    array([0., 1., 2., 3., 0.])
    """
    source = source_of(input, may_be_complex=True)
    place = placement_along(len(source.shape), axis, origin, mode)
    return _correlate(source, place, place.table("weights", weights), cval, output, flips=True)


@drop_in
def gaussian_filter(
    input: Array,
    sigma: float | Sequence[float],
    order: Integers = 0,
    output: Any = None,
    mode: Modes = "reflect",
    cval: complex = 0.0,
    truncate: float = 4.0,
    *,
    radius: int | Sequence[int | None] | None = None,
    axes: Integers | None = None,
) -> Task:
    """Smooths with a Gaussian or, for an `order` above 0, takes that derivative of the smoothed input.

    >>> gaussian_filter(np.array([0.0, 0, 1, 0, 0]), sigma=0.5).round(2)
    array([0.  , 0.11, 0.79, 0.11, 0.  ])

    `sigma` is the standard deviation in elements. The Gaussian reaches `radius` elements to either side, or
    else `truncate` standard deviations. `sigma`, `order` and `radius` may each have a value for each axis.
    The other arguments are as in `maximum_filter`.
    """
    source = source_of(input, may_be_complex=True)
    place = placement(len(source.shape), axes, 0, mode)
    given = {"sigma": sigma, "order": order, "radius": radius}
    sigmas, orders, radii = [place.per_axis(name, value) for name, value in given.items()]
    return _gaussian(source, place, sigmas, orders, radii, truncate, cval, output)


@drop_in
def gaussian_filter1d(
    input: Array,
    sigma: float,
    axis: int = -1,
    order: int = 0,
    output: Any = None,
    mode: str = "reflect",
    cval: complex = 0.0,
    truncate: float = 4.0,
    *,
    radius: int | None = None,
) -> Task:
    """Applies `gaussian_filter` along one `axis`.

    >>> gaussian_filter1d(np.array([0.0, 0, 1, 0, 0]), sigma=0.5).round(2)
    array([0.  , 0.11, 0.79, 0.11, 0.  ])
    """
    source = source_of(input, may_be_complex=True)
    if static_real("sigma", sigma) < 0:
        raise ValueError(f"sigma is {sigma!r}; use a positive number")
    place = placement_along(len(source.shape), axis, 0, mode)
    return _gaussian(source, place, [sigma], [order], [radius], truncate, cval, output)


def _correlate(
    source: Argument, place: Placement, weights: Table, cval: Any, output: Any, *, flips: bool = False
) -> Task:
    place.check_one_mode("a correlation")
    window = place.of_table(weights.shape)
    if flips:
        sides = [side._replace(before=side.after) for side in window.sides]
        window, weights = Window(sides), np.flip(weights)
    has_complex_weights = weights.dtype.kind == "c"
    tables = [np.asarray(each, float) for each in (weights.real, weights.imag)[: 1 + has_complex_weights]]
    if not all(np.isfinite(table).all() for table in tables):
        raise ValueError("weights holds a number that is not finite; give finite weights")
    target = parse_output_of_sums(source, output, is_complex=has_complex_weights or source.dtype in PARTS)
    parts = [functools.partial(weighted_sum, window, table) for table in tables]
    return Task(by_parts(source, cval, target.dtype, *parts), target, source)


def _gaussian(
    source: Argument,
    place: Placement,
    sigmas: Sequence[Any],
    orders: Sequence[Any],
    radii: Sequence[Any],
    truncate: Any,
    cval: Any,
    output: Any,
) -> Task:
    passes, only_smooths = [], True
    for axis, mode, given, order, radius in zip(place.axes, place.modes, sigmas, orders, radii, strict=True):
        sigma = _finite("sigma", given)
        if sigma > _NEGLIGIBLE_SIGMA:
            reach = int(_finite("truncate", truncate) * sigma + 0.5) if radius is None else radius
            weights = gaussian_weights(sigma, _count("order", order, _HIGHEST_ORDER), _count("radius", reach))
            only_smooths = only_smooths and order == 0
            passes.append((placement_along(place.rank, axis, 0, mode).along([len(weights)]), weights))
    target = parse_output_of_sums(source, output, is_complex=source.dtype in PARTS)
    of_reals = functools.partial(separable_sum, passes, only_smooths) if passes else _copy
    return Task(by_parts(source, cval, target.dtype, of_reals), target, source)


def _copy(source: Argument, cval: Any, dtype: str) -> Filter:
    return extreme(source, Window([]), cval, dtype, largest=True)


def _finite(name: str, value: Any) -> float:
    number = static_real(name, value)
    if not abs(number) < math.inf:
        raise ValueError(f"{name} is {value!r}; use a finite number")
    return number


def _count(name: str, value: Any, most: int = _LARGEST_RADIUS) -> int:
    return integer(name, static_real(name, value), least=0, most=most)
