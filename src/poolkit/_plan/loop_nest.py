"""The loop nest: a stencil's axes, sorted into memory order and merged until few are left."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from poolkit._footprint import Footprint
from poolkit._geometry import Pooling, Shape, Window, ceil_divide, coalesce
from poolkit._kernels.padding import Padding
from poolkit._kernels.reducer import Reducer, Traits
from poolkit._lang import Parameter, Type
from poolkit._plan.builder import View
from poolkit._recording import gcd

# float32 holds a sum of this many terms well. Longer windows are merged only where they are consecutive in
# memory, so that lanes or threads share out their terms.
SHORT_CHAIN, MERGED_LANES = 256, 16


class AxisWindows(NamedTuple):
    """The windows along one axis."""

    window: Window
    extent: int
    windows: int
    rank: int  # among the pooled axes, in the array's order
    tap_stride: int  # what a step adds to a tap's number
    index_stride: int  # what a step adds to an index
    byte_stride: int = 0  # what it adds to the address of an array that is read at taps
    # On a GPU, any mode. On a CPU, one of `NEARBY` if no window has more than half its span in the padding.
    boundary: str = "skip"
    numbers: tuple[int | float, ...] = ()  # what each source holds in the padding, if that is a "number"

    def padding(self, sources: Sequence[Type]) -> Padding:
        """Returns the boundary as a kernel reads it, for sources of these types."""
        is_near = max(self.window.before, self.window.after) < self.extent
        numbers = tuple(map(Parameter, self.numbers, sources))
        return Padding(self.boundary, is_near, Parameter(self.extent), self.rank, numbers)

    @property
    def touches_padding(self) -> bool:
        return bool(self.window.bins) or self.window.touches_padding(self.extent, self.windows)

    @property
    def skips_padding(self) -> bool:
        return self.boundary == "skip" and self.touches_padding

    @property
    def may_be_empty(self) -> bool:
        """Whether some window may have no tap inside the axis."""
        window = self.window
        if window.bins or not self.skips_padding:
            return False
        last_start = (self.windows - 1) * window.stride - window.before
        return window.dilation > 1 or window.before >= window.size or last_start >= self.extent

    @property
    def tiles(self) -> bool:
        """Whether each position is in exactly one window, and each window is complete."""
        size = self.window.size
        adjoin = self.window.stride == size and self.window.dilation == 1
        return adjoin and not self.touches_padding and self.windows * size == self.extent

    @property
    def trivial(self) -> bool:
        return self.tiles and self.window.size == 1

    @property
    def terms(self) -> int:
        """The most elements in a window, with those that a boundary gives."""
        return min(self.window.size, self.extent) if self.boundary == "skip" else self.window.size

    @property
    def overlap(self) -> int:
        """How many windows hold a position, on average and rounded up."""
        return ceil_divide(self.windows * self.terms, self.extent)

    @property
    def most_covering(self) -> int:
        """A bound on how many windows hold one position, and so on the terms of its gradient."""
        window = self.window
        if window.bins:
            return ceil_divide(self.windows, self.extent) + 1
        period = window.stride // gcd(window.stride, window.dilation)
        return min(ceil_divide(window.size, period), self.windows)

    @property
    def can_be_cut(self) -> bool:
        return self.windows == self.window.dilation == 1 and not (self.window.before or self.window.bins)

    def cut(self, piece: int) -> tuple["AxisWindows", "AxisWindows"]:
        """Cuts the one window into pieces of this many taps.

        Returns those, and the window that joins them.
        """
        pieces = ceil_divide(self.terms, piece)
        return (
            self._replace(window=Window(piece, piece), extent=self.terms, windows=pieces),
            self._replace(window=Window(pieces, pieces), extent=pieces, tap_stride=self.tap_stride * piece),
        )

    def grouped(self, group: int) -> tuple["AxisWindows", "AxisWindows"]:
        """Splits the windows into groups of taps, and windows that join those.

        `group` must divide both the size and the stride.
        """
        window = self.window
        before, lead = divmod(window.before, group)
        groups = ceil_divide(self.extent + lead, group)
        joining = Window(window.size // group, window.stride // group, before=before)
        return (
            self._replace(window=Window(group, group, before=lead), windows=groups),
            self._replace(window=joining, extent=groups, tap_stride=self.tap_stride * group),
        )


# The number of a dimension, and the windows that one pass folds along it.
Pass = tuple[int, AxisWindows]


class Windows(dict[int, AxisWindows]):
    """The windows of a call, by pooled axis."""

    footprint: Footprint | None = None

    @property
    def terms(self) -> int:
        return math.prod(axis.terms for axis in self.values())

    @property
    def overlap(self) -> int:
        return math.prod(axis.overlap for axis in self.values())

    @property
    def skips_padding(self) -> bool:
        return any(axis.skips_padding for axis in self.values())

    @property
    def may_be_empty(self) -> bool:
        """Whether some window may have all of its taps in the padding."""
        return self.skips_padding if self.footprint else any(axis.may_be_empty for axis in self.values())


def windows_by_axis(pooling: Pooling, shape: Shape, pooled: Shape | None = None) -> Windows:
    """Returns the windows on an array of this shape, in a canonical form so that equal ones share kernels.

    `pooled` overrides how many there are along each axis.
    """
    axes = Windows()
    axes.footprint = pooling.footprint
    tap_stride = index = 1
    for rank, (axis, window) in reversed(list(enumerate(zip(pooling.axes, pooling.windows, strict=True)))):
        extent, count = (
            shape[axis],
            pooled[axis] if pooled else window.outputs(shape[axis], pooling.ceil_mode),
        )
        if window.bins and extent == count * window.size:
            window = Window(window.size, window.size)
        if window.size == 1:
            window = window._replace(dilation=1)
        if count == 1 and not window.bins:
            window = window._replace(stride=window.span)
        axes[axis] = AxisWindows(window, extent, count, rank, tap_stride, index)
        tap_stride, index = tap_stride * window.size, index * extent
    return axes


class Dimension(NamedTuple):
    sources: int
    results: int
    strides: tuple[int, ...]  # of each array
    reduced: AxisWindows | None = None
    original: AxisWindows | None = None  # for a reducer that asks where its windows lie

    @property
    def is_batch(self) -> bool:
        return self.reduced is None and self.original is None


class LoopNest(NamedTuple):
    """What a schedule is asked to compute: a reducer, its arrays and their axes, with every number known."""

    reducer: Reducer
    arrays: tuple[View, ...]
    sources: int  # how many of the arrays are read
    dimensions: tuple[Dimension, ...]
    transposed: bool = False
    gives_indices: bool = False
    footprint: Footprint | None = None  # of the windows, unless they are plain boxes
    is_pass: bool = False  # It is one of several passes already, and is not split again.
    is_forced: bool = False  # The schedule that is asked must take it if it can, however slowly.

    @property
    def traits(self) -> Traits:
        return self.reducer.traits

    @property
    def windows(self) -> Windows:
        """The windows by the number of their dimension, which is an axis of the `views`."""
        return Windows({number: each.reduced for number, each in enumerate(self.dimensions) if each.reduced})

    def views(self) -> list[View]:
        """Returns the arrays, with one axis for each dimension."""
        return [
            array._replace(
                shape=tuple(self.extent(each, number) for each in self.dimensions),
                strides=tuple(each.strides[number] for each in self.dimensions),
            )
            for number, array in enumerate(self.arrays)
        ]

    @property
    def reduced(self) -> list[AxisWindows]:
        return [dimension.reduced for dimension in self.dimensions if dimension.reduced]

    @property
    def passes(self) -> list[Pass]:
        """One pass for each folded axis. They go from the last to the first, to keep the order of ties."""
        return sorted(self.windows.items(), key=lambda axis: -axis[1].rank)

    @property
    def taps(self) -> int:
        return math.prod(pooled.window.size for pooled in self.reduced)

    @property
    def overlap(self) -> int:
        return math.prod(pooled.overlap for pooled in self.reduced)

    @property
    def result_count(self) -> int:
        return math.prod(dimension.results for dimension in self.dimensions)

    @property
    def relative_cost(self) -> float:
        """A rough estimate of the kernel's time, as a multiple of a copy's."""
        if not self.reducer.traits.splittable:
            return 4 * self.overlap * self.taps
        return 1 + self.overlap / 8

    def extent(self, dimension: Dimension, array: int) -> int:
        return dimension.sources if array < self.sources else dimension.results

    def part(self, number: int, results: range) -> "LoopNest":
        """Restricts a forward nest to these results along one dimension.

        None of their windows may be empty.
        """
        dimensions, sources = list(self.dimensions), results
        _, _, strides, pooled, original = dimensions[number]
        if pooled:
            window = pooled.window
            start, last = (each * window.stride - window.before for each in (results[0], results[-1]))
            sources, window = window.between(start, last + window.span, pooled.extent)
            pooled = pooled._replace(window=window, extent=len(sources), windows=len(results))
            pooled = pooled if pooled.touches_padding else pooled._replace(boundary="skip")
        dimensions[number] = Dimension(len(sources), len(results), strides, pooled, original and pooled)
        firsts = [sources.start] * self.sources + [results.start] * (len(self.arrays) - self.sources)
        arrays = tuple(
            array._replace(offset=array.offset + first * stride, alignment=1)
            for array, first, stride in zip(self.arrays, firsts, strides, strict=True)
        )
        return self._replace(arrays=arrays, dimensions=tuple(dimensions))

    def follows(self, outer: Dimension, inner: Dimension) -> bool:
        """Whether the two axes could be one in every array."""
        return all(
            outer.strides[array] == inner.strides[array] * self.extent(inner, array)
            or 1 in (self.extent(outer, array), self.extent(inner, array))
            for array in range(len(self.arrays))
        )

    def joined(self, outer: Dimension, inner: Dimension, pooled: AxisWindows | None = None) -> Dimension:
        strides = tuple(
            (outer if self.extent(inner, array) == 1 else inner).strides[array]
            for array in range(len(self.arrays))
        )
        original = pooled if inner.original else None
        return Dimension(
            outer.sources * inner.sources, outer.results * inner.results, strides, pooled, original
        )

    def merged(self, merge: Callable[["LoopNest", Dimension, Dimension], Dimension | None]) -> "LoopNest":
        def join(outer: Dimension, inner: Dimension) -> Dimension | None:
            return merge(self, outer, inner) if self.follows(outer, inner) else None

        kept = [each for each in self.dimensions if not (each.is_batch and each.results == 1)]
        return self._replace(dimensions=tuple(coalesce(kept, join)))


def make_loop_nest(
    reducer: Reducer,
    sources: Sequence[View],
    results: Sequence[View],
    pooled: Mapping[int, AxisWindows],
    *,
    transposed: bool = False,
    folds: bool = True,
) -> LoopNest:
    """Builds the nest of a reducer over these arrays.

    Without `folds`, the reducer is element-wise, and is only told where the windows lie.
    """
    dimensions, indexes = [], reducer.traits.gives_indices
    # The unpooled array is the larger, so its order decides.
    for axis in (sources if folds and not transposed else results)[0].order:
        along = pooled.get(axis)
        reduced = along if along and folds and not along.trivial else None
        original = (
            along
            if along and reducer.traits.needs_bounds and (not along.trivial or (indexes and along.extent > 1))
            else None
        )
        strides = tuple(array.strides[axis] for array in (*sources, *results))
        dimensions.append(
            Dimension(sources[0].shape[axis], results[0].shape[axis], strides, reduced, original)
        )
    nest = LoopNest(reducer, (*sources, *results), len(sources), tuple(dimensions), transposed, indexes)
    if isinstance(pooled, Windows) and pooled.footprint and folds:
        return nest._replace(footprint=pooled.footprint).merged(merge_batch)
    return nest.merged(merge_batch).merged(merge_global)


def merge_batch(nest: LoopNest, outer: Dimension, inner: Dimension) -> Dimension | None:
    return nest.joined(outer, inner) if outer.is_batch and inner.is_batch else None


def merge_global(nest: LoopNest, outer: Dimension, inner: Dimension) -> Dimension | None:
    """Flattens two axes if the windows hold whole rows: 7x7 of 7x7 becomes 49 of 49."""
    above, below = outer.reduced, inner.reduced
    if not (above and below and below.windows == 1 and below.tiles):
        return None
    window, row = above.window, below.extent
    if (
        window.size * row > SHORT_CHAIN
        and not nest.transposed
        and inner.strides[0] != nest.arrays[0].type.size
    ):
        return None
    if (
        window.dilation > 1
        or window.bins
        or above.boundary != "skip"
        or (above.tap_stride, above.index_stride) != (below.tap_stride * row, below.index_stride * row)
    ):
        return None
    window = Window(window.size * row, window.stride * row, 1, window.before * row, window.after * row)
    flat = AxisWindows(
        window, above.extent * row, above.windows, above.rank, below.tap_stride, below.index_stride
    )
    return nest.joined(outer, inner, flat)


def merge_rows(nest: LoopNest) -> LoopNest:
    """Joins rows that their windows tile exactly into one long row. It needs a nest `with_channels`."""
    *leading, row, channels = nest.dimensions
    if not (leading and leading[-1].is_batch and row.reduced and row.reduced.tiles):
        return nest
    outer = leading.pop()
    if nest.gives_indices or not nest.follows(outer, row):
        return nest
    long = row.reduced._replace(
        extent=row.reduced.extent * outer.results, windows=row.reduced.windows * outer.results
    )
    return nest._replace(dimensions=(*leading, nest.joined(outer, row, long), channels))


def with_channels(nest: LoopNest) -> LoopNest:
    """Adds axes of length 1 until the nest has at least three, and the last is not pooled."""
    unit = Dimension(1, 1, tuple(array.type.size for array in nest.arrays))
    dimensions = (
        nest.dimensions if nest.dimensions and nest.dimensions[-1].is_batch else (*nest.dimensions, unit)
    )
    return nest._replace(dimensions=(unit,) * (3 - len(dimensions)) + dimensions)
