"""A box's mean, or its element of some rank, under SciPy's rules for `cval` and `output`."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from poolkit._api.arrays import Argument, any_array
from poolkit._api.pooling import avg_pool, max_pool, median_pool, min_pool, quantile_pool
from poolkit._api.scalars import constant
from poolkit._arrays import Array
from poolkit._backends.base import numpy_dtype
from poolkit._backends.stored import loaded
from poolkit._dtypes import FLOAT_BITS, INTEGER_RANGES, holds
from poolkit._ops.checks import check_real
from poolkit.ndimage._box import Box, Side
from poolkit.ndimage._output import Output, parse_output

_PARTS = {"complex64": "float32", "complex128": "float64"}


def source_of(input: Any) -> Argument:
    if isinstance(input, np.ma.MaskedArray):
        raise TypeError(
            "input is a masked array, whose mask SciPy's filters disregard; pass input.data for their "
            "result, or use a function such as poolkit.median_pool, which skips what is masked"
        )
    source = any_array("input", input).in_native_order()
    # As in SciPy: the result is as large, and may overwrite it.
    return source.holding(loaded(source.array))


def select(source: Argument, box: Box, rank: int, cval: Any, output: Any) -> Array:
    check_real(source.meta)
    target = parse_output(source, output)
    check_real(source.meta._replace(name="output", dtype=target.dtype))
    # Conversion keeps the order of values, so it may come before the choice as well as after it.
    edge = _converted(constant("cval", cval), target.dtype) if box.reads_cval else 0
    if target.dtype != source.dtype and not _is_exact(edge, source.dtype):
        source = _widened(source)

    pool: Callable[..., Array]
    if rank in (0, box.taps - 1):
        pool = max_pool if rank else min_pool
    elif rank == box.taps // 2:
        pool = functools.partial(median_pool, method="higher")
    else:
        # Aimed between two ranks, so that no rounding of q can pick the wrong one.
        pool = functools.partial(quantile_pool, q=(rank + 0.5) / (box.taps - 1), method="lower")
    return target.deliver(_filtered(pool, source, box, edge, target.out_for(source, source.dtype)))


def average(source: Argument, box: Box, cval: Any, output: Any) -> Array:
    target = parse_output(source, output)
    if source.dtype in _PARTS:
        return target.deliver(_complex_average(source, box, cval, target))
    check_real(source.meta)
    if target.dtype == "bool":
        raise TypeError("the output's dtype is bool, which holds no mean; give an output such as float32")
    check_real(source.meta._replace(name="output", dtype=_PARTS.get(target.dtype, target.dtype)))

    edge = constant("cval", cval) if box.reads_cval else 0
    if target.dtype in INTEGER_RANGES and not abs(edge) < math.inf:
        raise _no_such_integer(edge, target.dtype)
    if not (holds(source.dtype, edge) and (target.dtype == source.dtype or _is_exact(edge, source.dtype))):
        source = _widened(source)
    rounds = source.dtype in FLOAT_BITS and target.dtype in INTEGER_RANGES
    dtype = source.backend.available_dtype("float64") if rounds else _PARTS.get(target.dtype, target.dtype)
    pool = functools.partial(avg_pool, dtype=dtype)
    means = _filtered(pool, source, box, edge, target.out_for(source, dtype))
    return target.deliver(means.round() if rounds else means)


def _complex_average(source: Argument, box: Box, cval: Any, target: Output) -> Array:
    if target.dtype not in _PARTS:
        raise TypeError(f"output has dtype {target.dtype}, but input is complex; give a complex one")
    edge = cval if isinstance(cval, (complex, np.complexfloating)) else constant("cval", cval)
    real = average(any_array("input", source.array.real), box, edge.real, _PARTS[target.dtype])
    imaginary = average(any_array("input", source.array.imag), box, edge.imag, _PARTS[target.dtype])
    return real + 1j * imaginary


def _filtered(pool: Callable[..., Array], source: Argument, box: Box, cval: float, out: Array) -> Array:
    if box.sides and 0 not in source.shape:
        return pool(source.array, **box.arguments(cval), out=out)
    # Only a copy is due, but pooling needs an axis with elements.
    single = Box([Side(len(source.shape), 1, 0, "edge")])
    return pool(source.array[..., None], **single.arguments(cval))[..., 0]


def _converted(cval: float, dtype: str) -> float:
    """As C converts it. Beyond the dtype's range it becomes the nearest value."""
    if dtype in FLOAT_BITS:
        return cval if holds(dtype, cval) else math.inf if cval > 0 else -math.inf
    if cval != cval:
        raise _no_such_integer(cval, dtype)
    lowest, highest = INTEGER_RANGES[dtype]
    return int(min(max(cval, lowest), highest))


def _no_such_integer(cval: float, dtype: str) -> ValueError:
    return ValueError(f"cval is {cval}, which a result of dtype {dtype} cannot hold; give a float output")


def _is_exact(number: float, dtype: str) -> bool:
    if not holds(dtype, number):
        return False
    return dtype in INTEGER_RANGES or number != number or float(numpy_dtype(dtype).type(number)) == number


def _widened(source: Argument) -> Argument:
    """A boundary has the input's dtype. For a `cval` that needs another, the input has to follow."""
    backend = source.backend
    return any_array(source.name, backend.astype(source.array, backend.available_dtype("float64")))
