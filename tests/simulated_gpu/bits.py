"""PTX's types as NumPy's, and values that are packed side by side in one register."""

import ml_dtypes
import numpy as np

WIDTHS = (8, 16, 32, 64)
UNSIGNED = {bits: np.dtype(f"uint{bits}") for bits in WIDTHS}
DTYPES = {
    "pred": np.dtype(bool),
    **{f"{letter}{bits}": UNSIGNED[bits] for letter in "bu" for bits in WIDTHS},
    **{f"s{bits}": np.dtype(f"int{bits}") for bits in WIDTHS},
    **{f"f{bits}": np.dtype(f"float{bits}") for bits in WIDTHS[1:]},
    "bf16": np.dtype(ml_dtypes.bfloat16),
}

# Repeated, this byte is a huge number in every type, so it shows in a max or a sum that takes it in.
POISON = 0x7B


def width(values):
    return 8 * values.itemsize


def raw(values):
    return values.view(UNSIGNED[width(values)])


def poison(shape, dtype):
    values = np.empty(shape, dtype)
    values.view(np.uint8)[...] = 1 if values.dtype == bool else POISON
    return values


def pack(parts):
    """The first part takes the lowest bits."""
    bits = width(parts[0])
    wide = UNSIGNED[bits * len(parts)]
    whole = raw(parts[0]).astype(wide)
    for place, part in enumerate(parts[1:], 1):
        whole = whole | (raw(part).astype(wide) << (bits * place))
    return whole


def unpack(whole, dtype):
    bits = 8 * dtype.itemsize
    return [(whole >> shift).astype(UNSIGNED[bits]).view(dtype) for shift in range(0, width(whole), bits)]
