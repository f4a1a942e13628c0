"""Integer division that rounds half to even, by the cheapest exact method."""

from poolkit._geometry import rounds_up
from poolkit._lang import (
    FLOAT32,
    FLOAT64,
    UINT64,
    Integer,
    Isa,
    Value,
    Variable,
    absolute,
    as_type,
    bitcast,
    constant,
    convert,
    isa,
    look_up,
    loop,
    minimum,
    multiply_high,
    round_to_integer,
    select,
    small_as_type,
    splat,
    unsigned,
)

# Totals of up to this many bits divide exactly enough in each float: the quotient's rounding error is
# below the least distance, 1 / (2 * divisor), between it and a tie.
FLOAT32_BITS, FLOAT64_BITS = 22, 51

# With this many bits to spare, multiplying by a reciprocal does too.
SNAPPED_BITS = 4

# Dividing more than 64 bits goes digit by digit, and a digit must fit beside a remainder.
SMALL_DIVISOR = 2**32

_UINT16 = unsigned(16)


def tabled_divisors(isa: Isa) -> int:
    """Returns the bound below which all divisors' reciprocals fit one register, as a lookup table."""
    return isa.vector_bytes // _UINT16.size if isa.family == "x86" and isa.vector_bytes >= 32 else 0


def divide_to_even(
    total: Value, divisor: Integer, total_bits: int, *, small_divisor: bool, tabled: bool = False
) -> Value:
    """Divides a total by a positive divisor, and rounds half to even.

    The total is either signed and two bits wider than `total_bits`, or a uint16 with room to add half the
    divisor.
    """
    if isinstance(divisor, int) and divisor & (divisor - 1) == 0 and divisor.bit_length() <= total_bits:
        shift = divisor.bit_length() - 1
        return (total + (divisor // 2 - 1) + ((total >> shift) & 1)) >> shift if shift else total
    is_shared = not isa().is_gpu and (isinstance(divisor, int) or divisor.lanes == 1)
    if total.type == _UINT16 and (is_shared or tabled):
        return _by_reciprocal(total, divisor)
    if total_bits <= FLOAT64_BITS:
        real = FLOAT32 if total_bits <= FLOAT32_BITS else FLOAT64
        dividend, real_divisor = (
            small_as_type(total, real),
            (small_as_type if small_divisor else as_type)(divisor, real),
        )
        if is_shared and total_bits + SNAPPED_BITS <= (FLOAT32_BITS if real == FLOAT32 else FLOAT64_BITS):
            # A product misses a tie by two last places at most, and any other quotient lies 16 from one.
            bits = bitcast(dividend * (1 / real_divisor), unsigned(real.bits))
            return convert(round_to_integer(bitcast(bits + 4 & -8, real)), total.type)
        return convert(round_to_integer(dividend / real_divisor), total.type)
    wide = as_type(divisor, UINT64)
    magnitude = bitcast(absolute(total), unsigned(total.type.bits))
    quotient, remainder = _long_division(magnitude, wide, 32 if small_divisor else 1)
    carry = rounds_up(convert(quotient, UINT64), remainder, wide)
    rounded = bitcast(quotient + convert(carry, quotient.type), total.type)
    return select(total < 0, -rounded, rounded)


def _by_reciprocal(total: Value, divisor: Integer) -> Value:
    """Divides in 16-bit arithmetic, which has twice as many lanes as float32."""
    narrow = as_type(divisor, _UINT16)
    raised = total + (narrow >> 1)
    if isinstance(divisor, int) and divisor % 2:
        return raised // divisor
    if narrow.lanes > 1:
        table = [(2**16 - 1) // max(each, 1) for each in range(tabled_divisors(isa()))]
        reciprocal = look_up(constant(_UINT16, table), narrow)
    else:
        # In floats, which never trap, so that LLVM may work it out ahead of a loop.
        reciprocal = round_to_integer((2**16 - 0.5) / as_type(divisor, FLOAT32) - 0.5)
    short = multiply_high(raised, convert(reciprocal, _UINT16))  # too small by at most one
    excess = raised - short * narrow
    remainder = minimum(excess, excess - narrow)
    # Only an even divisor has ties, which adding half of it has rounded up.
    return (short + convert(excess.differs(remainder), _UINT16)) & ~select(
        remainder.equals(0), ~narrow & 1, 0
    )


def _long_division(dividend: Value, divisor: Value, digit_bits: int) -> tuple[Value, Value]:
    """Returns the quotient and the remainder. At 128 bits, LLVM would call a runtime library for them."""
    if dividend.type == UINT64:
        return dividend // divisor, dividend % divisor
    lanes = max(dividend.lanes, divisor.lanes)
    high = convert(dividend >> 64, UINT64)
    # The low half's digits leave at the top of `digits` as the quotient's enter at the bottom.
    digits, remainder = Variable(splat(convert(dividend, UINT64), lanes)), Variable(high % divisor)
    for _ in loop(constant(UINT64, 0), 64, digit_bits):
        partial = remainder.get() << digit_bits | digits.get() >> (64 - digit_bits)
        digits.set(digits.get() << digit_bits | partial // divisor)
        remainder.set(partial % divisor)
    quotient = convert(high // divisor, dividend.type) << 64 | convert(digits.get(), dividend.type)
    return quotient, remainder.get()
