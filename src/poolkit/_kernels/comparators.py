"""How elements are compared: as they are, or as integer keys where a CPU cannot compare them itself."""

import math

from poolkit._frozen import frozen
from poolkit._lang import (
    BFLOAT16,
    INT64,
    Condition,
    Type,
    Value,
    bitcast,
    clamp,
    constant,
    convert,
    is_nan,
    isa,
    maximum,
    minimum,
    narrow_exactly,
    select,
    splat,
)
from poolkit._lang.nvptx import compare_pairs, compares_pairs


@frozen
class Comparator:
    stored: Type
    compared: Type
    largest: bool

    @property
    def height(self) -> Type | None:
        """The type of the heights that are added to keys, or None if there are none."""
        return None

    def key(self, value: Value) -> Value:
        return convert(value, self.compared)

    def value(self, key: Value) -> Value:
        return narrow_exactly(key, self.stored)

    def identity(self) -> Value:
        """Returns the worst key, which is what an empty window gives."""
        return constant(self.compared, self.stored.lowest if self.largest else self.stored.highest)

    def better(self, one: Value, other: Value) -> Value:
        return (maximum if self.largest else minimum)(one, other)

    def beats(self, later: Value, earlier: Value) -> Value:
        """Whether the later key takes the earlier's place: if it is strictly better, or a NaN."""
        nan: Condition = is_nan(later)
        return (later > earlier if self.largest else later < earlier) | nan


@frozen
class RaisingComparator(Comparator):
    """Adds heights to keys. An integer's key is twice its width, so that it need saturate only at the end."""

    @property
    def height(self) -> Type:
        return self.compared if self.compared.bits <= 64 else INT64

    def value(self, key: Value) -> Value:
        return convert(self._saturated(key), self.stored)

    def identity(self) -> Value:
        """Returns a key so far out of range that no height brings it back."""
        return (
            constant(self.compared, (self.compared.lowest if self.largest else self.compared.highest) // 2)
            if not self.stored.is_float
            else super().identity()
        )

    def raised(self, key: Value, height: Value, *, settles_ties: bool) -> Value:
        total = key + convert(height, self.compared)
        return self._saturated(total) if settles_ties else total

    def _saturated(self, key: Value) -> Value:
        return key if self.stored.is_float else clamp(key, self.stored.lowest, self.stored.highest)


def keeps_nan(element: Type) -> bool:
    """Whether `lesser` and `greater` propagate NaN. They do where that costs the device nothing."""
    if isa().is_gpu:
        return element.bits < 64 and isa().capability >= 80
    return isa().family != "x86"


def lesser(one: Value, other: Value) -> Value:
    """Returns the smaller of two values that are not NaN.

    This is one instruction on x86, which gives `other` if either is NaN.
    """
    return minimum(one, other) if keeps_nan(one.type) else select(one < other, one, other)


def greater(one: Value, other: Value) -> Value:
    return maximum(one, other) if keeps_nan(one.type) else select(one > other, one, other)


@frozen
class NoNaNComparator(Comparator):
    """Compares floats that are known not to be NaN, which takes x86 a third of the instructions."""

    def better(self, one: Value, other: Value) -> Value:
        return (greater if self.largest else lesser)(one, other)

    def beats(self, later: Value, earlier: Value) -> Value:
        return later > earlier if self.largest else later < earlier


@frozen
class NaNSkippingComparator(NoNaNComparator):
    """Ranks NaN below every number on x86, so that NaN can stand for an empty window."""

    def identity(self) -> Value:
        return constant(self.compared, math.nan)

    def better(self, one: Value, other: Value) -> Value:
        return select(is_nan(other), one, super().better(one, other))


@frozen
class PairComparator(Comparator):
    """Compares 16-bit floats on a GPU two at a time, where predicates would select them one by one."""

    def better(self, one: Value, other: Value) -> Value:
        if isa().capability >= 80 or not compares_pairs(one):
            return super().better(one, other)
        return select(self.beats(one, other), one, other)  # Older chips have no 16-bit maximum.

    def beats(self, later: Value, earlier: Value) -> Value:
        if not compares_pairs(later):
            return super().beats(later, earlier)
        better = compare_pairs("gt" if self.largest else "lt", later, splat(earlier, later.lanes))
        return better | compare_pairs("nan", later, later)


def sorted_bits(bits: Value) -> Value:
    """Maps a float's bits to a signed integer of the same order. It is its own inverse."""
    return bits ^ ((bits >> (bits.type.bits - 1)) & int(bits.type.highest))


@frozen
class KeyComparator(Comparator):
    """Compares floats as integer keys of their own width. A better key is larger.

    Twice as many 16-bit floats then fit a vector, and x86 takes a maximum that keeps NaN in one instruction.
    The sorted bits have NaNs at both ends, so the number of NaNs at the bottom is subtracted, which wraps
    them round to the top.
    """

    @property
    def _nans(self) -> int:
        return (1 << (7 if self.stored == BFLOAT16 else {16: 10, 32: 23, 64: 52}[self.stored.bits])) - 1

    def _directed(self, bits: Value) -> Value:
        return bits if self.largest else ~bits

    def key(self, value: Value) -> Value:
        return self._directed(sorted_bits(bitcast(value, self.compared))) - self._nans

    def value(self, key: Value) -> Value:
        return bitcast(sorted_bits(self._directed(key + self._nans)), self.stored)

    def identity(self) -> Value:
        return constant(self.compared, self.compared.lowest)

    def better(self, one: Value, other: Value) -> Value:
        return maximum(one, other)

    def beats(self, later: Value, earlier: Value) -> Value:
        # One zero must not beat the other, and any NaN must beat any other.
        better_zero, best_number = -self._nans, self.compared.highest - 2 * self._nans
        return later > select(earlier.equals(better_zero - 1), better_zero, minimum(earlier, best_number))
