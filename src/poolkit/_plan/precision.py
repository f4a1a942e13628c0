"""The types that reducers work in."""

import math
from typing import Any, Literal

import numpy as np

from poolkit._kernels.reducers.division import FLOAT32_BITS, FLOAT64_BITS
from poolkit._kernels.reducers.nodata import Skipping
from poolkit._lang import BFLOAT16, BOOL, FLOAT32, FLOAT64, Dialect, Type, signed, unsigned
from poolkit._plan.dimensions import SHORT_CHAIN
from poolkit._plan.draft import Parameters
from poolkit._problem import Divisor, Nodata

# Where the width of an integer total, or the way to divide it, changes. Two bits are for sign and rounding.
_TOTAL_BITS = (14, FLOAT32_BITS, 24, 30, FLOAT64_BITS, 62, 126)

_LARGEST_COMPILED_DIVISOR = 64


def compared_type(stored: Type, dialect: Dialect) -> Type:
    if dialect.packs_half:
        # A GPU has no 8-bit registers.
        return signed(16) if stored.bits == 8 else stored
    return FLOAT32 if stored.is_half else unsigned(8) if stored == BOOL else stored


def counter_type(most: int, beside: Type) -> Type:
    """Counts to `most`, in lanes no narrower than those of `beside`, so that the two share their masks."""
    return signed(
        next(bits for bits in (8, 16, 32, 64) if bits >= min(beside.bits, 64) and most < 2 ** (bits - 1))
    )


def float_total(source: Type, result: Type, terms: int) -> Type:
    """Long sums move to float64 before their error could show in the result."""
    return (
        FLOAT64
        if FLOAT64 in (source, result) or terms > (2**14 if result.is_half else SHORT_CHAIN)
        else FLOAT32
    )


def integer_total(source: Type, terms: int) -> tuple[Type, int]:
    """The type, and a bound on the bits of the total's magnitude."""
    needed = (int(max(-source.lowest, source.highest)) * terms).bit_length()
    bits = next(bits for bits in _TOTAL_BITS if bits >= needed)
    return signed(1 << (bits + 1).bit_length()), bits


def compiled_divisor(divisor: Divisor) -> tuple[Literal["real", "padded", "given"] | int, Parameters]:
    """Its magnitude. Small ones are few, and worth a kernel each."""
    if isinstance(divisor, str):
        return divisor, {}
    return (
        (abs(divisor), {})
        if abs(divisor) <= _LARGEST_COMPILED_DIVISOR
        else ("given", {"divisor": abs(divisor)})
    )


def encoded_nodata(nodata: Nodata, stored: Type, *others: Type) -> tuple[Skipping, Parameters]:
    """Rounded to the stored type, and then as the bits of each type."""
    if nodata is None:
        return "nothing", {}
    if stored.is_float:
        nodata = float(_as_float(nodata, stored))
    return "nan" if math.isnan(nodata) else "value", {
        ("nodata", element): float_bits(nodata, element) if element.is_float else int(nodata)
        for element in (stored, *others)
    }


def float_bits(number: float, element: Type) -> int:
    return int(_as_float(number, element).view(f"int{element.bits}"))


def _as_float(number: float, element: Type) -> np.ndarray:
    dtype: Any = f"float{element.bits}"
    if element == BFLOAT16:
        import ml_dtypes  # It takes longer to import than all the rest.

        dtype = ml_dtypes.bfloat16
    with np.errstate(over="ignore"):
        return np.array(float(number)).astype(dtype)
