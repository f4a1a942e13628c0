"""The frozen description of a kernel in which each result folds some elements of its sources.

Forward, a result folds the taps of its window. Backward (`transposed`), it folds the windows that cover it.
Both step through an axis in *stride groups*: group `g` owns the results from `g * result_step`, and reads
sources at fixed offsets from `g * source_step`.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from poolkit._geometry import Window, ceil_divide
from poolkit._kernels.reducer import Reducer
from poolkit._kernels.windows import WindowSpec
from poolkit._lang import CACHE_LINE, Constant, Integer, Parameter, Pointer, Type, Value, array


class Scan(NamedTuple):
    """How an axis is scanned.

    A unit of work makes a block of results that lie `phases` apart, so that their taps coincide.
    """

    block: Parameter
    phases: Constant | Parameter
    advance: Constant | Parameter  # the taps from one of their windows to the next
    in_runs: bool  # since the block is longer than the buffer


class Axis(NamedTuple):
    sources: Parameter
    results: Parameter
    groups: Parameter
    strides: tuple[Parameter, ...]  # of each operand, in bytes
    spec: WindowSpec | None = None  # what is folded along this axis, if anything
    original: WindowSpec | None = None  # the call's own window, if the reducer asks where it lies
    transposed: bool = False
    rolled: bool = False  # folded by a loop, one result at a time
    scan: Scan | None = None  # or else by a scan, which counts as rolled
    covered: bool = False  # one window covers the whole axis
    tile: int = 1  # groups per unit of work
    input_tail: int = 0  # sources past those of the last group, or minus those missing
    output_tail: int = 0  # results that the last group lacks
    inside: bool = False  # the tile is known to lie clear of the `margins`

    @property
    def window(self) -> Window:
        return self.spec.known if self.spec else Window()

    @property
    def source_step(self) -> int:
        return 1 if self.transposed or self.rolled else self.window.stride

    @property
    def result_step(self) -> int:
        return self.window.stride if self.transposed and not self.rolled else 1

    def taps(self, result: int) -> list[tuple[int, int]]:
        """Returns the tap number and source offset of all that a group's result at this offset folds."""
        window = self.window
        offsets = list(enumerate(range(-window.before, window.lead + 1, window.dilation)))
        if not self.transposed:
            return [(tap, result * window.stride + offset) for tap, offset in offsets]
        starts = [(tap, result - offset) for tap, offset in reversed(offsets)]
        return [(tap, start // window.stride) for tap, start in starts if start % window.stride == 0]

    @property
    def reach(self) -> range:
        """The range of source offsets that one group reads, with any gaps between them."""
        if not self.transposed:
            window = self.window
            return range(-window.before, window.lead + 1)
        offsets = [offset for result in range(self.result_step) for _, offset in self.taps(result)]
        return range(min(offsets), max(offsets) + 1)

    def margins(self, *, complete: bool) -> tuple[int, int]:
        """Returns how many groups at each end meet padding.

        With `complete`, it also counts those that read a window which does.
        """
        step, reach, window = self.source_step, self.reach, self.window
        left = ceil_divide(-reach.start, step)
        right = ceil_divide(reach.stop - self.input_tail, step) - 1
        if complete and self.spec:
            left += ceil_divide(window.before, window.stride)
            right = max(
                right, reach.stop - 1 + ceil_divide(window.lead + 1 + self.output_tail, window.stride) - 1
            )
        return max(left, 0), max(right, self.output_tail > 0)


class Operand(NamedTuple):
    type: Type
    dense: bool  # a vector's elements are consecutive in memory
    chunk: int  # how many may be accessed at once; 0 if they are all one element
    prefetch: Parameter | Literal["each row", "adjacent rows"] | None = None  # or bytes ahead of each access
    nontemporal: bool = False  # is written past the caches
    spacing: tuple[int, int] | None = None  # of a source that is read with its gaps: a pixel's, a channel's


class Stencil(NamedTuple):
    """A kernel's axes and operands.

    The axes are in memory order, and nothing is folded along the last, the channels.
    """

    axes: tuple[Axis, ...]
    operands: tuple[Operand, ...]  # the reducer's sources, then its results
    sources: int
    reducer: Reducer
    position: Type
    stores_last: bool = False  # a tile stores nothing until it has loaded everything

    def untiled(self) -> "Stencil":
        return self._replace(axes=tuple(axis._replace(tile=1) for axis in self.axes))

    def prefetched_bytes(self, operand: int, elements: int) -> int:
        """Returns how many bytes of an operand to prefetch for this many elements.

        A mask gets as many as the data, up to a cache line: it is small, but a miss in it stalls the data.
        """
        own, first = (self.operands[each].type.size * elements for each in (operand, 0))
        return max(own, min(first, CACHE_LINE)) if operand < self.sources else own

    def stride(self, operand: int, axis: int) -> Value:
        return self.axes[axis].strides[operand].get()

    def pointer(self, operand: int, positions: Sequence[Integer], start: Pointer | None = None) -> Pointer:
        """Returns the address of an operand's element at these positions along the leading axes."""
        pointer = start or array(operand)
        for axis, position in enumerate(positions):
            pointer = pointer.advance(position, self.stride(operand, axis))
        return pointer
