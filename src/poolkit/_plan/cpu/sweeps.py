"""What all of a CPU's sweeps share: their operands, their stencil and their units of work."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import replace

from poolkit._geometry import ceil_divide
from poolkit._kernels.prefetch import LONE_PREFETCH_BYTES, PREFETCH_BYTES
from poolkit._kernels.schedules.sweeps import Sweep
from poolkit._kernels.stencil import Operand, Stencil
from poolkit._kernels.strips import power_of_two_within
from poolkit._plan import stencils
from poolkit._plan.dimensions import Job
from poolkit._plan.draft import Draft, Parameters
from poolkit._plan.streaming import is_worth_streaming, streamed_bytes

# Where each lane is an instruction of its own, more lanes only lengthen the code.
SCATTERED_LANES = 8

# The widest line that a loop over taps keeps in registers.
LINE_BYTES = 512

# Rows this long are streams of their own to the hardware's prefetcher.
_STREAM_BYTES = 16 << 10

# A unit of work should be long enough to stream memory, and short enough to share out.
_SEGMENT_BYTES = 64 << 10
_ENOUGH_UNITS, _MOST_SEGMENTS = 64, 256


def filling_pixels(lanes: int, channels: int) -> int:
    """As few as fill whole vectors, unless that takes more than three."""
    return min(lanes // math.gcd(lanes, channels), power_of_two_within(max(3 * lanes // channels, 1)))


def is_scattered(job: Job, *, along_row: bool) -> bool:
    """Whether some array's lanes must be accessed one by one."""
    return not all(
        stencils.is_dense(job, array, along_row=along_row)
        or stencils.is_uniform(job, array, along_row=along_row)
        for array in range(len(job.arrays))
    )


def operand_of(draft: Draft, job: Job, number: int, *, along_row: bool, rolled: bool) -> Operand:
    element = job.arrays[number].type
    if not stencils.is_dense(job, number, along_row=along_row):
        return stencils.strided_operand(job, number, along_row=along_row)
    *_, above, swept = job.dimensions[: -1 if along_row else None]
    adjacent = above.strides[number] == job.extent(swept, number) * swept.strides[number] < _STREAM_BYTES
    chunk = max(draft.target.dialect.vector_bytes // element.size, 1)
    return Operand(
        element, True, chunk, "each access" if rolled else "adjacent rows" if adjacent else "each row"
    )


def _tiles(job: Job, rolled: set[int], *, along_row: bool, dense: bool) -> dict[int, int]:
    """Neighbouring windows that overlap share their loads and merges."""
    one_vector = dense and (job.dimensions[-1].results == 1 or not along_row)
    tiles = stencils.shared_rows(job, rolled, 4 if one_vector else 2)
    above, row = len(job.dimensions) - 3, job.dimensions[-2]
    if not one_vector or rolled or not job.reducer.divisible:
        return tiles
    if along_row and not (tiles or job.spreads) and (pooled := job.dimensions[above].folded):
        return {above: min(2, pooled.windows)} if pooled.window.size > pooled.window.stride else {}
    if not along_row and row.folded and row.folded.window[1:3] == (1, 1):
        tiles[above + 1] = min(4 if job.taps <= 32 else 2, row.results)
    return tiles


def _is_haste_worthwhile(draft: Draft, job: Job) -> bool:
    """Only x86 is slow to keep a NaN. Without masks, choosing a tap costs so much that it hardly matters."""
    dialect = draft.target.dialect
    if dialect.family != "x86" or not job.reducer.minds_nan:
        return False
    return job.overlap > 4 if len(job.reducer.state) == 1 else job.overlap > 1 and dialect.masks_arithmetic


def make_stencil(
    draft: Draft, job: Job, rolled: set[int], *, along_row: bool, scans: bool = False
) -> tuple[Stencil, Parameters]:
    if scans:
        rolled = {number for number, dimension in enumerate(job.dimensions) if dimension.folded}
    numbers = range(len(job.arrays))
    operands = [
        operand_of(draft, job, number, along_row=along_row, rolled=bool(rolled)) for number in numbers
    ]
    tiles = _tiles(job, rolled, along_row=along_row, dense=all(each.dense for each in operands))
    stencil, parameters = stencils.make_stencil(job, rolled, tiles, operands, stencils.job_position(job))
    goes_down = not (along_row and len(job.dimensions) - 2 in rolled)
    for number, array in enumerate(job.arrays):
        # A loop that goes down long rows comes back for the next part of each, and not for the next page.
        swept = math.prod(job.extent(each, number) for each in job.dimensions[-2 if along_row else -1 :])
        returns = goes_down and swept * array.type.size > 2 * LINE_BYTES
        parameters["ahead", number] = (
            LINE_BYTES if returns else PREFETCH_BYTES if goes_down else LONE_PREFETCH_BYTES
        )
    axes = tuple(axis._replace(scanned=scans and axis.rolled) for axis in stencil.axes)
    return stencil._replace(axes=axes), parameters


def streamed(draft: Draft, job: Job, stencil: Stencil, elements: int, *, along_row: bool) -> Stencil | None:
    """The stencil with its first result streamed, if lines of `elements` tile it in aligned stores."""
    number, swept = job.sources, -2 if along_row else -1
    operand, length = stencil.operands[number], math.prod(each.results for each in job.dimensions[swept:])
    strides = [each.strides[number] for each in job.dimensions[:swept] if each.results > 1]
    width = streamed_bytes(elements * operand.type.size, *strides)
    worthwhile = is_worth_streaming(draft, job.arrays[:number], job.arrays[number])
    if not (worthwhile and operand.dense and width and length % elements == 0):
        return None
    operands = list(stencil.operands)
    operands[number] = Operand(
        operand.type, True, min(operand.chunk, width // operand.type.size), streams=True
    )
    return stencil._replace(operands=tuple(operands))


def launch(
    draft: Draft, job: Job, kernel: Sweep, parameters: Mapping[Hashable, int], step: int | None
) -> None:
    """The kernel moves along its axis by `step`, or else cannot be segmented."""
    swept = len(job.dimensions) + kernel.swept
    grid = stencils.leading_grid(job, kernel.stencil, swept)
    extent, units = parameters["bases", swept], math.prod(grid)
    segments = int(job.effort * sum(array.size for array in job.arrays)) // (units * _SEGMENT_BYTES)
    if step and units < _ENOUGH_UNITS and segments > 1 and extent > step:
        length = ceil_divide(extent, min(segments, _MOST_SEGMENTS) * step) * step
        kernel, parameters = replace(kernel, segmented=True), {**parameters, "segment": length}
        grid.append(ceil_divide(extent, length))
    kernel = replace(kernel, hasty=_is_haste_worthwhile(draft, job))
    draft.launch(kernel, job.arrays, parameters, grid, effort=job.effort)
