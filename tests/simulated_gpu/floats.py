"""Floating-point instructions: only those that round to the nearest even, and keep denormals."""

import ctypes
import sys

import numpy as np

from .bits import DTYPES, pack, raw, width
from .opcodes import instruction

SCALAR = "b?f16|f32|f64"
FLOAT = f"(?P<kind>{SCALAR}|b?f16x2|f32x2)"
INTEGER = "[su](?:8|16|32|64)"

_fma = ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None).fma
_fma.argtypes, _fma.restype = [ctypes.c_double] * 3, ctypes.c_double


def widened(values):
    """Halves as float32, which has enough bits that rounding a sum or a product twice does no harm."""
    return values.astype(np.float32) if values.itemsize == 2 else values


def _towards_odd(nearest, error):
    """An inexact value with its last bit set. Narrowing it then rounds as narrowing the exact one would."""
    neighbour = np.nextafter(nearest, np.where(error > 0, np.inf, -np.inf).astype(nearest.dtype))
    return np.where((abs(error) > 0) & (raw(nearest) & 1 == 0), neighbour, nearest)


def rounded(values, dtype):
    """Below float64, a GPU has one NaN for all: every bit set but the sign."""
    if dtype == DTYPES["bf16"] and values.dtype != np.float32:
        nearest = values.astype(np.float32)
        values = _towards_odd(nearest, values.astype(np.longdouble) - nearest)
    result, is_nan = values.astype(dtype), values != values
    if dtype.itemsize < 8 and is_nan.any():
        raw(result)[is_nan] = 2 ** (width(result) - 1) - 1
    return result


def _fused(a, b, c):
    if a.dtype == np.float64:
        return np.vectorize(_fma, [np.float64])(a, b, c)
    product, c = a.astype(np.float64) * b, c.astype(np.float64)
    total = product + c
    share = total - product
    return _towards_odd(total, (product - (total - share)) + (c - share))


def _extreme(pick, pick_zero):
    """-0 counts as less than +0. Equal numbers differ in that bit at most."""
    return lambda a, b: np.where(a == b, pick_zero(raw(a), raw(b)).view(a.dtype), pick(a, b))


_FUNCTIONS = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "rcp": np.reciprocal,
    "sqrt": np.sqrt,
    "fma": _fused,
    "abs": np.abs,
    "neg": np.negative,
    "max": _extreme(np.fmax, np.bitwise_and),
    "min": _extreme(np.fmin, np.bitwise_or),
    "max.NaN": _extreme(np.maximum, np.bitwise_and),
    "min.NaN": _extreme(np.minimum, np.bitwise_or),
    "copysign": lambda sign, magnitude: np.copysign(magnitude, sign),
}


# Without .rn, ptxas may fuse a product with a sum, and so the result is not defined to the bit.
@instruction(f"(?P<name>add|sub|mul|fma).rn.{FLOAT}")
@instruction("(?P<name>div|rcp|sqrt).rn.(?P<kind>f32|f64)")
@instruction(f"(?P<name>abs|neg|copysign|(?:min|max)(?:.NaN)?).{FLOAT}")
def arithmetic(threads, *operands, name, kind):
    def compute(*values):
        return rounded(_FUNCTIONS[name](*map(widened, values)), values[0].dtype)

    threads.apply(compute, kind, *operands)


@instruction("(?P<name>add|sub|fma).rn.f32.(?P<kind>b?f16)")
def mixed_arithmetic(threads, result, *operands, name, kind):
    """From sm_100 on. All but the last operand are halves."""
    halves = [widened(threads.read(operand, kind)) for operand in operands[:-1]]
    answer = _FUNCTIONS[name](*halves, threads.read(operands[-1], "f32"))
    threads.write(result, rounded(answer, DTYPES["f32"]))


@instruction(f"cvt(?:.rn)?.(?P<to>{SCALAR}).(?P<kind>{SCALAR})")
@instruction(f"cvt.rn.(?P<to>{SCALAR}).(?P<kind>{INTEGER})")
def convert(threads, result, a, *, to, kind):
    threads.write(result, rounded(widened(threads.read(a, kind)), DTYPES[to]))


@instruction("cvt.rn.(?P<to>b?f16)x2.f32")
def convert_pair(threads, result, high, low, *, to):
    threads.write(result, pack([rounded(threads.read(half, "f32"), DTYPES[to]) for half in (low, high)]))


@instruction(f"cvt.r(?P<way>[nzmp])i.(?P<to>{SCALAR}|{INTEGER}).(?P<kind>{SCALAR})")
def round_to_whole(threads, result, a, *, way, to, kind):
    """An integer saturates. NaN becomes 0, or the top bit alone if either type has 64 bits."""
    a, dtype = threads.read(a, kind), DTYPES[to]
    whole = {"n": np.rint, "z": np.trunc, "m": np.floor, "p": np.ceil}[way](widened(a))
    if dtype.kind not in "iu":
        threads.write(result, rounded(whole, dtype))
        return
    limits = np.iinfo(dtype)
    answer = np.where(whole >= float(limits.max + 1), limits.max, np.maximum(whole, limits.min).astype(dtype))
    raw(answer)[np.isnan(whole)] = 2 ** (limits.bits - 1) if 64 in (limits.bits, width(a)) else 0
    threads.write(result, answer)
