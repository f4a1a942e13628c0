"""Base-2 logarithms and powers of float64 values, from series. LLVM's own would call a runtime library."""

import itertools
import math
from collections.abc import Iterable

from poolkit._lang.arithmetic import multiply_add, select
from poolkit._lang.types import FLOAT64, UINT64
from poolkit._lang.values import Value, bitcast, constant

_FRACTION_BITS, _BIAS = 52, 1023
_ROOT_OF_HALF, _ONE = 0x3FE6_A09E_667F_3BCD, 0x3FF << _FRACTION_BITS

# The last place of this number is worth 1, so a sum with it is rounded, and has an integer in its low bits.
_SHIFT, _SHIFT_BITS = 1.5 * 2**52, 0x4338 << 48


def nearest_whole(value: Value) -> Value:
    """Rounds a float64 of a magnitude below 2**51 to a whole number, which stays a float."""
    return value + _SHIFT - _SHIFT


def exponent_of(magnitude: Value) -> Value:
    """Returns a float64's stored exponent, capped at 1022 so that `power_of_two` can take its negative."""
    pattern = bitcast(select(magnitude < 2.0**1022, magnitude, 2.0**1022), UINT64)
    return _unbiased(pattern >> _FRACTION_BITS)


def _unbiased(exponent: Value) -> Value:
    return bitcast(exponent | _SHIFT_BITS, FLOAT64) - (_SHIFT + _BIAS)


def split(value: Value, *, denormal: bool = True) -> tuple[Value, Value]:
    """Splits a positive, finite value into a whole exponent of 2 and a factor near 1.

    With `denormal` false, the value must be normal.
    """
    is_tiny = denormal and value < 2.0**-1022
    pattern = bitcast(select(is_tiny, value * 2.0**54, value), UINT64)
    biased = (pattern + (_ONE - _ROOT_OF_HALF)) >> _FRACTION_BITS
    exponent = _unbiased(biased)
    return select(is_tiny, exponent - 54, exponent), bitcast(
        pattern + _ONE - (biased << _FRACTION_BITS), FLOAT64
    )


def logarithm(near_one: Value, bits: int) -> Value:
    """Returns the base-2 logarithm of a factor from `split`, to about this many bits."""
    ratio = (near_one - 1) / (near_one + 1)  # at most 0.172, so each term of artanh gains 5 bits
    return ratio * _polynomial(ratio * ratio, [2 / math.log(2) / (2 * term + 1) for term in range(bits // 5)])


def power_of_two(whole: Value) -> Value:
    """Raises 2 to a whole exponent within the normal range."""
    return bitcast(bitcast(whole + (_SHIFT + _BIAS), UINT64) << _FRACTION_BITS, FLOAT64)


def exponential(value: Value, bits: int) -> Value:
    """Raises 2 to a power within the normal range, to about this many bits."""
    whole = nearest_whole(value)
    coefficients = (math.log(2) ** term / math.factorial(term) for term in itertools.count())
    terms = itertools.takewhile(lambda pair: pair[1] / 2 ** pair[0] > 2.0**-bits, enumerate(coefficients))
    return _polynomial(value - whole, [coefficient for _, coefficient in terms]) * power_of_two(whole)


def saturating_exponential(value: Value, bits: int) -> Value:
    """Raises 2 to any power. The result is 0 below the normal range, and infinity above it."""
    return select(value < 1 - _BIAS, 0, select(value > _BIAS, math.inf, exponential(value, bits)))


def _polynomial(value: Value, coefficients: Iterable[float]) -> Value:
    highest, *rest = reversed(list(coefficients))
    total = constant(FLOAT64, highest)
    for coefficient in rest:
        total = multiply_add(value, total, coefficient)
    return total
