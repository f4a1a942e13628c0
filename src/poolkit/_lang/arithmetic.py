"""Selection, extremes and rounding."""

from typing import overload

from poolkit._lang.builder import isa
from poolkit._lang.types import FLOAT64, MASK, signed, unsigned
from poolkit._lang.values import (
    Condition,
    Integer,
    Number,
    Value,
    bitcast,
    cast,
    instruction,
    intrinsic,
    splat,
    unify,
)
from poolkit._lang.vectors import opaque_splat

# By a float's width: a number whose last place is worth 1, and its bits.
_UNIT_LAST_PLACE = {32: (1.5 * 2**23, 0x4B40_0000), 64: (1.5 * 2**52, 0x4338 << 48)}


def select(condition: Condition, if_true: Number, if_false: Number) -> Value:
    """Chooses between two values, lane by lane.

    The condition is a mask, or integers that have all or none of their bits set.
    """
    chosen, other = unify(if_true, if_false)
    if not isinstance(condition, Value):
        return chosen if condition else other
    if condition.type != MASK:
        bits = signed(chosen.type.bits)
        mask = cast("sext" if bits.bits > condition.type.bits else "trunc", condition, bits)
        return bitcast(bitcast(chosen, bits) & mask | bitcast(other, bits) & ~mask, chosen.type)
    lanes = max(chosen.lanes, condition.lanes)
    if condition.lanes < lanes and isa().family == "x86" and 8 <= chosen.type.bits <= 64:
        # x86 would branch, and spill the vectors that are live across the branch.
        condition = opaque_splat(cast("sext", condition, signed(chosen.type.bits)), lanes) < 0
    return instruction(
        chosen.type, lanes, f"select {condition}, {splat(chosen, lanes)}, {splat(other, lanes)}"
    )


def is_nan(value: Value) -> Condition:
    return value.differs(value) if value.type.is_float else False


def absolute(value: Value) -> Value:
    return intrinsic("fabs", value) if value.type.is_float else select(value < 0, -value, value)


def multiply_add(value: Value, factor: Number, term: Number) -> Value:
    """Computes `value * factor + term`, rounded once or twice, whichever the device does faster."""
    value, addend = unify(value, term)
    return intrinsic("fmuladd", *unify(value, factor), splat(addend, unify(value, factor)[0].lanes))


def count_ones(value: Value) -> Value:
    return intrinsic("ctpop", value)


def square_root(value: Value) -> Value:
    return intrinsic("sqrt", value)


@overload
def maximum(first: Value, second: Number) -> Value: ...
@overload
def maximum(first: Integer, second: Integer) -> Integer: ...
def maximum(first: Number, second: Number) -> Number:
    """Returns the larger number, or NaN if either is NaN. Of -0 and +0, it may return either."""
    return _extreme(first, second, largest=True)


@overload
def minimum(first: Value, second: Number) -> Value: ...
@overload
def minimum(first: Integer, second: Integer) -> Integer: ...
def minimum(first: Number, second: Number) -> Number:
    """Returns the smaller number, or NaN if either is NaN. Of -0 and +0, it may return either."""
    return _extreme(first, second, largest=False)


def clamp(value: Value, lowest: Number, highest: Number) -> Value:
    return minimum(maximum(value, lowest), highest)


def _extreme(first: Number, second: Number, *, largest: bool) -> Number:
    if not isinstance(first, Value) and not isinstance(second, Value):
        return max(first, second) if largest else min(first, second)
    left, right = unify(first, second)
    name = "max" if largest else "min"
    if not left.type.is_float:
        return intrinsic(("s" if left.type.kind == "int" else "u") + name, left, right)
    if isa().family != "x86":
        return intrinsic(name + "imum", left, right)
    # On x86, llvm.maximum spends six instructions, mostly on ordering the zeros. This takes three: the
    # plain maximum, and a comparison whose all-ones answer is itself a NaN.
    bits = signed(left.type.bits)
    plain = select(left > right if largest else left < right, left, right)
    unordered = instruction(MASK, left.lanes, f"fcmp uno {left}, {right.text}")
    return bitcast(bitcast(plain, bits) | cast("sext", unordered, bits), left.type)


def multiply_high(vector: Value, other: Value) -> Value:
    """Returns the upper 16 bits of the products of unsigned 16-bit numbers."""
    factor, wide = splat(other, vector.lanes), unsigned(32)
    if isa().family == "x86" and vector.lanes >= 8 and other.lanes == 1:
        # Seeing the lanes equal or unchanged in a loop, LLVM would widen them first, at twice the cost.
        factor = opaque_splat(other, vector.lanes, stays=True)
    return cast("trunc", cast("zext", vector, wide) * cast("zext", factor, wide) >> 16, vector.type)


def round_to_integer(value: Value) -> Value:
    """Rounds half to even, for magnitudes below 2**22 (float32) or 2**51 (float64).

    Adding a number whose last place is worth 1 makes the hardware round, and leaves the integer in the low
    bits. Baseline x86-64 has no rounding instruction, and AVX2 none from float64 to int64.
    """
    shift, pattern = _UNIT_LAST_PLACE[value.type.bits]
    return bitcast(value + shift, signed(value.type.bits)) - pattern


def small_to_float64(integer: Value) -> Value:
    """Converts an int64 below 2**51 by reversing `round_to_integer`.

    Without AVX-512, x86's own conversion goes lane by lane.
    """
    shift, pattern = _UNIT_LAST_PLACE[64]
    return bitcast(integer + pattern, FLOAT64) - shift
