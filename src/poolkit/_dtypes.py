"""The element types that can be pooled, by the names NumPy and PyTorch share."""

import math

# The kind and the bits of each.
STORAGE = {
    **{f"float{bits}": ("float", bits) for bits in (16, 32, 64)},
    "bfloat16": ("bfloat", 16),
    "bool": ("bool", 8),
    **{f"{kind}{bits}": (kind, bits) for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
}


def integer_range(kind: str, bits: int) -> tuple[int, int]:
    if kind == "int":
        return -(1 << (bits - 1)), (1 << (bits - 1)) - 1
    return 0, 1 if kind == "bool" else (1 << bits) - 1


FLOAT_BITS = {name: bits for name, (kind, bits) in STORAGE.items() if "float" in kind}
INTEGER_RANGES = {name: integer_range(*STORAGE[name]) for name in STORAGE if name not in FLOAT_BITS}

# The smallest magnitude that rounds to infinity: half a unit past the largest finite value.
_FLOAT_OVERFLOWS = {
    "float16": 2**16 - 2**4,
    "bfloat16": 2**128 - 2**119,
    "float32": 2**128 - 2**103,
    "float64": 2**1024 - 2**970,
}


def holds(dtype: str, number: float) -> bool:
    """Whether an integer dtype holds the number exactly, or a float holds it without overflowing."""
    # torch.compile traces comparisons of a symbolic number, but not math.isfinite or math.isnan.
    finite = abs(number) < math.inf
    if dtype in FLOAT_BITS:
        return not finite or abs(int(number)) < _FLOAT_OVERFLOWS[dtype]
    lowest, highest = INTEGER_RANGES[dtype]
    return finite and number == int(number) and lowest <= int(number) <= highest


def sum_dtype(dtype: str, widest: str = "int64") -> str:
    """Returns the default dtype of a sum, given the library's `widest` signed integer."""
    return dtype if dtype in FLOAT_BITS or dtype == f"u{widest}" else widest


def tap_dtype(taps: int) -> str:
    """Returns the narrowest dtype that numbers a window's taps and leaves all ones for "no winner".

    Training saves each winner's tap, and not its index or the input: one byte per output, for up to 255 taps.
    """
    for dtype in ("uint8", "int16", "int32"):
        if taps <= INTEGER_RANGES[dtype][1]:
            return dtype
    return "int64"
