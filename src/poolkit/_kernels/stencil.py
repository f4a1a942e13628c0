"""The frozen description of a kernel in which each result folds some elements of its sources.

Forward, a result folds the taps of its window. Backward (`spreads`), it folds the windows that cover it.
Both step through an axis in *bases*: base `b` owns the results from `b * result_step`, and reads sources
at fixed offsets from `b * source_step`.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from poolkit._geometry import Window
from poolkit._kernels.frames import Frame
from poolkit._kernels.reducers import Reducer
from poolkit._lang import INT64, Integer, Pointer, Type, Value, array, parameter


class Axis(NamedTuple):
    frame: Frame | None = None  # what is folded along this axis, if anything
    whole: Frame | None = None  # the call's own window, if the reducer asks where it lies
    spreads: bool = False
    rolled: bool = False  # folded by a loop, one result at a time
    scanned: bool = False  # or else by a scan, if it is the only folded axis; it counts as rolled
    covered: bool = False  # by a single window
    tile: int = 1  # bases per unit of work
    surplus: int = 0  # sources past those of the last base, or minus those missing
    missing: int = 0  # results that the last base lacks

    @property
    def window(self) -> Window:
        return self.frame.window if self.frame else Window()

    @property
    def source_step(self) -> int:
        return 1 if self.spreads or self.rolled else self.window.stride

    @property
    def result_step(self) -> int:
        return self.window.stride if self.spreads and not self.rolled else 1

    def cells(self, result: int) -> list[tuple[int, int]]:
        """The tap and source offset of everything that the result at this offset from a base folds."""
        size, stride, dilation, before, *_ = self.window
        if not self.spreads:
            return [(tap, result * stride - before + tap * dilation) for tap in range(size)]
        starts = [(tap, result + before - tap * dilation) for tap in reversed(range(size))]
        return [(tap, start // stride) for tap, start in starts if start % stride == 0]

    @property
    def reach(self) -> range:
        """The source offsets that one base reads, and those between them."""
        offsets = [offset for result in range(self.result_step) for _, offset in self.cells(result)]
        return range(min(offsets), max(offsets) + 1)


class Operand(NamedTuple):
    type: Type
    dense: bool  # a line's elements are consecutive in memory
    chunk: int  # how many may be accessed at once; 0 if they are all one element
    prefetch: Literal["each access", "each row", "adjacent rows"] | None = None
    streams: bool = False  # is written past the caches


class Stencil(NamedTuple):
    """The axes are in memory order, and nothing is folded along the last, the channels."""

    axes: tuple[Axis, ...]
    operands: tuple[Operand, ...]  # the reducer's sources, then its results
    sources: int
    reducer: Reducer
    position: Type

    def extent(self, name: str, axis: int) -> Value:
        """How many "sources", "results" or "bases" an axis has."""
        return parameter((name, axis % len(self.axes)), self.position)

    def stride(self, operand: int, axis: int) -> Value:
        return parameter(("stride", operand, axis % len(self.axes)), INT64)

    def pointer(self, operand: int, positions: Sequence[Integer], start: Pointer | None = None) -> Pointer:
        """The element at these positions along the leading axes."""
        pointer = start or array(operand)
        for axis, position in enumerate(positions):
            pointer = pointer.advance(position, self.stride(operand, axis))
        return pointer
