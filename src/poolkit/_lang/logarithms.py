"""Base-2 logarithms and powers of float64 values, from series. LLVM's own would call a runtime library."""

import itertools
import math
from collections.abc import Iterable

from poolkit._lang.arithmetic import round_to_integer, select
from poolkit._lang.conversions import convert
from poolkit._lang.types import FLOAT64, INT32, INT64
from poolkit._lang.values import Value, bitcast, constant

_FRACTION_BITS, _BIAS = 52, 1023
_ROOT_OF_HALF = 0x3FE6_A09E_667F_3BCD


def logarithm(value: Value, bits: int) -> tuple[Value, Value]:
    """Of a positive, finite value: a whole number and a fraction, apart so that differences are exact."""
    denormal = value < 2.0**-1022
    pattern = bitcast(select(denormal, value * 2.0**54, value), INT64)
    exponent = (pattern - _ROOT_OF_HALF) >> _FRACTION_BITS
    near_one = bitcast(pattern - (exponent << _FRACTION_BITS), FLOAT64)
    ratio = (near_one - 1) / (near_one + 1)  # at most 0.172, so each term of artanh gains 5 bits
    series = _polynomial(ratio * ratio, [2 / math.log(2) / (2 * term + 1) for term in range(bits // 5 + 1)])
    whole = convert(convert(exponent, INT32), FLOAT64)
    return select(denormal, whole - 54, whole), ratio * series


def exponential(value: Value, bits: int) -> Value:
    """2 to this power; 0 below the normal range, and infinity above it."""
    whole = round_to_integer(value)
    fraction = value - convert(convert(whole, INT32), FLOAT64)
    coefficients = (math.log(2) ** term / math.factorial(term) for term in itertools.count())
    terms = itertools.takewhile(lambda pair: pair[1] / 2 ** pair[0] > 2.0**-bits, enumerate(coefficients))
    series = _polynomial(fraction, [coefficient for _, coefficient in terms])
    scaled = series * bitcast((whole + _BIAS) << _FRACTION_BITS, FLOAT64)
    return select(value < 1 - _BIAS, 0, select(value > _BIAS, math.inf, scaled))


def _polynomial(value: Value, coefficients: Iterable[float]) -> Value:
    highest, *rest = reversed(list(coefficients))
    total = constant(FLOAT64, highest)
    for coefficient in rest:
        total = total * value + coefficient
    return total
