"""Turns a loop nest into a stencil, by deciding what is compiled in and what is a parameter."""

from collections.abc import Collection, Mapping, Sequence

from poolkit._geometry import ceil_divide
from poolkit._kernels.reciprocal import LARGEST_DIVIDEND, Reciprocal
from poolkit._kernels.stencil import Axis, Operand, Stencil
from poolkit._kernels.windows import Reciprocals, WindowSpec
from poolkit._lang import INT32, Constant, Parameter, Type
from poolkit._plan.builder import position_type
from poolkit._plan.loop_nest import AxisWindows, Dimension, LoopNest

# Past these, a loop is as fast as the code written out, and far quicker to compile.
_UNROLLED_SIZE = 32
UNROLLED_STRIDE = 8

# A tile shares more loads with each further result, but repeats its window's code for it.
_TAPS_OF_DEEP_TILES = 32


def can_unroll(nest: LoopNest, pooled: AxisWindows | None, *, along_row: bool = False) -> bool:
    if pooled is None:
        return True
    longest = min(_UNROLLED_SIZE if pooled.windows > 1 else UNROLLED_STRIDE, nest.traits.unrolled_taps)
    if pooled.window.bins or pooled.window.size > longest:
        return False
    return pooled.window.stride <= UNROLLED_STRIDE or not (nest.transposed or along_row)


def rolled_axes(nest: LoopNest, *, row: bool | None = None, vectors: int = 1) -> set[int]:
    """Returns the axes to loop over, since unrolling them for this many `vectors` would be too long.

    `row` overrides the choice for the row axis.
    """
    rolled, taps = set(), vectors
    for number, dimension in reversed(list(enumerate(nest.dimensions))):
        if pooled := dimension.reduced:
            length = max(pooled.window.size, pooled.window.stride if nest.transposed else 1)
            fits = (
                can_unroll(nest, pooled)
                and length <= _UNROLLED_SIZE
                and taps * length <= nest.traits.unrolled_taps
            )
            rolls = row if row is not None and number == len(nest.dimensions) - 2 else not fits
            if rolls:
                rolled.add(number)
            taps *= nest.traits.unrolled_taps if rolls else length
    return rolled


def groups(nest: LoopNest, dimension: Dimension, *, rolled: bool = False) -> int:
    """Returns how many stride groups an axis has."""
    if nest.transposed and dimension.reduced and not rolled:
        return ceil_divide(dimension.results, dimension.reduced.window.stride)
    return dimension.results


def is_dense(nest: LoopNest, array: int, *, along_row: bool) -> bool:
    *_, row, channels = nest.dimensions
    size = nest.arrays[array].type.size
    if channels.results > 1 and channels.strides[array] != size:
        return False
    return not along_row or nest.extent(row, array) == 1 or row.strides[array] == size * channels.results


def is_uniform(nest: LoopNest, array: int, *, along_row: bool) -> bool:
    """Whether a vector reads one element over and over, as in the gradient of a sum."""
    axes = nest.dimensions[-2 if along_row else -1 :]
    return all(axis.strides[array] == 0 or nest.extent(axis, array) == 1 for axis in axes)


def strided_operand(nest: LoopNest, array: int, *, along_row: bool) -> Operand:
    """Describes an array that is not dense."""
    return Operand(nest.arrays[array].type, False, 0 if is_uniform(nest, array, along_row=along_row) else 1)


def _position_type(nest: LoopNest, threads: int) -> Type:
    largest = [threads]
    for dimension in nest.dimensions:
        largest += [dimension.sources, dimension.results]
        for each in filter(None, (dimension.reduced, dimension.original)):
            largest += [*each.window, each.window.span, each.extent, each.tap_stride * each.window.size]
            largest += [each.index_stride * each.extent] * nest.gives_indices
    return position_type(*largest)


def make_stencil(
    nest: LoopNest,
    rolled: Collection[int],
    tiles: Mapping[int, int],
    operands: Sequence[Operand],
    threads: int = 1,
) -> Stencil:
    """Builds the stencil that loops over the `rolled` axes' windows, and has the others compiled in.

    Extents and strides are always parameters, so that images of many sizes share their kernels.
    """
    position = _position_type(nest, threads)
    # The size of a global or adaptive window changes with every image, and with it the taps' numbers.
    taps_vary = bool(rolled) or any(_varies(each.original) for each in nest.dimensions if not each.reduced)
    axes = tuple(
        _axis(nest, dimension, position, tiles.get(number, 1), rolled=number in rolled, taps_vary=taps_vary)
        for number, dimension in enumerate(nest.dimensions)
    )
    return Stencil(axes, tuple(operands), nest.sources, nest.reducer, position)


def _axis(
    nest: LoopNest, dimension: Dimension, position: Type, tile: int, *, rolled: bool, taps_vary: bool
) -> Axis:
    """Describes one dimension of the nest as an axis of the stencil."""
    sources, results, strides, reduced, original = dimension
    count = groups(nest, dimension, rolled=rolled)
    extents = Parameter(sources, position), Parameter(results, position), Parameter(count, position)
    axis = Axis(*extents, tuple(map(Parameter, strides)), rolled=rolled, tile=tile)
    if reduced:
        covered = nest.transposed and rolled and reduced.windows == 1 and reduced.tiles
        fixed_stride = nest.transposed and not covered
        spec = _window_spec(reduced, position, taps_vary, fixed=not rolled, fixed_stride=fixed_stride)
        axis = axis._replace(spec=spec, transposed=nest.transposed, covered=covered)
    if original and axis.spec and original == reduced:
        axis = axis._replace(original=axis.spec)
    elif original:
        axis = axis._replace(
            original=_window_spec(original, position, taps_vary, fixed=not _varies(original))
        )
    if reduced and not rolled:
        step = axis.source_step
        input_tail = min(sources - count * step, axis.reach.stop - step)
        axis = axis._replace(input_tail=input_tail, output_tail=count * axis.result_step - results)
    return axis


def _window_spec(
    pooled: AxisWindows, position: Type, taps_vary: bool, *, fixed: bool, fixed_stride: bool = False
) -> WindowSpec:
    """Describes an axis's windows to a kernel: as constants if they are `fixed`, and else as parameters."""

    def given(number: int, *, fixed: bool) -> Constant | Parameter:
        return Constant(number) if fixed else Parameter(number, position)

    window = pooled.window
    fixed_taps = not taps_vary or pooled.tap_stride == 1
    # With 32-bit positions, a kernel divides by a parameter by multiplying with its reciprocal.
    is_narrow = position == INT32
    is_small = is_narrow and (window.bins + 1) * (pooled.extent + 1) < LARGEST_DIVIDEND
    reciprocals = Reciprocals(
        Reciprocal.of(window.size) if is_narrow and not fixed else None,
        Reciprocal.of(pooled.tap_stride) if is_narrow and not fixed_taps else None,
        Reciprocal.of(window.bins) if is_small and window.bins else None,
        Reciprocal.of(pooled.extent) if is_small and window.bins else None,
    )
    return WindowSpec(
        size=given(window.size, fixed=fixed),
        stride=given(window.stride, fixed=fixed or fixed_stride),
        dilation=given(window.dilation, fixed=fixed or window.dilation == 1),
        before=given(window.before, fixed=fixed or window.before == 0),
        tap_stride=given(pooled.tap_stride, fixed=fixed_taps),
        after=Parameter(window.after, position),
        bins=Parameter(window.bins, position) if window.bins else None,
        extent=Parameter(pooled.extent, position),
        windows=Parameter(pooled.windows, position),
        index_stride=Parameter(pooled.index_stride, position),
        byte_stride=Parameter(pooled.byte_stride),
        rank=pooled.rank,
        boundary=pooled.boundary,
        skips_padding=pooled.skips_padding,
        may_be_empty=pooled.may_be_empty,
        reciprocals=reciprocals,
    )


def _varies(pooled: AxisWindows | None) -> bool:
    return pooled is not None and (pooled.windows == 1 or bool(pooled.window.bins))


def tile_depth(nest: LoopNest, number: int, most: int) -> int:
    return min(most if nest.taps <= _TAPS_OF_DEEP_TILES else 2, nest.dimensions[number].results)


def shared_rows(nest: LoopNest, rolled: Collection[int], most: int) -> dict[int, int]:
    """Returns a tile for the axis above the row, if its windows overlap enough to share their work."""
    number = len(nest.dimensions) - 3
    pooled = nest.dimensions[number].reduced
    if rolled or not pooled or pooled.window.stride > 1 or not nest.traits.shares_taps:
        return {}
    return {number: tile_depth(nest, number, most)}


def leading_grid(nest: LoopNest, stencil: Stencil, axes: int) -> list[int]:
    """Returns how many tiles there are along each of the first `axes`."""

    def tiles(dimension: Dimension, axis: Axis) -> int:
        if not axis.scan:
            return ceil_divide(groups(nest, dimension, rolled=axis.rolled), axis.tile)
        phases = (
            axis.scan.phases.value if isinstance(axis.scan.phases, Constant) else axis.scan.phases.argument
        )
        return ceil_divide(dimension.results, axis.scan.block.argument * phases) * phases

    return list(map(tiles, nest.dimensions[:axes], stencil.axes))
