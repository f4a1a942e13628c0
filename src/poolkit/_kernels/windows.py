"""Where windows lie along one axis, as traced arithmetic."""

from typing import NamedTuple

from poolkit._boundary import nearby_source
from poolkit._geometry import Window, taps_before
from poolkit._kernels.reciprocal import Reciprocal
from poolkit._lang import INT64, Constant, Integer, Parameter, Type, Value, convert, maximum, minimum

# Stands for a parameter among the numbers that are compiled in.
_UNKNOWN = -1


class Reciprocals(NamedTuple):
    """The reciprocals of the parameters that a kernel divides by, where its dividends are small enough."""

    size: Reciprocal | None
    tap_stride: Reciprocal | None
    bins: Reciprocal | None
    extent: Reciprocal | None


class WindowSpec(NamedTuple):
    """The windows along one axis, as a kernel knows them. The fields are those of `AxisWindows`."""

    size: Constant | Parameter
    stride: Constant | Parameter
    dilation: Constant | Parameter
    before: Constant | Parameter
    tap_stride: Constant | Parameter
    after: Parameter
    bins: Parameter | None
    extent: Parameter
    windows: Parameter
    index_stride: Parameter
    byte_stride: Parameter
    rank: int
    boundary: str
    skips_padding: bool
    may_be_empty: bool
    reciprocals: Reciprocals

    @property
    def position(self) -> Type:
        return self.extent.element

    @property
    def known(self) -> Window:
        """The window's numbers that are compiled in. Those that are parameters are -1."""
        numbers = (self.size, self.stride, self.dilation, self.before)
        return Window(*[number.value if type(number) is Constant else _UNKNOWN for number in numbers])

    def source_at(self, position: Value) -> Value:
        """Returns the position that is read for a tap at this position, after applying the boundary."""
        if self.boundary == "skip":
            return position
        source: Value = nearby_source(position, self.extent.get() - 1, self.boundary, maximum, minimum)
        return source

    def bounds(self, number: Value, *, inside: bool = False) -> "WindowBounds":
        """Returns the bounds of window `number`. The caller may know that it lies `inside` the axis."""
        size, dilation, extent = self.size.get(), self.dilation.get(), self.extent.get()
        if self.bins:
            start, stop = _adaptive_bounds(number, number, extent, self.bins.get(), self.reciprocals.bins)
            return WindowBounds(self, start, 0, stop - start, stop - start, complete=False)
        start = number * self.stride.get() - self.before.get()
        if inside or not self.skips_padding:
            return WindowBounds(self, start, 0, size, size, complete=True)
        padded, first, stop = (
            taps_before(limit, start, size, dilation, maximum, minimum)
            for limit in (extent + self.after.get(), 0, extent)
        )
        return WindowBounds(self, start, first, stop, padded, complete=False)

    def covering(self, first: Value, last: Value) -> tuple[Value, Value]:
        """Returns the range of the windows that cover any position from `first` to `last`."""
        if self.bins:
            return _adaptive_bounds(first, last, self.bins.get(), self.extent.get(), self.reciprocals.extent)
        stride, before = self.stride.get(), self.before.get()
        last_tap = (self.size.get() - 1) * self.dilation.get()
        start = (maximum(first + before - last_tap, 0) + (stride - 1)) // stride
        return start, minimum((last + before) // stride + 1, self.windows.get())


class WindowBounds(NamedTuple):
    """One window along one axis. Its real taps are `first` up to `stop`."""

    spec: WindowSpec
    start: Value  # the position of tap 0
    first: Integer
    stop: Integer
    padded: Integer  # how many taps are real or in declared padding
    complete: bool  # known to have all its taps

    def counted(self, divisor: str) -> Integer:
        return self.padded if divisor == "padded" else self.stop - self.first

    def position(self, tap: Value) -> Value:
        """Returns where a tap lies along this axis, given its number within the whole window."""
        spec, number = self.spec, convert(tap, self.spec.position)
        along = _quotient(number, spec.tap_stride.get(), spec.reciprocals.tap_stride)
        if spec.rank > 0:
            size, reciprocal = spec.size.get(), spec.reciprocals.size
            along = along - reciprocal.divide(along) * size if reciprocal else along % size
        return self.start + along * spec.dilation.get()


def _quotient(dividend: Value, divisor: Integer, reciprocal: Reciprocal | None) -> Value:
    return reciprocal.divide(dividend) if reciprocal else dividend // divisor


def _adaptive_bounds(
    first: Value, last: Value, extent: Value, bins: Value, reciprocal: Reciprocal | None
) -> tuple[Value, Value]:
    """Returns the range of positions that the bins `first` to `last` cover.

    With extent and bins swapped, it returns the bins that cover those positions.
    """
    wide = first.type if reciprocal else INT64
    low, high, length, parts = (convert(number, wide) for number in (first, last, extent, bins))
    start, stop = (
        _quotient(end, parts, reciprocal) for end in (low * length, (high + 1) * length + (parts - 1))
    )
    return convert(start, first.type), convert(stop, first.type)
