"""The element-wise steps of the filters, spelled so that every array library gives SciPy's results."""

import math
import sys
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from poolkit._arrays import Array
from poolkit._backends.base import Backend, numpy_dtype
from poolkit._dtypes import FLOAT_BITS, INTEGER_RANGES, STORAGE, holds

# The dtype of the parts of each complex one.
PARTS = {"complex64": "float32", "complex128": "float64"}


def itemsize(dtype: str) -> int:
    return 2 * itemsize(PARTS[dtype]) if dtype in PARTS else STORAGE[dtype][1] // 8


def converted(backend: Backend, x: Array, dtype: str) -> Array:
    """Converts as SciPy's kernels do: an integer drops the fraction, and wraps around beyond its range."""
    if backend.dtype(x) in FLOAT_BITS and dtype in INTEGER_RANGES:
        if dtype == "uint64":
            # The upper half of its range has the bits of the negative int64s.
            x = backend.astype(x, "float64")
            x = x - backend.namespace.floor(x / 2.0**64 + 0.5) * 2.0**64
        x = backend.astype(x, "int64")
    return backend.astype(x, dtype)


def converted_number(cval: float, dtype: str) -> float:
    """Converts `cval` to this dtype. Beyond the dtype's range it becomes the nearest value."""
    if dtype in FLOAT_BITS:
        return cval if holds(dtype, cval) else math.inf if cval > 0 else -math.inf
    if cval != cval:
        raise no_such_integer(cval, dtype)
    lowest, highest = INTEGER_RANGES[dtype]
    return int(min(max(cval, lowest), highest))


def no_such_integer(cval: float, dtype: str) -> ValueError:
    return ValueError(f"cval is {cval}, which the dtype {dtype} cannot hold; filter floats")


def is_exact(number: float, dtype: str) -> bool:
    if not holds(dtype, number):
        return False
    return dtype in INTEGER_RANGES or number != number or float(numpy_dtype(dtype).type(number)) == number


def difference(backend: Backend, first: Array, second: Array, dtype: str) -> Array:
    """Computes `first - second` in this dtype, as NumPy does. For bools it is their exclusive or."""
    own = {backend.dtype(first), backend.dtype(second)}
    if own == {"bool"}:
        return backend.astype(first ^ second, dtype)
    common = backend.dtype(first) if len(own) == 1 else _common_dtype(*own)
    if _is_of(backend, "torch") and common in ("uint16", "uint32", "uint64"):
        common = "int64"  # PyTorch has no arithmetic for these.
    return converted(backend, backend.astype(first, common) - backend.astype(second, common), dtype)


def _common_dtype(*dtypes: str) -> str:
    return "float64" if "bfloat16" in dtypes else np.result_type(*dtypes).name


def as_complex(backend: Backend, real: Array, imaginary: Array) -> Array:
    """Joins two parts into a complex array.

    In `real + 1j * imaginary`, an infinite part would make the other NaN.
    """
    if _is_of(backend, "torch"):
        return backend.namespace.complex(real, imaginary)
    if _is_of(backend, "jax.numpy"):
        return sys.modules["jax"].lax.complex(real, imaginary)
    if _is_of(backend, "dask.array"):
        dtype = np.result_type(real.dtype, np.complex64)
        return backend.namespace.core.elemwise(_interleaved, real, imaginary, dtype=dtype)
    return _interleaved(real, imaginary, backend.namespace)


def _interleaved(real: Array, imaginary: Array, library: Any = np) -> Array:
    result = library.empty_like(real, np.result_type(real.dtype, np.complex64))
    result.real, result.imag = real, imaginary
    return result


def row_major(backend: Backend, x: Array) -> Array:
    if _is_of(backend, "torch"):
        return x.contiguous()
    return x.copy("C") if hasattr(x, "flags") and not x.flags.c_contiguous else x


def with_64_bits(backend: Backend) -> AbstractContextManager[object]:
    """Lets the steps of a filter use 64-bit dtypes, which JAX would otherwise narrow in silence."""
    return sys.modules["jax"].enable_x64(True) if _is_of(backend, "jax.numpy") else nullcontext()


def settled(backend: Backend, x: Array) -> Array:
    """Fixes an input's dtype before `with_64_bits`. A float32 tracer may still hold NumPy's float64."""
    return x.copy() if is_jax(backend) and isinstance(x, sys.modules["jax"].core.Tracer) else x


def is_lazy(backend: Backend) -> bool:
    return _is_of(backend, "dask.array")


def is_jax(backend: Backend) -> bool:
    return _is_of(backend, "jax.numpy")


def _is_of(backend: Backend, library: str) -> bool:
    return bool(backend.namespace.__name__ == library)
