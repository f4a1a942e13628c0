"""Lanes along a row, one stride group each. Loads deinterleave strided pixels, and stores interleave them."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from poolkit._kernels.lanes import LaneLayout
from poolkit._kernels.reducer import Fold, State
from poolkit._kernels.reductions import (
    AxisReduction,
    Tap,
    Visit,
    merge_all,
    original_bounds,
)
from poolkit._kernels.stencil import Stencil
from poolkit._kernels.windows import WindowBounds
from poolkit._lang import (
    Condition,
    Lane,
    Pointer,
    Value,
    constant,
    splat,
)


class RowLanes(LaneLayout):
    def __init__(self, stencil: Stencil, group: Value, pixels: int, channels: int, *, inside: bool) -> None:
        super().__init__(stencil, pixels, channels)
        self.group, self.inside = group, inside
        self.results = pixels * self.row.result_step
        self.order = list(range(pixels))  # the group of each of a vector's pixels

    @abstractmethod
    def valid(self, offset: int, fold: Fold) -> Condition:
        """Returns which lanes have a real source at this offset, or False if none has."""

    def reductions(self) -> Sequence[AxisReduction | None]:
        return [_AlongRow(self, phase) for phase in range(self.row.result_step)]

    def deinterleaving(self, fold: Fold, visit: Visit) -> Visit:
        """Returns `visit`, or a variant that folds the other axes first and deinterleaves afterwards."""
        return visit

    def sources(self, offset: int) -> list[int]:
        return [offset + pixel * self.row.source_step for pixel in self.order]

    def along(self, first: Value) -> Value:
        return first + constant(first.type, [pixel for pixel in self.order for _ in range(self.channels)])

    def bounds(self) -> WindowBounds:
        return original_bounds(self.row, self.along(self.group), inside=self.inside)

    def interleaved(self, vectors: Sequence[Value]) -> list[Lane]:
        """Returns the lanes of all phases' results, in the order of memory."""
        full = [splat(vector, self.lanes) for vector in vectors]
        lanes = [
            (vector, pixel * self.channels + channel)
            for pixel in map(self.order.index, range(self.pixels))
            for vector in full
            for channel in range(self.channels)
        ]
        return lanes[: self.results * self.channels]

    def load_at_results(self, operand: int, pointer: Pointer, reduction: AxisReduction) -> Value:
        assert isinstance(reduction, _AlongRow)
        step = self.row.result_step
        pixels = [min(pixel * step + reduction.phase, self.results - 1) for pixel in self.order]
        return self.view(operand, pointer).moved(self.group * step).read(pixels, range(self.results), 0)

    def anchor(self, operand: int, pointer: Pointer) -> tuple[Pointer, Value]:
        view = self.view(operand, pointer).moved(self.group)
        return view.pointer, view.offsets([min(pixel, self.results - 1) for pixel in self.order])


class _AlongRow(NamedTuple):
    layout: RowLanes
    phase: int

    def fold(self, fold: Fold, visit: Visit, lanes: int) -> State:
        taps = [self._tap(fold, *tap) for tap in self.layout.row.taps(self.phase)]
        visit = self.layout.deinterleaving(fold, visit)
        return merge_all(fold, [visit(tap) for tap in taps if tap.valid is not False])

    def _tap(self, fold: Fold, tap: int, offset: int) -> Tap:
        layout, spec = self.layout, self.layout.row.spec
        window = (
            (lambda: spec.bounds(layout.along(layout.group + offset), inside=layout.inside)) if spec else None
        )
        return Tap(offset, tap, layout.valid(offset, fold), window)

    def bounds(self) -> WindowBounds:
        return self.layout.bounds()
