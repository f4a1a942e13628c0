"""Which way a GPU's threads lie over a job."""

import math

from poolkit._kernels.schedules.threads import TeamPerWindow, ThreadPerLine
from poolkit._kernels.stencil import Operand
from poolkit._kernels.strips import power_of_two_within
from poolkit._plan import stencils
from poolkit._plan.dimensions import Job, merge_rows, with_channels
from poolkit._plan.draft import Draft, alignment_of

_ACCESS_BYTES = 16
_WARP = 32

# Each row that is written out holds its loads in registers.
_UNROLLED_ROWS = 8
_ROW_CELLS = 128


def schedule(draft: Draft, job: Job) -> None:
    job = with_channels(job)
    *_, row, last = job.dimensions
    size = _element_size(job)
    if last.results * size >= _ACCESS_BYTES or (last.results > 4 and last.results % 2):
        _across_channels(draft, job)
    elif stencils.can_unroll(job, row.folded, along_row=True):
        _along_row(draft, with_channels(merge_rows(job)), rolled=False)
    elif job.spreads:
        _along_row(draft, with_channels(merge_rows(job)), rolled=True)
    elif row.folded and row.folded.window.size >= 16 and row.folded.overlap <= 2 and job.reducer.divisible:
        _in_teams(draft, job, min(power_of_two_within(max(row.folded.window.size * size // 24, 2)), _WARP))
    else:
        _across_channels(draft, job)


def _element_size(job: Job) -> int:
    """Of the unpooled array, which has most of the bytes."""
    return job.arrays[-1 if job.spreads else 0].type.size


def _operand(job: Job, number: int, elements: int, *, along_row: bool) -> Operand:
    """For a thread whose lines start at multiples of `elements`."""
    array = job.arrays[number]
    if not stencils.is_dense(job, number, along_row=along_row):
        return stencils.strided_operand(job, number, along_row=along_row)
    inner = 2 if along_row else 1
    length = math.prod(job.extent(dimension, number) for dimension in job.dimensions[-inner:])
    strides = [each.strides[number] for each in job.dimensions[:-inner] if job.extent(each, number) > 1]
    size = array.type.size
    return Operand(
        array.type, True, alignment_of(array.alignment, elements * size, length * size, *strides) // size
    )


def _across_channels(draft: Draft, job: Job) -> None:
    channels = job.dimensions[-1].results
    lanes = math.gcd(channels, min(_ACCESS_BYTES // _element_size(job), 16 if job.reducer.divisible else 2))
    operands = [_operand(job, number, lanes, along_row=False) for number in range(len(job.arrays))]
    rolled = stencils.rolled_axes(job, longest=_UNROLLED_ROWS)
    position = stencils.job_position(job, job.result_count // lanes)
    stencil, parameters = stencils.make_stencil(
        job, rolled, stencils.shared_rows(job, rolled, 2) if job.reducer.separable else {}, operands, position
    )
    grid = [*stencils.leading_grid(job, stencil, -1), channels // lanes]
    draft.launch(ThreadPerLine(stencil, None, lanes), job.arrays, parameters, grid)


def _along_row(draft: Draft, job: Job, *, rolled: bool) -> None:
    *_, above, row, last = job.dimensions
    channels, bases = last.results, stencils.bases(job, row, rolled=rolled)
    stride = row.folded.window.stride if row.folded and not rolled else 1
    # One full access of results if the stride allows, but no more than two of the unpooled array.
    pixel_bytes = math.gcd(channels * _element_size(job), _ACCESS_BYTES)
    most = max(_ACCESS_BYTES * min(stride, 2) // (pixel_bytes * power_of_two_within(stride)), 1)
    if row.folded and not rolled:
        most = min(most, power_of_two_within(_ROW_CELLS // row.folded.window.size))
    pixels = math.gcd(bases, most if job.reducer.divisible else 1)

    def elements(number: int) -> int:
        unpooled = (number >= job.sources) == job.spreads
        return channels if rolled and not unpooled else channels * pixels * (stride if unpooled else 1)

    operands = [_operand(job, number, elements(number), along_row=True) for number in range(len(job.arrays))]
    rolls = stencils.rolled_axes(job, row=rolled, longest=_UNROLLED_ROWS)
    # Only a separable reducer shares partial results between rows; any other holds all their loads.
    shared = max(16 // pixels, 2) if job.reducer.separable else max(8 // pixels, 1)
    tiles = stencils.shared_rows(job, rolls, min(shared, 8 if job.reducer.separable else 2))
    if (
        not (tiles or rolls)
        and pixels * channels * _element_size(job) < _ACCESS_BYTES // 2
        and job.reducer.divisible
    ):
        # An odd width leaves a thread a narrow line. Several rows keep enough of its loads in flight.
        tiles = {len(job.dimensions) - 3: min(4 if job.taps <= 9 else 2, stencils.bases(job, above))}
    position = stencils.job_position(job, job.result_count // pixels)
    stencil, parameters = stencils.make_stencil(job, rolls, tiles, operands, position)
    grid = [*stencils.leading_grid(job, stencil, -2), bases // pixels]
    draft.launch(ThreadPerLine(stencil, pixels, channels), job.arrays, parameters, grid)


def _in_teams(draft: Draft, job: Job, team: int) -> None:
    operands = [Operand(array.type, False, 1) for array in job.arrays]
    position = stencils.job_position(job, job.result_count)
    stencil, parameters = stencils.make_stencil(
        job, stencils.rolled_axes(job, row=True), {}, operands, position
    )
    grid = stencils.leading_grid(job, stencil, len(job.dimensions))
    draft.launch(TeamPerWindow(stencil, team), job.arrays, parameters, grid, team=team)
