"""Windows, padding, shapes and memory order, as pure integer arithmetic.

torch.compile traces this module with symbolic extents, so it uses nothing but plain Python.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from poolkit._boundary import Boundary
from poolkit._footprint import Footprint

Shape = tuple[int, ...]

# The axes from outermost to innermost in memory.
Order = tuple[int, ...]

Dim = TypeVar("Dim")

# The bound on every number of a window. Kernels add and double such numbers in 64 bits.
LARGEST_INTEGER = 2**60

# NumPy's limit.
MOST_AXES = 64


def is_unbounded(number: Any) -> bool:
    """Whether a number is one of JAX's symbolic extents.

    Those raise an error when they are compared, whereas PyTorch's record a guard.
    """
    return not isinstance(number, int) and hasattr(number, "dimension_as_value")


def is_below(number: int, bound: int) -> bool:
    return not is_unbounded(number) and number < bound


def _at_least(number: Any, bound: int) -> Any:
    return number.max(bound) if is_unbounded(number) else max(number, bound)


def ceil_divide(numerator: int, denominator: int) -> int:
    return (numerator + denominator - 1) // denominator


def rounds_up(quotient: Any, remainder: Any, divisor: Any) -> Any:
    """Whether rounding half to even adds 1 to a floored quotient.

    It works on arrays and on traced values alike.
    """
    return remainder + (quotient & 1) > divisor - remainder


def taps_before(limit: Any, start: Any, size: Any, dilation: Any, maximum: Any, minimum: Any) -> Any:
    """Counts the taps of the window at `start` that lie before `limit`.

    The caller supplies `maximum` and `minimum` for its kind of number.
    """
    return minimum((maximum(limit - start, 0) + (dilation - 1)) // dilation, size)


def product(numbers: Sequence[int]) -> int:
    """Multiplies numbers in a plain loop, which unlike `math.prod` can be traced with symbolic ones."""
    result = 1
    for number in numbers:
        result *= number
    return result


class Window(NamedTuple):
    """How windows lie along one axis: window `i` has taps at `i * stride - before + tap * dilation`.

    With `bins`, the windows are adaptive instead: window `i` runs from `floor(i * extent / bins)` up to
    `ceil((i + 1) * extent / bins)`, and none has more than `size` taps.
    """

    size: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0
    bins: int = 0

    @property
    def span(self) -> int:
        return (self.size - 1) * self.dilation + 1

    @property
    def lead(self) -> int:
        """How far window `i` reaches past `i * stride`."""
        return self.span - 1 - self.before

    def outputs(self, extent: int, ceil_mode: bool) -> int:
        """Returns how many windows an axis of this extent has. The number is below 1 if none fits."""
        if self.bins:
            return self.bins
        room = extent + self.before + self.after - self.span
        count = (room + self.overhang(ceil_mode)) // self.stride + 1
        # JAX's own windows use this same expression, so that the symbolic shapes compare equal.
        return _at_least(count, 0) if is_unbounded(count) else count

    def overhang(self, ceil_mode: bool) -> int:
        """Returns the extra padding with which `ceil_mode` rounds the number of windows up.

        It adds no window that would start past the data.
        """
        # A branch on the extent would tie an exported program to it.
        return max(min(self.stride, self.span - self.after), 0) - 1 if ceil_mode else 0

    def padded_to_same(self, extent: int, *, lower: bool) -> "Window":
        """Returns the window padded to give `ceil(extent / stride)` outputs.

        If the padding is odd, the extra element goes after the data, or before it with `lower`.
        """
        missing = (ceil_divide(extent, self.stride) - 1) * self.stride + self.span - extent
        # torch.jit.trace follows its integers through `abs` but not `max`; JAX's symbolic ones have no `abs`.
        total = (missing + abs(missing)) // 2 if isinstance(missing, int) else _at_least(missing, 0)
        before = total - total // 2 if lower else total // 2
        return Window(self.size, self.stride, self.dilation, before, total - before)

    def between(self, start: int, stop: int, extent: int) -> tuple[range, "Window"]:
        """Restricts the windows to those that cover the positions from `start` up to `stop`.

        Returns the range of real elements under them, which is never empty, and the window relative to that
        range.
        """
        local = self._replace(before=max(-start, 0), after=self.after if stop > extent else 0)
        return range(max(start, 0), min(max(stop, 1), extent)), local

    def touches_padding(self, extent: int, count: int) -> bool:
        """Whether any of `count` windows has a tap outside the axis."""
        return self.before > 0 or (count - 1) * self.stride + self.span > extent


def adaptive_window(extent: int, bins: int) -> Window:
    """Returns adaptive windows. It has no branch, so that one traced program serves every extent."""
    uneven = ceil_divide(extent, bins) - extent // bins
    return Window(ceil_divide(extent, bins) + uneven, bins=bins)


class Pooling(NamedTuple):
    """The windows of a call: one per pooled axis, with the axes ascending."""

    axes: tuple[int, ...]
    windows: tuple[Window, ...]
    ceil_mode: bool = False
    boundary: tuple[Boundary, ...] = ()  # for each axis, unless all skip their padding
    footprint: Footprint | None = None  # unless each window is a plain box

    @property
    def filled(self) -> dict[int, Boundary]:
        """The boundaries that put something in the padding, by axis."""
        return {self.axes[rank]: each for rank, each in enumerate(self.boundary) if each != "skip"}

    def on_padded(self, shape: Sequence[int]) -> tuple["Pooling", Shape]:
        """Returns the same windows on the array with its boundaries written out, and that array's shape."""
        windows, padded = list(self.windows), list(shape)
        for rank, boundary in enumerate(self.boundary):
            if boundary != "skip":
                padded[self.axes[rank]] += windows[rank].before + windows[rank].after
                windows[rank] = Window(windows[rank].size, windows[rank].stride, windows[rank].dilation)
        return Pooling(self.axes, tuple(windows), self.ceil_mode, (), self.footprint), tuple(padded)

    @property
    def is_adaptive(self) -> bool:
        return any([window.bins != 0 for window in self.windows])  # noqa: C419  (torch.compile needs the list)

    @property
    def taps(self) -> int:
        """The number of positions in a window's box, including those that its footprint leaves out."""
        return product([window.size for window in self.windows])

    @property
    def present_taps(self) -> int:
        return self.footprint.count(self.taps) if self.footprint else self.taps

    def output_shape(self, shape: Sequence[int]) -> Shape:
        if self.boundary:
            pooling, padded = self.on_padded(shape)
            return pooling.output_shape(padded)
        counts = [
            self.windows[rank].outputs(shape[axis], self.ceil_mode) for rank, axis in enumerate(self.axes)
        ]
        return with_extents(shape, self.axes, counts)


def tiling(axes: tuple[int, ...], window: Sequence[int]) -> Pooling:
    """Returns windows that cover every element exactly once."""
    return Pooling(axes, tuple([Window(size, size) for size in window]), ceil_mode=True)


def with_extents(shape: Sequence[int], axes: Sequence[int], extents: Sequence[int]) -> Shape:
    changed = list(shape)
    for rank, axis in enumerate(axes):
        changed[axis] = extents[rank]
    return tuple(changed)


def extents_of(shape: Sequence[int], axes: Sequence[int]) -> Shape:
    return tuple([shape[axis] for axis in axes])


def memory_order(shape: Sequence[int], strides: Sequence[int]) -> Order:
    """Returns the axes from outermost to innermost in memory. A broadcast axis keeps its place."""
    placed = [axis for axis in range(len(shape)) if strides[axis] != 0]
    ordered: list[int] = []
    for axis in placed:
        place = len(ordered)
        while place > 0 and _lies_outside(shape, strides, axis, ordered[place - 1]):
            place -= 1
        ordered.insert(place, axis)
    return with_extents(range(len(shape)), placed, ordered)


def _lies_outside(shape: Sequence[int], strides: Sequence[int], axis: int, other: int) -> bool:
    if abs(strides[axis]) != abs(strides[other]):
        return abs(strides[axis]) > abs(strides[other])
    # An axis of length 1 shares its stride with the axis just outside it.
    return shape[other] == 1 and shape[axis] != 1


def dense_strides(shape: Sequence[int], order: Sequence[int], itemsize: int = 1) -> tuple[int, ...]:
    """Returns the strides of a gapless array whose axes lie in `order`."""
    strides = [0] * len(shape)
    step = itemsize
    for axis in reversed(order):
        strides[axis] = step
        step = step * max(shape[axis], 1)
    return tuple(strides)


class Strided(NamedTuple):
    """One axis that several arrays share, with its stride in each."""

    extent: int
    strides: tuple[int, ...]

    def joined(self, inner: "Strided") -> "Strided | None":
        """Merges this axis with the next inner one, if the two are contiguous in every array."""
        if self.strides != tuple(stride * inner.extent for stride in inner.strides):
            return None
        return Strided(self.extent * inner.extent, inner.strides)


def coalesce(dims: Sequence[Dim], join: Callable[[Dim, Dim], Dim | None]) -> list[Dim]:
    """Merges neighbouring axes wherever `join(outer, inner)` returns one axis for the two."""
    kept: list[Dim] = []
    for dim in reversed(dims):
        if kept and (both := join(dim, kept[0])):
            kept[0] = both
        else:
            kept.insert(0, dim)
    return kept
