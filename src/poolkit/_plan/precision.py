"""The types that reducers work in."""

import math

from poolkit._footprint import Footprint
from poolkit._kernels.division import FLOAT32_BITS, FLOAT64_BITS, SNAPPED_BITS
from poolkit._lang import BOOL, FLOAT32, FLOAT64, Isa, Type, signed, unsigned
from poolkit._plan.loop_nest import MERGED_LANES, SHORT_CHAIN, Windows
from poolkit._recording import greatest

# Where the width of an integer sum, or the way to divide it, changes. Two bits are for sign and rounding.
_SUM_BITS = (14, FLOAT32_BITS - SNAPPED_BITS, FLOAT32_BITS, 24, 30, FLOAT64_BITS, 62, 126)

# What float32 loses in adding this many terms stays below a 16-bit result's own rounding.
_SHORT_CHAIN_FOR_HALVES = 2**14

# Windows with a smaller weight are added up in float64.
LEAST_FLOAT32_WEIGHT = 2.0**-60


def compared_type(stored: Type, isa: Isa) -> Type:
    if isa.packs_half:
        # A GPU has no 8-bit registers.
        return signed(16) if stored.bits == 8 else stored
    return FLOAT32 if stored.is_half else unsigned(8) if stored == BOOL else stored


def counter_type(most: int, beside: Type) -> Type:
    """Returns a type that counts to `most`.

    It is no narrower than `beside`, so that the two can share their masks.
    """
    return signed(
        next(bits for bits in (8, 16, 32, 64) if bits >= min(beside.bits, 64) and most < 2 ** (bits - 1))
    )


def longest_chain(windows: Windows) -> int:
    """Returns the most terms that are added one after another.

    Each axis has a sum of its own, unless it is merged with another.
    """
    footprint = windows.footprint
    if footprint and not footprint.is_by_axis:
        # Each weighted tap is added in turn, and so is each chord of a flat footprint.
        chords = len(footprint.runs) // 2
        return max(*(axis.terms for axis in windows.values()), windows.terms if footprint.weights else chords)
    rows = math.prod(axis.terms for axis in windows.values() if axis.windows == 1)
    merged = rows * greatest(1, *(axis.terms for axis in windows.values() if axis.windows > 1))
    return greatest(*(axis.terms for axis in windows.values()), merged // MERGED_LANES if rows > 1 else 1)


def float_accumulator(source: Type, result: Type, chain: int = 1) -> Type:
    """Returns the type in which to add floats. Long sums move to float64 before their error could show."""
    is_long = chain > (_SHORT_CHAIN_FOR_HALVES if result.is_half else SHORT_CHAIN)
    return FLOAT64 if FLOAT64 in (source, result) or is_long else FLOAT32


def has_tiny_weight(footprint: Footprint | None) -> bool:
    """Whether a tap's weight is too small for arithmetic in float32, as in the tails of a Gaussian."""
    least = 1.0
    for vector in footprint.weights if footprint else ():
        least *= min([abs(each) for each in vector if each] or [1])
    return least <= LEAST_FLOAT32_WEIGHT


def weighted_accumulator(source: Type, result: Type, windows: Windows) -> Type:
    """Gives float64 where float32 could cancel, lose a tiny weight, or round to the wrong integer."""
    assert windows.footprint
    vectors = windows.footprint.weights
    is_tame = min(map(min, vectors)) >= 0 and 0 < math.prod(map(max, vectors)) < 2**60
    is_tame = is_tame and not has_tiny_weight(windows.footprint)
    is_narrow = result.is_float and (source.is_float or source.bits <= 16)
    return float_accumulator(source, result, longest_chain(windows)) if is_tame and is_narrow else FLOAT64


def integer_accumulator(source: Type, terms: int, divisor: int = -1) -> tuple[Type, int]:
    """Returns a type for the sum of this many elements, and a bound on the bits of the sum's magnitude.

    It is unsigned only if the sum will be divided by at most this positive `divisor`, and nothing else.
    """
    if source.lowest == 0 and 0 < divisor < 2**15 and source.highest * terms + divisor // 2 < 2**16:
        return unsigned(16), 16
    needed = (int(max(-source.lowest, source.highest)) * terms).bit_length()
    bits = next(bits for bits in _SUM_BITS if bits >= needed)
    return signed(1 << (bits + 1).bit_length()), bits


def counting_bits(source: Type, accumulator: Type, sum_bits: int, terms: int) -> int:
    """Returns the spare bits of an `integer_accumulator` if they can count its terms, and else 0."""
    if accumulator.is_float or accumulator.bits > 64:
        return 0
    is_signed = accumulator.kind == "int"
    spare = accumulator.bits - sum_bits - 1 if is_signed else (accumulator.bits - source.bits) // 2
    return spare if terms < 2**spare else 0
