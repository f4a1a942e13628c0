"""The element types that can be pooled, by the names NumPy and PyTorch share."""

FLOAT_BITS = {"float16": 16, "bfloat16": 16, "float32": 32, "float64": 64}

INTEGER_RANGES = {
    "bool": (0, 1),
    **{f"int{bits}": (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": (0, 2**bits - 1) for bits in (8, 16, 32, 64)},
}

# The smallest magnitude that rounds to infinity: half a unit past the largest finite value.
FLOAT_OVERFLOWS = {
    "float16": 2**16 - 2**4,
    "bfloat16": 2**128 - 2**119,
    "float32": 2**128 - 2**103,
    "float64": 2**1024 - 2**970,
}


def tap_dtype(taps: int) -> str:
    """The narrowest dtype that numbers a window's taps and keeps all ones free for "no winner"."""
    for dtype in ("uint8", "int16", "int32"):
        if taps <= INTEGER_RANGES[dtype][1]:
            return dtype
    return "int64"
