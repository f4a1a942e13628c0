"""Where windows lie along one axis, as traced arithmetic."""

from collections.abc import Hashable
from typing import NamedTuple

from poolkit._geometry import Window
from poolkit._lang import INT64, Integer, Type, Value, convert, maximum, minimum, parameter

# Stands for a number that the kernel takes as a parameter, so that one kernel serves all its values.
RUNTIME = -1


class Frame(NamedTuple):
    """A window as a kernel knows it. Its parameters are named `(key, field)`."""

    key: Hashable
    window: Window
    weight: int  # what one tap along this axis adds to a tap's number
    rank: int  # among the pooled axes, in the array's order
    clipped: bool  # some window has a tap outside the axis
    hollow: bool  # some window may have no tap inside it
    position: Type

    def given(self, field: str) -> Value:
        return parameter((self.key, field), self.position)

    def number(self, field: str) -> Integer:
        """A field of the window, or the weight."""
        known: int = self.weight if field == "weight" else getattr(self.window, field)
        return self.given(field) if known == RUNTIME else known

    def span(self, number: Value, *, inside: bool = False) -> "Span":
        """Window `number`, which the caller may know to lie wholly `inside` the axis."""
        size, dilation, extent = self.number("size"), self.number("dilation"), self.given("extent")
        if self.window.bins:
            start, stop = adaptive_bounds(number, number, extent, self.given("bins"))
            return Span(self, start, 0, stop - start, stop - start, complete=False)
        start = number * self.number("stride") - self.number("before")
        if inside or not self.clipped:
            return Span(self, start, 0, size, size, complete=True)

        def taps_below(limit: Integer) -> Value:
            return minimum((maximum(limit - start, 0) + (dilation - 1)) // dilation, size)

        padded = taps_below(extent + self.number("after"))
        return Span(self, start, taps_below(0), taps_below(extent), padded, complete=False)


class Span(NamedTuple):
    """One window along one axis. Its real taps are `first` up to `stop`."""

    frame: Frame
    start: Value  # the position of tap 0
    first: Integer
    stop: Integer
    padded: Integer  # how many taps are real or in declared padding
    complete: bool  # known to have all its taps

    def counted(self, divisor: str) -> Integer:
        return self.padded if divisor == "padded" else self.stop - self.first

    def position(self, tap: Value) -> Value:
        """Where the tap with this number in the whole window lies along the axis."""
        along = convert(tap, self.frame.position) // self.frame.number("weight")
        if self.frame.rank > 0:
            along = along % self.frame.number("size")
        return self.start + along * self.frame.number("dilation")


def adaptive_bounds(first: Value, last: Value, extent: Value, bins: Value) -> tuple[Value, Value]:
    """The positions that bins `first` to `last` cover. With extent and bins swapped, the reverse."""
    low, high, length, parts = (convert(number, INT64) for number in (first, last, extent, bins))
    start, stop = low * length // parts, ((high + 1) * length + (parts - 1)) // parts
    return convert(start, first.type), convert(stop, first.type)
