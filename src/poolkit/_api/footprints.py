"""Parses footprints, weights and heights into a checked `Footprint`.

torch.compile traces this module for lists and tuples. It cannot see the numbers in an array, so it leaves the
graph to read one.
"""

import math
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from poolkit._api.axes import PooledAxes
from poolkit._api.scalars import check_constant, is_sequence
from poolkit._backends.extras import computed, refuse_unit
from poolkit._dtypes import FLOAT_BITS
from poolkit._footprint import MOST_FOOTPRINT_TAPS, Footprint, runs_of
from poolkit._geometry import Pooling, Shape, dense_strides, product


class Numbers(NamedTuple):
    """The elements of an array, in row-major order."""

    shape: Shape
    values: list[float]


def is_footprint(window: Any) -> bool:
    """Whether a window is an array of bools or has several axes. Otherwise it holds sizes."""
    if not is_sequence(window) or isinstance(window, range):
        return False
    if not isinstance(window, (list, tuple)):
        return window.ndim > 1 or "bool" in str(window.dtype)
    return len(window) > 0 and (is_sequence(window[0]) or all([_is_bool(each) for each in window]))  # noqa: C419


def _is_bool(value: Any) -> bool:
    return isinstance(value, (bool, np.bool_))


def parse_footprint(window: Any, pooled: PooledAxes) -> tuple[Shape, Footprint | None]:
    """Gives the window's size along each pooled axis, and its footprint unless that is the whole box."""
    shape, values = _in_axis_order("window", _numbers("window", window), pooled)
    if not set(values) <= {0, 1}:
        raise ValueError(
            "window is a footprint with numbers other than 0 and 1; give those as weights or heights"
        )
    if 1 not in values:
        raise ValueError(f"window is a footprint of shape {shape} with no true element; give it at least one")
    runs = runs_of(values)
    return shape, Footprint(runs) if runs else None


def with_weights(pooling: Pooling, pooled: PooledAxes, weights: Any, *, is_mean: bool) -> Pooling:
    """Gives the windows these weights. A mean's may not be negative, and only their ratios matter."""
    sizes = tuple([window.size for window in pooling.windows])
    if isinstance(weights, tuple) and len(weights) > 0 and is_sequence(weights[0]):
        vectors = _vectors(weights, pooled, sizes)
    else:
        vectors = [_of_window("weights", weights, pooled, sizes)]
    _check_weights(vectors, is_mean=is_mean)
    if is_mean:
        vectors = [_scaled(vector) for vector in vectors]
    if pooling.footprint or len([size for size in sizes if size > 1]) < 2:
        vectors = [_masked(_outer_product(vectors), pooling.footprint)]
    elif len(vectors) > 1:
        # An axis of one tap takes no pass, so a longer axis takes over its weight.
        longest, factor = sizes.index(max(sizes)), math.prod([each[0] for each in vectors if len(each) == 1])
        vectors = [[1.0] if len(each) == 1 else each for each in vectors]
        vectors[longest] = [each * factor for each in vectors[longest]]
    footprint = Footprint(weights=tuple([tuple(vector) for vector in vectors]))
    if is_mean and not footprint.count(pooling.taps):
        raise ValueError("weights holds only 0 within the window; give at least one tap a weight")
    return pooling._replace(footprint=footprint)


def with_heights(pooling: Pooling, pooled: PooledAxes, heights: Any) -> Pooling:
    values = _of_window("heights", heights, pooled, tuple([window.size for window in pooling.windows]))
    runs = pooling.footprint.runs if pooling.footprint else ()
    if not any(values):
        return pooling
    return pooling._replace(footprint=Footprint(runs, heights=tuple(values)))


def _vectors(weights: Sequence[Any], pooled: PooledAxes, sizes: Shape) -> list[list[float]]:
    if len(weights) != len(sizes):
        raise ValueError(
            f"weights has {len(weights)} vectors for {len(sizes)} pooled axes; give one per axis"
        )
    vectors = []
    for size, given in zip(sizes, pooled.entries("weights", weights), strict=True):
        shape, values = _numbers("weights", given)
        if shape != (size,):
            raise ValueError(
                f"weights has a vector of shape {shape} for a window of {size}; give it {size} numbers"
            )
        vectors.append([float(each) + 0.0 for each in values])
    return vectors


def _of_window(name: str, given: Any, pooled: PooledAxes, sizes: Shape) -> list[float]:
    shape, values = _in_axis_order(name, _numbers(name, given), pooled)
    if shape != sizes:
        raise ValueError(
            f"{name} has shape {shape}, but the window has shape {sizes}; give one number per tap"
        )
    return [float(each) + 0.0 for each in values]


def _check_weights(vectors: Sequence[Sequence[float]], *, is_mean: bool) -> None:
    for vector in vectors:
        if not all([abs(each) < math.inf for each in vector]):  # noqa: C419  (torch.compile needs the list)
            raise ValueError("weights holds NaN or infinity; use finite numbers")
        if is_mean and min(vector) < 0:
            raise ValueError(
                f"weights holds {min(vector)}, but a mean or a variance takes no negative weight"
            )


def _scaled(vector: list[float]) -> list[float]:
    """Scales by a power of two, which rounds nothing, so that no weighted sum can overflow."""
    exponent = math.frexp(max(vector))[1]
    exponent += math.frexp(sum([math.ldexp(each, -exponent) for each in vector]))[1] + 1
    return [math.ldexp(each, -exponent) for each in vector]


def _outer_product(vectors: Sequence[list[float]]) -> list[float]:
    numbers = vectors[0]
    for vector in vectors[1:]:
        numbers = [outer * inner for outer in numbers for inner in vector]
    return numbers


def _masked(weights: list[float], footprint: Footprint | None) -> list[float]:
    """Gives the taps that a footprint lacks the weight 0."""
    edges = (0, *footprint.runs, len(weights)) if footprint else ()
    for start, stop in zip(edges[::2], edges[1::2], strict=True):
        weights[start:stop] = [0.0] * (stop - start)
    return weights


def _in_axis_order(name: str, numbers: Numbers, pooled: PooledAxes) -> Numbers:
    """Transposes an array whose axes follow the caller's `axes`, so that they ascend."""
    shape, values = numbers
    if len(shape) != len(pooled.axes):
        hint = ", or give layout or axes" if pooled.implied else ""
        what = "window is a footprint" if name == "window" else f"{name} is an array"
        raise ValueError(
            f"{what} of shape {shape} for {len(pooled.axes)} pooled axes; give it one axis for each{hint}"
        )
    if pooled.axes == pooled.ascending:
        return numbers
    sizes, strides = (pooled.entries(name, each) for each in (shape, dense_strides(shape, range(len(shape)))))
    places = [0]
    for size, stride in zip(sizes, strides, strict=True):
        places = [place + step * stride for place in places for step in range(size)]
    return Numbers(tuple(sizes), [values[place] for place in places])


def _numbers(name: str, given: Any) -> Numbers:
    """Reads a number, an array of any library, or nested lists of those."""
    if isinstance(given, (bool, int, float)):
        return Numbers((), [given])
    if not isinstance(given, (list, tuple)):
        torch = sys.modules.get("torch")
        is_compiled = torch is not None and torch.compiler.is_dynamo_compiling()
        return (torch.compiler.disable(_read_array) if torch and is_compiled else _read_array)(name, given)
    first = _numbers(name, given[0]) if given else Numbers((), [])
    _check_size(name, (len(given), *first.shape))
    values: list[float] = []
    for entry in given:
        part = _numbers(name, entry)
        if part.shape != first.shape:
            raise ValueError(f"{name} has rows of the shapes {first.shape} and {part.shape}; make them equal")
        values += part.values
    return Numbers((len(given), *first.shape), values)


def _read_array(name: str, given: Any) -> Numbers:
    check_constant(name, given)
    refuse_unit(name, given)
    _check_size(name, np.shape(given))
    given = computed(name, given)
    try:
        array = np.asarray(
            given.tolist() if hasattr(given, "tolist") and not isinstance(given, np.ndarray) else given
        )
    except RuntimeError as error:
        raise TypeError(f"{name} has no values while it is traced; pass a NumPy array or a list") from error
    if array.dtype.kind not in "biuf" and array.dtype.name not in FLOAT_BITS:
        raise TypeError(f"{name} is {given!r:.80}; use an array of real numbers")
    return Numbers(tuple(np.shape(given)), array.astype(float).ravel().tolist())


def _check_size(name: str, shape: Sequence[int]) -> None:
    if product(shape) > MOST_FOOTPRINT_TAPS:
        raise ValueError(f"{name} has shape {tuple(shape)}; use {MOST_FOOTPRINT_TAPS} elements or fewer")
