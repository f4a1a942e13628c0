"""Checks of the arguments that are single numbers or flags."""

import math
import operator
import sys
from typing import Any

import numpy as np

from poolkit._backends.extras import refuse_mask
from poolkit._dtypes import INTEGER_RANGES
from poolkit._geometry import LARGEST_INTEGER, MOST_AXES, Shape, is_unbounded
from poolkit._ops.checks import check_nodata, check_range
from poolkit._ops.sum_pool import Divisor
from poolkit._ops.windowed import Nodata

# At 16 bytes each, this many elements still have 64-bit offsets.
_MOST_ELEMENTS = 2**58


def is_sequence(value: Any) -> bool:
    if isinstance(value, int):
        return False
    return isinstance(value, (tuple, list, range)) or getattr(value, "ndim", 0) > 0


def check_length(name: str, values: Any, most: int = MOST_AXES) -> None:
    """Refuses a long sequence before it is iterated, since a range or a broadcast array can be huge."""
    if len(values[: most + 1]) > most:
        raise ValueError(f"{name} has more than {most} entries; give {most} or fewer")


def integer(name: str, value: Any, *, least: int, most: int = LARGEST_INTEGER) -> int:
    if type(value) is int and least <= value <= most:
        return value
    number = value if type(value) is int else _index(name, value)
    check_range(name, number, least=least, most=most)
    return number


def check_elements(name: str, value: object, shape: Shape) -> None:
    """Refuses an argument that makes the result so large that no library could state its strides."""
    elements = 1
    for extent in shape:
        # A symbolic extent is left unbounded, as in `integer`.
        if type(extent) is int and extent > 0:
            elements *= extent
    if elements > _MOST_ELEMENTS:
        raise ValueError(f"{name} {value!r} gives a result of shape {shape}, which no memory holds; use less")


def _index(name: str, value: Any) -> int:
    torch = sys.modules.get("torch")
    if (torch is not None and isinstance(value, torch.SymInt)) or is_unbounded(value):
        return value  # type: ignore[no-any-return]
    _check_static(name, value)
    if not isinstance(value, bool) and "bool" not in str(getattr(value, "dtype", "")):
        try:
            if torch is not None and torch.jit.is_tracing():
                from poolkit._backends.torch.traced import as_integer

                return as_integer(value)
            return operator.index(value)
        except TypeError:
            pass
    raise TypeError(f"{name} has the value {value!r}; use an integer")


def _check_static(name: str, value: Any) -> None:
    jax = None if isinstance(value, (int, float)) else sys.modules.get("jax")
    if jax is not None and isinstance(value, jax.core.Tracer):
        raise TypeError(f"{name} is traced by JAX, but must be static; pass a Python number or a NumPy array")


def real(name: str, value: Any) -> float:
    _check_static(name, value)
    number = value
    if type(number) not in (int, float) and getattr(number, "ndim", None) == 0:
        if isinstance(number, np.ndarray):
            refuse_mask(name, number)
        number = number.item()
    if not isinstance(number, (int, float)):
        raise TypeError(f"{name} is {value!r}; use one real number")
    return number


def constant(name: str, value: Any) -> float:
    """Parses a real number on which the result depends smoothly, but which gets no gradient."""
    check_constant(name, value)
    return real(name, value)


def check_constant(name: str, value: Any) -> None:
    """Refuses a number or an array that a library traces, or for which it expects a gradient."""
    _check_static(name, value)
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(value, torch.Tensor):
        is_dual = torch.autograd.forward_ad.unpack_dual(value).tangent is not None
        if is_dual or (value.requires_grad and torch.is_grad_enabled()):
            raise TypeError(f"{name} requires a gradient, and would get none; pass {name}.detach()")


def choice(name: str, value: object) -> str:
    """Checks that an option is a string. The operation checks that it is one of the known names."""
    if not isinstance(value, str):
        raise TypeError(f"{name} is {value!r}; use a string")
    return str(value)


def flag(name: str, value: object) -> bool:
    if isinstance(value, (bool, int, np.bool_)) and value in (0, 1):
        return bool(value)
    raise TypeError(f"{name} is {value!r}; use True or False")


def parse_divisor(count_include_pad: object, divisor: object) -> Divisor:
    padded = flag("count_include_pad", count_include_pad)
    if divisor is None:
        return "padded" if padded else "real"
    return integer("divisor", divisor, least=-(2**63), most=2**63 - 1)


def parse_nodata(nodata: Any, dtype: str) -> Nodata:
    if nodata is None:
        return None
    number = real("nodata", nodata)
    check_nodata(number, dtype)
    return as_element(number, dtype)


def parse_fill(fill: Any, dtype: str) -> Nodata:
    """Parses `fill`, which must fit a result of this dtype."""
    if fill is None:
        return None
    number = constant("fill", fill)
    check_nodata(number, dtype, "result", "fill")
    return as_element(number, dtype)


def as_element(number: float, dtype: str) -> float:
    """Returns the canonical form of a number in a dtype, so that equal numbers make equal keys."""
    if dtype in INTEGER_RANGES:
        return int(number)
    # The two zeros are equal as keys of cached calls, so both become +0.
    return math.nan if number != number else float(number) + 0.0
