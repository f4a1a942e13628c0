"""From a job to a stencil: what its code is specialised on, and what it takes as parameters."""

from collections.abc import Collection, Hashable, Mapping, Sequence

from poolkit._geometry import Window, ceil_divide
from poolkit._kernels.frames import RUNTIME, Frame
from poolkit._kernels.stencil import Axis, Operand, Stencil
from poolkit._lang import Type
from poolkit._plan.dimensions import Dimension, Job, Pooled
from poolkit._plan.draft import Parameters, position_type

# Past these, a loop is as fast as the code written out, and far quicker to compile.
_UNROLLED_SIZE = 32
_UNROLLED_STRIDE = 8


def can_unroll(job: Job, pooled: Pooled | None, *, along_row: bool = False) -> bool:
    if pooled is None:
        return True
    size, stride, *_, bins = pooled.window
    if bins or size > min(
        _UNROLLED_SIZE if pooled.windows > 1 else _UNROLLED_STRIDE, job.reducer.unrolled_taps
    ):
        return False
    return stride <= _UNROLLED_STRIDE or not (job.spreads or along_row)


def rolled_axes(
    job: Job, *, row: bool | None = None, longest: int = _UNROLLED_SIZE, vectors: int = 1
) -> set[int]:
    """The axes that would make the code too long for a line of `vectors`. `row` settles the row axis."""
    rolled, taps = set(), vectors
    for number, dimension in reversed(list(enumerate(job.dimensions))):
        if pooled := dimension.folded:
            cells = max(pooled.window.size, pooled.window.stride if job.spreads else 1)
            fits = can_unroll(job, pooled) and cells <= longest and taps * cells <= job.reducer.unrolled_taps
            rolls = row if row is not None and number == len(job.dimensions) - 2 else not fits
            if rolls:
                rolled.add(number)
            taps *= job.reducer.unrolled_taps if rolls else cells
    return rolled


def bases(job: Job, dimension: Dimension, *, rolled: bool = False) -> int:
    if job.spreads and dimension.folded and not rolled:
        return ceil_divide(dimension.results, dimension.folded.window.stride)
    return dimension.results


def is_dense(job: Job, array: int, *, along_row: bool) -> bool:
    *_, row, channels = job.dimensions
    size = job.arrays[array].type.size
    if channels.results > 1 and channels.strides[array] != size:
        return False
    return not along_row or job.extent(row, array) == 1 or row.strides[array] == size * channels.results


def is_uniform(job: Job, array: int, *, along_row: bool) -> bool:
    """Whether a line reads one element over and over, as in the gradient of a sum."""
    axes = job.dimensions[-2 if along_row else -1 :]
    return array < job.sources and all(axis.strides[array] == 0 or axis.sources == 1 for axis in axes)


def strided_operand(job: Job, array: int, *, along_row: bool) -> Operand:
    """For an array that is not dense."""
    return Operand(job.arrays[array].type, False, 0 if is_uniform(job, array, along_row=along_row) else 1)


def job_position(job: Job, threads: int = 1) -> Type:
    largest = [threads, *(max(dimension.sources, dimension.results) for dimension in job.dimensions)]
    for field in ("folded", "whole"):
        axes = [pooled for dimension in job.dimensions if (pooled := getattr(dimension, field))]
        largest += [
            max(*each.window, each.window.span, each.extent, each.weight * each.window.size) for each in axes
        ]
        largest += [each.index_step * each.extent for each in axes if job.indexes]
    return position_type(*largest)


def make_stencil(
    job: Job, rolled: Collection[int], tiles: Mapping[int, int], operands: Sequence[Operand], position: Type
) -> tuple[Stencil, Parameters]:
    parameters = dict(job.parameters)
    # The size of a global or adaptive window changes with every image, and with it the taps' numbers.
    varies = bool(rolled) or any(
        _varies(dimension.whole) for dimension in job.dimensions if not dimension.folded
    )

    def frame(pooled: Pooled, key: Hashable, *, fixed: bool, fixed_stride: bool = False) -> Frame:
        window = pooled.window
        known = {**window._asdict(), **pooled._asdict(), "count": pooled.windows}
        parameters.update({(key, name): value for name, value in known.items() if name != "window"})
        if not fixed:
            stride = window.stride if fixed_stride else RUNTIME
            dilation = RUNTIME if window.dilation > 1 else 1
            window = Window(RUNTIME, stride, dilation, window.before and RUNTIME, 0, window.bins and RUNTIME)
        weight = RUNTIME if varies and pooled.weight > 1 else pooled.weight
        return Frame(
            key, window._replace(after=RUNTIME), weight, pooled.rank, pooled.clipped, pooled.hollow, position
        )

    axes = []
    for number, dimension in enumerate(job.dimensions):
        rolls, (sources, results, strides, folded, whole) = number in rolled, dimension
        count = bases(job, dimension, rolled=rolls)
        parameters |= {("sources", number): sources, ("results", number): results, ("bases", number): count}
        parameters |= {("stride", array, number): stride for array, stride in enumerate(strides)}
        axis = Axis(rolled=rolls, tile=tiles.get(number, 1))
        if folded:
            covered = job.spreads and rolls and folded.windows == 1 and folded.tiles
            own = frame(folded, number, fixed=not rolls, fixed_stride=job.spreads and not covered)
            axis = axis._replace(frame=own, spreads=job.spreads, covered=covered)
        if whole:
            axis = axis._replace(
                whole=axis.frame
                if whole == folded
                else frame(whole, ("whole", number), fixed=not _varies(whole))
            )
        if folded and not rolls:
            surplus = min(sources - count * axis.source_step, axis.reach.stop - axis.source_step)
            axis = axis._replace(surplus=surplus, missing=count * axis.result_step - results)
        axes.append(axis)
    return Stencil(tuple(axes), tuple(operands), job.sources, job.reducer, position), parameters


def _varies(pooled: Pooled | None) -> bool:
    return pooled is not None and (pooled.windows == 1 or bool(pooled.window.bins))


def shared_rows(job: Job, rolled: Collection[int], most: int) -> dict[int, int]:
    """Tiles for the axis above the row, if its windows overlap enough for neighbours to share their work."""
    number = len(job.dimensions) - 3
    pooled = job.dimensions[number].folded
    if rolled or not pooled or pooled.window.stride > 1 or not job.reducer.divisible:
        return {}
    return {number: min(most if job.taps <= 32 else 2, job.dimensions[number].results)}


def leading_grid(job: Job, stencil: Stencil, axes: int) -> list[int]:
    return [
        ceil_divide(
            bases(job, dimension, rolled=axis.rolled),
            dimension.folded.window.size if dimension.folded and axis.scanned else axis.tile,
        )
        for dimension, axis in zip(job.dimensions[:axes], stencil.axes, strict=False)
    ]
