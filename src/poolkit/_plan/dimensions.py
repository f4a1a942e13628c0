"""A stencil's axes in memory order, merged until few are left."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from poolkit._geometry import Pooling, Shape, Window, ceil_divide
from poolkit._kernels.reducers import Reducer
from poolkit._plan.draft import Array, Parameters

# float32 holds a sum of this many terms well. Longer windows are merged only where they are consecutive in
# memory, so that lanes or threads share out their terms.
SHORT_CHAIN, MERGED_LANES = 256, 16


class Pooled(NamedTuple):
    """The windows along one axis."""

    window: Window
    extent: int
    windows: int
    rank: int  # among the pooled axes, in the array's order
    weight: int  # what a step adds to a tap's number
    index_step: int  # and to an index
    bytes: int = 0  # and to the address of an array that is read at taps

    @property
    def clipped(self) -> bool:
        return bool(self.window.bins) or self.window.is_clipped(self.extent, self.windows)

    @property
    def hollow(self) -> bool:
        size, stride, dilation, before, _, bins = self.window
        if bins or not self.clipped:
            return False
        return dilation > 1 or before >= size or (self.windows - 1) * stride - before >= self.extent

    @property
    def tiles(self) -> bool:
        """Whether each position is in exactly one window, and each window is complete."""
        size = self.window.size
        return (
            self.window[:4] == (size, size, 1, 0) and not self.clipped and self.windows * size == self.extent
        )

    @property
    def trivial(self) -> bool:
        return self.tiles and self.window.size == 1

    @property
    def overlap(self) -> int:
        """How many windows hold a position, on average and rounded up."""
        return ceil_divide(self.windows * min(self.window.size, self.extent), self.extent)


def windows_by_axis(pooling: Pooling, shape: Shape) -> dict[int, Pooled]:
    """By axis, for an unpooled array of this shape. Windows that mean the same are spelled the same."""
    axes = {}
    weight = index = 1
    for rank, (axis, window) in reversed(list(enumerate(zip(pooling.axes, pooling.windows, strict=True)))):
        extent, count = shape[axis], window.outputs(shape[axis], pooling.ceil_mode)
        if window.bins and extent == count * window.size:
            window = Window(window.size, window.size)
        if window.size == 1:
            window = window._replace(dilation=1)
        if count == 1 and not window.bins:
            window = window._replace(stride=window.span)
        axes[axis] = Pooled(window, extent, count, rank, weight, index)
        weight, index = weight * window.size, index * extent
    return axes


class Dimension(NamedTuple):
    sources: int
    results: int
    strides: tuple[int, ...]  # of each array
    folded: Pooled | None = None
    whole: Pooled | None = None  # for a reducer that asks where its windows lie

    @property
    def passes(self) -> bool:
        return self.folded is None and self.whole is None


class Job(NamedTuple):
    """A stencil, with every number known."""

    reducer: Reducer
    arrays: tuple[Array, ...]
    sources: int  # how many of the arrays are read
    dimensions: tuple[Dimension, ...]
    parameters: Parameters
    spreads: bool = False
    indexes: bool = False  # a result holds positions, so no axis may be merged into a pooled one

    @property
    def folded(self) -> list[Pooled]:
        return [dimension.folded for dimension in self.dimensions if dimension.folded]

    @property
    def taps(self) -> int:
        return math.prod(pooled.window.size for pooled in self.folded)

    @property
    def overlap(self) -> int:
        return math.prod(pooled.overlap for pooled in self.folded)

    @property
    def result_count(self) -> int:
        return math.prod(dimension.results for dimension in self.dimensions)

    @property
    def effort(self) -> float:
        """Roughly, the time as a multiple of a copy's."""
        if not self.reducer.divisible:
            return 4 * self.overlap * self.taps
        return 1 + self.overlap / 8

    def extent(self, dimension: Dimension, array: int) -> int:
        return dimension.sources if array < self.sources else dimension.results

    def follows(self, outer: Dimension, inner: Dimension) -> bool:
        """Whether the two axes could be one in every array."""
        return all(
            outer.strides[array] == inner.strides[array] * self.extent(inner, array)
            or 1 in (self.extent(outer, array), self.extent(inner, array))
            for array in range(len(self.arrays))
        )

    def joined(self, outer: Dimension, inner: Dimension, pooled: Pooled | None = None) -> Dimension:
        strides = tuple(
            (outer if self.extent(inner, array) == 1 else inner).strides[array]
            for array in range(len(self.arrays))
        )
        whole = pooled if inner.whole else None
        return Dimension(outer.sources * inner.sources, outer.results * inner.results, strides, pooled, whole)

    def merged(self, merge: Callable[["Job", Dimension, Dimension], Dimension | None]) -> "Job":
        kept: list[Dimension] = []
        for dimension in reversed(self.dimensions):
            if dimension.passes and dimension.results == 1:
                continue
            if kept and self.follows(dimension, kept[0]) and (both := merge(self, dimension, kept[0])):
                kept[0] = both
            else:
                kept.insert(0, dimension)
        return self._replace(dimensions=tuple(kept))


def make_job(
    reducer: Reducer,
    sources: Sequence[Array],
    results: Sequence[Array],
    pooled: Mapping[int, Pooled],
    parameters: Parameters,
    *,
    spreads: bool = False,
    indexes: bool = False,
    folds: bool = True,
) -> Job:
    dimensions = []
    # The unpooled array is the larger, so its order decides.
    for axis in (sources if folds and not spreads else results)[0].order:
        along = pooled.get(axis)
        folded = along if along and folds and not along.trivial else None
        whole = (
            along
            if along and reducer.needs_spans and (not along.trivial or (indexes and along.extent > 1))
            else None
        )
        strides = tuple(array.strides[axis] for array in (*sources, *results))
        dimensions.append(Dimension(sources[0].shape[axis], results[0].shape[axis], strides, folded, whole))
    job = Job(reducer, (*sources, *results), len(sources), tuple(dimensions), parameters, spreads, indexes)
    return job.merged(merge_passing).merged(merge_global)


def merge_passing(job: Job, outer: Dimension, inner: Dimension) -> Dimension | None:
    return job.joined(outer, inner) if outer.passes and inner.passes else None


def merge_global(job: Job, outer: Dimension, inner: Dimension) -> Dimension | None:
    """Windows that hold whole rows are windows along the flattened axis: 7x7 of 7x7 is 49 of 49."""
    above, below = outer.folded, inner.folded
    if not (above and below and below.windows == 1 and below.tiles):
        return None
    size, stride, dilation, before, after, bins = above.window
    row = below.extent
    if size * row > SHORT_CHAIN and not job.spreads and inner.strides[0] != job.arrays[0].type.size:
        return None
    if (
        dilation > 1
        or bins
        or (above.weight, above.index_step) != (below.weight * row, below.index_step * row)
    ):
        return None
    window = Window(size * row, stride * row, 1, before * row, after * row)
    return job.joined(
        outer,
        inner,
        Pooled(window, above.extent * row, above.windows, above.rank, below.weight, below.index_step),
    )


def merge_rows(job: Job) -> Job:
    """Rows that their windows tile exactly are one long row. Needs the trailing axes of `with_channels`."""
    *leading, row, channels = job.dimensions
    if not (leading and leading[-1].passes and row.folded and row.folded.tiles):
        return job
    outer = leading.pop()
    if job.indexes or not job.follows(outer, row):
        return job
    long = row.folded._replace(
        extent=row.folded.extent * outer.results, windows=row.folded.windows * outer.results
    )
    return job._replace(dimensions=(*leading, job.joined(outer, row, long), channels))


def with_channels(job: Job) -> Job:
    """At least three axes, the last of which passes through."""
    unit = Dimension(1, 1, tuple(array.type.size for array in job.arrays))
    dimensions = job.dimensions if job.dimensions and job.dimensions[-1].passes else (*job.dimensions, unit)
    return job._replace(dimensions=(unit,) * (3 - len(dimensions)) + dimensions)
