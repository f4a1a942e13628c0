"""Powers of float64 magnitudes that stay within its normal range."""

import math

from poolkit._lang import FLOAT64, Parameter, Value, constant, select, square_root
from poolkit._lang.logarithms import exponential, logarithm, split

# Multiplying is quicker than logarithms, but each such power takes a kernel of its own. Far past this one,
# a denormal's would underflow even when scaled.
LARGEST_KNOWN_POWER = 16


def known_power(power: float) -> float | Parameter:
    """Gives a power as it is if products and a square root can take it, and else as a parameter."""
    is_known = (2 * float(power)).is_integer() and 0 <= power <= LARGEST_KNOWN_POWER
    return power if is_known else Parameter(power, FLOAT64)


def raised(base: Value, power: float | Parameter, bits: int = 32) -> Value:
    """Raises a magnitude to a `known_power`.

    If that is a parameter, the result is accurate to `bits` bits.
    """
    if isinstance(power, Parameter):
        exponent, factor = split(base, denormal=False)
        return unless_special(base, exponential((exponent + logarithm(factor, bits)) * power.get(), bits))
    if power <= 1:
        return base if power == 1 else square_root(base) if power else constant(FLOAT64, 1)
    if power % 2:
        odd = power % 1 or 1
        return raised(base, odd) * raised(base, power - odd)
    return raised(base, power / 2) * raised(base, power / 2)


def unless_special(magnitude: Value, power: Value) -> Value:
    """Returns `power`, unless the magnitude is 0, infinity or NaN, which are their own powers."""
    return select((magnitude > 0) & (magnitude < math.inf), power, magnitude)
