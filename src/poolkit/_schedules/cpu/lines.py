"""What the scans along a row share: lifting a stretch of it into a buffer, and finishing results from one.

A *line* has a state for every position of its stretch, whatever the stride. Forward, only some of the windows
on it are results. Transposed, only some of its positions hold a source.
"""

from collections.abc import Callable, Iterator, Sequence

from poolkit._frozen import frozen
from poolkit._kernels.buffers import Buffer
from poolkit._kernels.lanes import PixelLanes
from poolkit._kernels.reducer import State
from poolkit._kernels.reductions import SingleTap, Tap
from poolkit._kernels.row_view import power_of_two_within
from poolkit._kernels.stencil import Stencil
from poolkit._kernels.tiles import OutputCoord, OutputVector, store
from poolkit._lang import (
    Constant,
    Integer,
    Value,
    as_value,
    clamp,
    gather_lanes,
    loop,
    maximum,
    minimum,
    splat,
    unless,
    when,
)
from poolkit._plan.loop_nest import AxisWindows, LoopNest
from poolkit._plan.schedule import require
from poolkit._schedules.cpu.base import CpuSchedule
from poolkit._schedules.cpu.block_scan import can_scan

# Up to this stride, whole vectors are shuffled apart or together. Past it, pixels are moved one by one.
SHUFFLED_STRIDE = 4

# From `_LEAST_OVERLAP` on, a scan takes fewer merges than folding every tap. A window shorter than
# `_SHORT_WINDOW` fills too few vectors for a loop of its own, and so is scanned from `_LEAST_SHORT_OVERLAP`
# on.
_LEAST_OVERLAP, _SHORT_WINDOW, _LEAST_SHORT_OVERLAP = 12, 256, 5


def scanned_row(nest: LoopNest) -> AxisWindows:
    """Gives the windows along the row, or declines a nest whose windows cannot be scanned."""
    pooled = nest.dimensions[-2].reduced
    require(pooled and pooled.overlap > 1, "the windows do not overlap along the row")
    require(all(can_scan(nest, each) for each in nest.reduced), "the windows are not evenly spaced")
    assert pooled
    return pooled


def overlaps_much(pooled: AxisWindows) -> bool:
    """Whether a scan along this axis alone takes fewer merges than folding every tap."""
    is_short = _LEAST_OVERLAP <= pooled.window.size < _SHORT_WINDOW
    return pooled.overlap >= (_LEAST_SHORT_OVERLAP if is_short else _LEAST_OVERLAP)


def lifted_pixels(spread: int, most: int) -> int:
    """Returns how many pixels to lift at once, if sources lie `spread` positions apart."""
    return power_of_two_within(max(most, 1)) if spread <= SHUFFLED_STRIDE else 1


def with_short_stride(stencil: Stencil, pooled: AxisWindows) -> Stencil:
    """Compiles the row's stride into the stencil, if it is short enough to be shuffled."""
    *leading, row, channels = stencil.axes
    assert row.spec
    if pooled.window.stride > SHUFFLED_STRIDE:
        return stencil
    spec = row.spec._replace(stride=Constant(pooled.window.stride))
    row = row._replace(spec=spec, original=spec if row.original is row.spec else row.original)
    return stencil._replace(axes=(*leading, row, channels))


@frozen
class LineSchedule(CpuSchedule):
    """The base of kernels that keep a line in a buffer, from element `base` on.

    They finish `pixels` results at a time.
    """

    lifted: int  # pixels at a time; the row has that many sources

    @property
    def spread(self) -> int:
        """The positions from one source to the next."""
        row = self.stencil.axes[-2]
        return row.window.stride if row.transposed else 1

    def skip(self) -> Integer:
        """Returns the positions from one result to the next."""
        row = self.stencil.axes[-2]
        assert row.spec
        return 1 if row.transposed else row.spec.stride.get()

    def output(
        self, coords: Sequence[OutputCoord], position: Value, pixels: int, *, inside: bool = False
    ) -> OutputVector:
        """Returns the vector of pixels from `position` on.

        Folding it reads sources, and finishing it makes results.
        """
        row, layout = self.stencil.axes[-2], PixelLanes(self.stencil, position, pixels, self.channels)
        spec, along = row.spec, layout.along(position)
        assert spec
        tap = Tap(position, 0, True, lambda: spec.bounds(along, inside=inside))
        return OutputVector(self.stencil, coords, layout, SingleTap(row, tap, along, inside))

    def lift(self, coords: Sequence[OutputCoord], source: Value, *, inside: bool) -> State:
        fold = self.stencil.reducer.fold()._replace(normalize=None)  # The row has not been folded yet.
        return self.output(coords, source, self.lifted, inside=inside).fold(fold)

    def real_sources(self, start: Value, length: Value) -> tuple[Value, Value]:
        spread, extent = self.spread, self.stencil.axes[-2].sources.get()
        low, high = (
            minimum((maximum(end, 0) + (spread - 1)) // spread, extent) for end in (start, start + length)
        )
        return low, high

    def source_vectors(self, start: Value, length: Value) -> Iterator[tuple[Value, Value, bool]]:
        """Loops over a line's vectors of sources.

        It yields each one's first source, its element in the line, and whether its windows are known to meet
        no padding. If a line has too few sources for a vector, the vector overruns one of its ends.
        """
        low, high = self.real_sources(start, length)
        for unshifted in loop(low, high, self.lifted):
            source = maximum(minimum(unshifted, high - self.lifted), 0)
            element = (source * self.spread - start) * self.channels
            for inside in self._either_side(
                source, self.lifted, matters=self.stencil.reducer.traits.has_scale
            ):
                yield source, element, inside

    def put_sources(self, line: Buffer, element: Value, state: State) -> None:
        channels, lanes, spread = self.channels, self.lifted * self.channels, self.spread
        state = tuple(splat(value, lanes) for value in state)
        if spread > SHUFFLED_STRIDE:
            line.put(element, lanes, state)
            return
        gaps = [splat(value, lanes) for value in self.stencil.reducer.fold().identity]
        spaced = [
            gather_lanes(
                [
                    (gap if phase else value, first + lane)
                    for first in range(0, lanes, channels)
                    for phase in range(spread)
                    for lane in range(channels)
                ]
            )
            for value, gap in zip(state, gaps, strict=True)
        ]
        line.put(element, lanes * spread, tuple(spaced))

    def clear(self, line: Buffer, base: Integer, begin: Integer, end: Value, lanes: int) -> None:
        """Stores the identity at these positions, and up to a vector beyond them."""
        first = as_value(base + begin * self.channels, end.type)
        for element in loop(first, base + end * self.channels, lanes):
            line.put(element, lanes, self.stencil.reducer.fold().identity)

    def clear_padding(self, line: Buffer, base: Integer, start: Value, length: Value, lanes: int) -> None:
        """Clears what `put_sources` will leave out."""
        if self.spread > SHUFFLED_STRIDE:
            self.clear(line, base, 0, length, lanes)
            return
        low, high = (clamp(end * self.spread - start, 0, length) for end in self.real_sources(start, length))
        self.clear(line, base, 0, low, lanes)
        self.clear(line, base, high, length, lanes)

    def copy_boundary(self, line: Buffer, base: Value, start: Value, length: Value) -> None:
        """Fills the padding of a lifted line with the states that the row's boundary, if any, puts there."""
        spec, channels = self.stencil.axes[-2].spec, self.channels
        assert spec
        low, high = self.real_sources(start, length)
        for begin, end in ((start, low), (high, start + length)) if spec.boundary != "skip" else ():
            for position in loop(begin, end):
                state = line.get((spec.source_at(position) - start) * channels, channels, past=base)
                line.put(base + (position - start) * channels, channels, state)

    def finish(
        self, coords: Sequence[OutputCoord], first: Value, pixels: int, read: Callable[[Integer, int], State]
    ) -> None:
        """Stores the results from `first` on.

        `read(offset, lanes)` gives the states from that many elements past the first result's.
        """
        stencil, channels, skip = self.stencil, self.channels, self.skip()
        if isinstance(skip, int) and pixels > 1:
            whole = read(0, pixels * channels * skip)
            picks = [pixel * skip * channels + lane for pixel in range(pixels) for lane in range(channels)]
            state = tuple(gather_lanes([(value, pick) for pick in picks]) for value in whole)
        else:
            each = [read(skip * (pixel * channels), channels) for pixel in range(pixels)]
            state = tuple(
                gather_lanes([(value, lane) for value in field for lane in range(channels)])
                for field in zip(*each, strict=True)
            )
        row = stencil.axes[-2]
        for inside in self._either_side(first, pixels, matters=row.original is row.spec and pixels > 1):
            output = self.output(coords, first, pixels, inside=inside)
            store(stencil, coords, output.layout, [stencil.reducer.finish(state, output)])

    def _either_side(self, first: Value, count: int, *, matters: bool) -> Iterator[bool]:
        """Branches on whether these windows all lie inside the row, which spares working out their bounds."""
        spec = self.stencil.axes[-2].spec
        assert spec
        if not (matters and spec.skips_padding):
            yield False
            return
        start = spec.bounds(first, inside=True).start
        last = start + (count - 1) * spec.stride.get() + (spec.size.get() - 1) * spec.dilation.get()
        for inside, branch in ((True, when), (False, unless)):
            for _ in branch((start >= 0) & (last < spec.extent.get())):
                yield inside
