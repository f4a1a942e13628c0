"""Conversions between element types, none of which needs a runtime library. Floats round to nearest even."""

import math

from poolkit._lang.arithmetic import absolute, clamp, is_nan, round_to_integer, select, small_to_float64
from poolkit._lang.builder import isa, padded
from poolkit._lang.types import BFLOAT16, BOOL, FLOAT32, FLOAT64, INT64, UINT32, UINT64, Type, unsigned
from poolkit._lang.values import Number, Value, bitcast, cast, constant, instruction

_UINT8, _UINT16 = unsigned(8), unsigned(16)
_SIGN = 0x8000_0000
_INFINITY = 0x7F80_0000
_EXPONENT_GAP = (127 - 15) << 23  # between the biases of float32 and float16


def convert(value: Value, element: Type) -> Value:
    """Converts a value to another type.

    Integers are truncated or extended, and a mask gives 0 or 1. For a float to an integer, use
    `round_to_integer` or `to_integer`.
    """
    source = value.type
    if source == element:
        return value
    if source == BOOL:
        return convert(convert(value.differs(0), _UINT8), element)
    if not element.is_float:
        if source.is_float:
            raise TypeError(f"cannot convert {source} to {element}")
        return cast(
            "trunc" if element.bits < source.bits else "sext" if source.kind == "int" else "zext",
            value,
            element,
        )
    if source.is_half:
        return convert(_widen_half(value), element)
    if element.is_half:
        return _round_to_half(value if source == FLOAT32 else _round_to_odd(convert(value, FLOAT64)), element)
    if source.is_float:
        return cast("fptrunc" if element.bits < source.bits else "fpext", value, element)
    if source.bits > 64:
        magnitude = absolute(value)
        high, low = (convert(convert(part, UINT64), FLOAT64) for part in (magnitude >> 64, magnitude))
        total = high * 2.0**64 + low
        return convert(select(value < 0, -total, total), element)
    return cast("sitofp" if source.kind == "int" else "uitofp", value, element)


def as_type(number: Number, element: Type) -> Value:
    """Acts like `convert`, but also takes a number that is known at trace time."""
    return convert(number, element) if isinstance(number, Value) else constant(element, number)


def small_as_type(number: Number, element: Type) -> Value:
    """Acts like `as_type`, but is quicker for a magnitude below 2**51, such as any count."""
    if isinstance(number, Value) and number.type == INT64 and element.is_float and isa().family == "x86":
        number = small_to_float64(number)
    return as_type(number, element)


def to_integer(value: Value, element: Type) -> Value:
    """Rounds a float64 half to even, to the nearest integer of this type."""
    if element.bits < 64:
        return convert(round_to_integer(clamp(value, element.lowest, element.highest)), element)
    # From this magnitude on every float is whole, and adding it to a smaller one makes the hardware round.
    shift = select(value < 0, constant(FLOAT64, -(2.0**52)), 2.0**52)
    whole = select(absolute(value) < 2.0**52, value + shift - shift, value)
    held = clamp(whole, element.lowest, math.nextafter(element.highest, 0))
    integer = cast("fptosi" if element.kind == "int" else "fptoui", held, element)
    return select(whole >= float(element.highest), element.highest, integer)


def narrow_exactly(value: Value, element: Type) -> Value:
    """Acts like `convert`, for a value that was widened from `element` or is an all-ones NaN."""
    if element == BFLOAT16 and value.type == FLOAT32:
        return _from_bits(bitcast(value, UINT32) >> 16, element)
    return convert(value, element)


def _from_bits(bits: Value, element: Type) -> Value:
    return bitcast(convert(bits, _UINT16), element)


def _widen_half(value: Value) -> Value:
    lanes = value.lanes
    if isa().packs_half:
        return cast("fpext", value, FLOAT32)
    if value.type != BFLOAT16 and isa().converts_half:
        half = "half" if lanes == 1 else f"<{padded(lanes)} x half>"
        retyped = instruction(value.type, lanes, f"bitcast {value} to {half}")
        return instruction(
            FLOAT32, lanes, f"fpext {half} {retyped.text} to {isa().llvm_type(FLOAT32, lanes)}"
        )
    bits = convert(bitcast(value, _UINT16), UINT32)
    if value.type == BFLOAT16:
        return bitcast(bits << 16, FLOAT32)
    shifted = (bits & 0x7FFF) << 13
    # Multiplying moves the exponent to float32's bias, and normalises denormals on the way.
    finite = bitcast(bitcast(shifted, FLOAT32) * 2.0**112, UINT32)
    magnitude = select((bits & 0x7C00).equals(0x7C00), shifted | _INFINITY, finite)
    return bitcast(magnitude | (bits & 0x8000) << 16, FLOAT32)


def _round_to_half(value: Value, element: Type) -> Value:
    lanes = value.lanes
    if isa().packs_half:
        return cast("fptrunc", value, element)
    if element != BFLOAT16 and isa().converts_half:
        half = "half" if lanes == 1 else f"<{padded(lanes)} x half>"
        rounded = instruction(element, lanes, f"fptrunc {value} to {half}")
        return instruction(element, lanes, f"bitcast {half} {rounded.text} to {rounded.llvm_type}")
    bits = bitcast(value, UINT32)
    if element == BFLOAT16:
        return _from_bits(select(is_nan(value), 0x7FC0, _drop_bits(bits, 16)), element)
    magnitude = absolute(value)
    normal = _drop_bits(bitcast(magnitude, UINT32) - _EXPONENT_GAP, 13)
    # The last place of 0.5 is worth 2**-24, the smallest float16, so the addition does the rounding.
    denormal = bitcast(magnitude + 0.5, UINT32) - bitcast(constant(FLOAT32, 0.5), UINT32)
    finite = select(magnitude < 2.0**-14, denormal, normal)
    rounded = select(is_nan(value), 0x7E00, select(magnitude < 2.0**16, finite, 0x7C00))
    return _from_bits(rounded | (bits & _SIGN) >> 16, element)


def _drop_bits(bits: Value, count: int) -> Value:
    return (bits + ((1 << (count - 1)) - 1) + ((bits >> count) & 1)) >> count


def _round_to_odd(value: Value) -> Value:
    """Converts float64 to float32, and sets the last bit if anything was lost.

    Rounding that again gives the same result as rounding once.
    """
    nearest = convert(value, FLOAT32)
    back = convert(nearest, FLOAT64)
    toward_zero = bitcast(nearest, UINT32) - convert(absolute(back) > absolute(value), UINT32)
    return bitcast(toward_zero | convert(back.differs(value), UINT32), FLOAT32)
