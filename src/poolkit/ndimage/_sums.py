"""Filters that add up their windows: means, and weighted sums of real or complex numbers."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from poolkit._api.arrays import Argument
from poolkit._api.pooling import avg_pool, sum_pool
from poolkit._api.scalars import constant
from poolkit._arrays import Array
from poolkit._dtypes import FLOAT_BITS, INTEGER_RANGES, holds
from poolkit.ndimage._bands import Filter, chain
from poolkit.ndimage._elements import PARTS, as_complex, converted, is_exact, itemsize, no_such_integer
from poolkit.ndimage._order import is_long
from poolkit.ndimage._window import Table, Window

# A sum that falls this little short of an integer is taken for that integer before its fraction is dropped.
# It is above float64's rounding of sums of 16-bit integers, so that a flat region keeps its value.
_SHORTFALL = 2.0**-30

# Makes the filter of a real input, for a real `cval` and a real result of the given dtype.
OfReals = Callable[[Argument, Any, str], Filter]


def mean(window: Window, source: Argument, cval: Any, dtype: str) -> Filter:
    """Returns a filter for the mean of each box. An integer result is rounded once, half to even."""
    if dtype == "bool":
        raise TypeError("the output's dtype is bool, which holds no mean; give an output such as float32")
    edge, working = _edge(source, window, cval, dtype)
    if len(window.sides) < 2 or not any(is_long(source, side) for side in window.sides):
        return _mean(source, window, edge, working, dtype)

    # One axis at a time. Integers are added up, where they cannot overflow, and divided in the last step.
    largest = max(map(abs, INTEGER_RANGES[working])) if working in INTEGER_RANGES else math.inf
    adds = largest * window.taps < 2**63
    steps, taps, wide = [], 1, "int64" if adds else "float64"
    for side in window.sides[:-1]:
        steps.append(_mean(source, Window([side]), edge * taps, working, wide, 1 if adds else None))
        source, working, taps = source._replace(dtype=wide), wide, taps * side.size if adds else 1
    last = _mean(source, Window(window.sides[-1:]), edge * taps, wide, dtype, window.taps if adds else None)
    return chain(*steps, last)


def _mean(
    source: Argument, window: Window, edge: float, working: str, dtype: str, divisor: int | None = None
) -> Filter:
    backend, rounds = source.backend, working in FLOAT_BITS and dtype in INTEGER_RANGES
    function = functools.partial(avg_pool, divisor=divisor, dtype="float64" if rounds else dtype)

    def apply(x: Array, **out: Array) -> Array:
        means = window.pool(function, backend.astype(x, working), edge, **out)
        return converted(backend, means.round(), dtype) if rounds else means

    is_one_call = bool(window.sides) and working == source.dtype and not rounds
    return Filter(apply, window.sides, itemsize(dtype) if is_one_call else 24, is_one_call)


def weighted_sum(
    window: Window,
    weights: Table | tuple[list[float], ...],
    source: Argument,
    cval: Any,
    dtype: str,
    *,
    is_precise: bool = False,
) -> Filter:
    """Returns a filter for each window's weighted sum. The weights are a table, or one vector per side.

    SciPy takes all sums in float64. Here those with no negative weight need not be, unless `is_precise`.
    """
    backend, (edge, working) = source.backend, _edge(source, window, cval, dtype)
    weights = weights if isinstance(weights, tuple) else window.fitted(weights)
    summed = "float64" if is_precise or dtype in INTEGER_RANGES else dtype
    function = functools.partial(sum_pool, weights=weights, dtype=summed)
    least = min([min(each) for each in weights]) if isinstance(weights, tuple) else weights.min()
    is_never_negative = working.startswith("uint") and least >= 0

    def apply(x: Array, **out: Array) -> Array:
        sums = window.pool(function, backend.astype(x, working), edge, **out)
        if dtype in INTEGER_RANGES:
            sums += _SHORTFALL if is_never_negative else backend.namespace.sign(sums) * _SHORTFALL
        return converted(backend, sums, dtype)

    is_one_call = bool(window.sides) and working == source.dtype and summed == dtype
    return Filter(apply, window.sides, itemsize(dtype) if is_one_call else 24, is_one_call)


def by_parts(source: Argument, cval: Any, dtype: str, *parts: OfReals) -> Filter:
    """Builds a filter of real or complex input from those for the weights' real and any imaginary part."""
    if dtype not in PARTS:
        return parts[0](source, cval, dtype)
    backend, is_complex = source.backend, source.dtype in PARTS
    edge = cval if is_complex and isinstance(cval, (complex, np.complexfloating)) else constant("cval", cval)
    real_source = source._replace(dtype=PARTS.get(source.dtype, source.dtype))
    edges = (edge.real, edge.imag) if is_complex else (edge,)
    filters = [[part(real_source, each, PARTS[dtype]) for part in parts] for each in edges]

    def apply(x: Array) -> Array:
        # Part m of the input times part n of the weights has the factor 1j ** (m + n).
        terms: list[list[Array]] = [[], []]
        for m, component in enumerate((x.real, x.imag) if is_complex else (x,)):
            for n, filter in enumerate(filters[m]):
                term = filter.apply(component)
                terms[(m + n) % 2].append(-term if m + n == 2 else term)
        real, imaginary = terms[0], terms[1] or [backend.namespace.zeros_like(terms[0][0])]
        return as_complex(backend, sum(real[1:], real[0]), sum(imaginary[1:], imaginary[0]))

    return Filter(apply, filters[0][0].sides, filters[0][0].scratch + 4 * itemsize(dtype))


def gaussian_weights(sigma: float, order: int, radius: int) -> list[float]:
    """Samples a Gaussian whose samples add up to 1, or its derivative, flipped for a correlation.

    It is plain Python, which `torch.compile` works out while it traces.
    """
    places = [offset / sigma for offset in range(-radius, radius + 1)]
    bell = [math.exp(-0.5 * place * place) for place in places]
    scale = math.fsum(bell) * sigma**order
    return [height * _hermite(order, place) / scale for height, place in zip(bell, places, strict=True)]


def _hermite(order: int, x: float) -> float:
    """Evaluates the polynomial that takes a Gaussian to its derivative of this order, up to the sign."""
    previous, value = 0.0, 1.0
    for degree in range(order):
        previous, value = value, x * value - degree * previous
    return value


def separable_sum(
    passes: Sequence[tuple[Window, list[float]]], only_smooths: bool, source: Argument, cval: Any, dtype: str
) -> Filter:
    """Chains weighted sums along one axis after another, each converted to the result's dtype as in SciPy."""
    by_axis = {window.sides[0].axis: (window.sides[0], weights) for window, weights in passes if window.sides}
    sides = [by_axis[axis][0] for axis in sorted(by_axis)]
    if only_smooths and dtype in FLOAT_BITS and sides and not any(is_long(source, side) for side in sides):
        vectors = [by_axis[side.axis][1] for side in sides]
        if "float64" not in (source.dtype, dtype):
            vectors = [_in_float32(vector) for vector in vectors]
        return weighted_sum(Window(sides), tuple(vectors), source, cval, dtype)
    steps = []
    for window, weights in passes:
        # A derivative along a later axis magnifies the rounding of a pass that smooths.
        is_precise = not only_smooths and min(weights) >= 0
        steps.append(weighted_sum(window, (weights,), source, cval, dtype, is_precise=is_precise))
        source = source._replace(dtype=dtype)
    return chain(*steps)


def _in_float32(weights: list[float]) -> list[float]:
    """Rounds symmetric weights so that they keep their sum, and with it an image's mean.

    From the centre outward, each makes up for the errors so far, by at most three of its last places.
    """
    rounded, excess = [], 0.0
    for number, weight in enumerate(weights[len(weights) // 2 :]):
        copies, last_place = 2 if number else 1, 2.0 ** (max(math.frexp(weight)[1], -125) - 24)
        correction = max(-3.0, min(excess / copies / last_place, 3.0))
        rounded.append(max(round(weight / last_place - correction), 0) * last_place)
        excess += copies * (rounded[-1] - weight)
    return [*rounded[:0:-1], *rounded]


def _edge(source: Argument, window: Window, cval: Any, dtype: str) -> tuple[float, str]:
    """Returns `cval`, and the dtype to filter in.

    A boundary has the input's dtype, which may have to widen.
    """
    edge = constant("cval", cval) if window.reads_cval else 0
    if dtype in INTEGER_RANGES and not abs(edge) < math.inf:
        raise no_such_integer(edge, dtype)
    fits = holds(source.dtype, edge) and (dtype == source.dtype or is_exact(edge, source.dtype))
    return edge, source.dtype if fits else "float64"
