"""Which way a CPU's vectors lie over a job."""

import math
from collections.abc import Callable

from poolkit._geometry import ceil_divide
from poolkit._kernels.buffers import capacity
from poolkit._kernels.prefetch import PREFETCH_BYTES
from poolkit._kernels.reducers.totals import MeansGradient
from poolkit._kernels.schedules.sweeps import (
    AcrossChannels,
    AcrossCovered,
    AcrossTaps,
    AlongRow,
    ChannelsInBuffer,
    ScanAlongRow,
    Sweep,
)
from poolkit._kernels.stencil import Axis, Operand, Stencil
from poolkit._kernels.strips import power_of_two_within
from poolkit._plan import stencils
from poolkit._plan.dimensions import Job, Pooled, merge_rows, with_channels
from poolkit._plan.draft import Draft, Parameters
from poolkit._plan.streaming import is_worth_streaming, streamed_bytes

# Each vector near an end of a row is a copy of the kernel's code.
_EDGE_VECTORS = 4

# The most vectors that one row of a window may shuffle together, and the most lanes loaded one by one.
_ROW_VECTORS, _SCATTERED_LANES = 32, 8

# A unit of work should be long enough to stream memory, and short enough to share out.
_SEGMENT_BYTES = 64 << 10

# Rows this long are streams of their own, and the widest line is this long.
_STREAM_BYTES, _LINE_BYTES = 16 << 10, 512

# From these overlaps on, scans beat folding every tap.
_BLOCK_SCAN_OVERLAP, _ROW_SCAN_OVERLAP = 6, 12

# Vectors in a run of a row scan, whose buffers then stay in the first-level cache.
_RUN_LANES = 64


def schedule(draft: Draft, job: Job) -> None:
    job = with_channels(job)
    lanes = max(draft.target.dialect.vector_bytes // max(element.size for element in job.reducer.state), 1)
    channels = job.dimensions[-1].results
    narrow = channels < lanes and (lanes % channels == 0 or 2 * channels < lanes or channels == 3)
    if not (narrow and any(way(draft, job, lanes) for way in (_scan_row, _along_row, _across_window))):
        _across_channels(draft, job, lanes)


def _scannable(job: Job, least: int) -> Pooled | None:
    """The job's only window, if it moves one step at a time and overlaps enough for a scan to pay."""
    if len(job.folded) != 1 or not job.reducer.separable:
        return None
    (pooled,) = job.folded
    return (
        pooled if pooled.window.stride == 1 and not pooled.window.bins and pooled.overlap >= least else None
    )


def _block_scan_lanes(job: Job, lanes: int, axes: int) -> int:
    """How wide a line to scan one of the first `axes` with, or 0 if there is none to scan."""
    pooled = _scannable(job, _BLOCK_SCAN_OVERLAP)
    if not pooled or pooled.window.dilation > 1 or not any(each.folded for each in job.dimensions[:axes]):
        return 0
    most = min(capacity(job.reducer.state, 1) // pooled.window.size, lanes * 4 // len(job.reducer.state))
    return power_of_two_within(most) if most >= 4 else 0


def _scan_row(draft: Draft, job: Job, lanes: int) -> bool:
    *_, row, last = job.dimensions
    pooled, channels = _scannable(job, _ROW_SCAN_OVERLAP), last.results
    if not pooled or not row.folded:
        return False
    pixels = power_of_two_within(min(_pixels(lanes, channels), row.sources, row.results))
    # Vectors overrun both ends of a run.
    room = capacity(job.reducer.state, 2) // channels - 3 * lanes
    if room < 2 * pooled.window.span:
        return False
    stencil, parameters = _stencil(draft, job, {len(job.dimensions) - 2}, along_row=True)
    run = min(room - pooled.window.span, max(_RUN_LANES * lanes // channels, 8 * pooled.window.span))
    parameters |= {"run": run // pixels * pixels or pixels, "rounds": pooled.window.size.bit_length() - 1}
    _launch(
        draft,
        job,
        lambda segmented: ScanAlongRow(stencil, segmented, pixels, channels, lanes),
        parameters,
        pixels,
    )
    return True


def _pixels(lanes: int, channels: int) -> int:
    """As few as fill whole vectors, unless that takes more than three."""
    return min(lanes // math.gcd(lanes, channels), power_of_two_within(max(3 * lanes // channels, 1)))


def _is_vector(job: Job, array: int, *, along_row: bool) -> bool:
    return stencils.is_dense(job, array, along_row=along_row) or stencils.is_uniform(
        job, array, along_row=along_row
    )


def _operand(draft: Draft, job: Job, number: int, *, along_row: bool, rolled: bool) -> Operand:
    element = job.arrays[number].type
    if not stencils.is_dense(job, number, along_row=along_row):
        return Operand(element, False, 0 if stencils.is_uniform(job, number, along_row=along_row) else 1)
    *_, above, swept = job.dimensions[: -1 if along_row else None]
    adjacent = above.strides[number] == job.extent(swept, number) * swept.strides[number] < _STREAM_BYTES
    chunk = max(draft.target.dialect.vector_bytes // element.size, 1)
    return Operand(
        element, True, chunk, "each access" if rolled else "adjacent rows" if adjacent else "each row"
    )


def _stencil(
    draft: Draft, job: Job, rolled: set[int], *, along_row: bool, scans: bool = False
) -> tuple[Stencil, Parameters]:
    if scans:
        rolled = {number for number, dimension in enumerate(job.dimensions) if dimension.folded}
    numbers = range(len(job.arrays))
    operands = [_operand(draft, job, number, along_row=along_row, rolled=bool(rolled)) for number in numbers]
    whole_vectors = job.dimensions[-1].results == 1 or not along_row
    tiles = stencils.shared_rows(
        job, rolled, 4 if whole_vectors and all(each.dense for each in operands) else 2
    )
    stencil, parameters = stencils.make_stencil(job, rolled, tiles, operands, stencils.job_position(job))
    for number, array in enumerate(job.arrays):
        # A loop that goes down long rows comes back for the next part of each, and not for the next page.
        swept = math.prod(job.extent(each, number) for each in job.dimensions[-2 if along_row else -1 :])
        returns = swept * array.type.size > 2 * _LINE_BYTES and not (
            along_row and len(job.dimensions) - 2 in rolled
        )
        parameters["ahead", number] = _LINE_BYTES if returns else PREFETCH_BYTES
    axes = tuple(axis._replace(scanned=scans and axis.rolled) for axis in stencil.axes)
    return stencil._replace(axes=axes), parameters


def _streamed(draft: Draft, job: Job, stencil: Stencil, elements: int, *, along_row: bool) -> Stencil | None:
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


def _launch(
    draft: Draft, job: Job, make: Callable[[bool], Sweep], parameters: Parameters, step: int | None
) -> None:
    """`make(segmented)` is the kernel. It moves along its axis by `step`, or else cannot be segmented."""
    whole = make(False)
    swept = len(job.dimensions) + whole.swept
    grid = stencils.leading_grid(job, whole.stencil, swept)
    extent, units = parameters["bases", swept], math.prod(grid)
    segments = int(job.effort * sum(array.size for array in job.arrays)) // (units * _SEGMENT_BYTES)
    segmented = step is not None and units < 64 and segments > 1 and extent > step
    if step and segmented:
        parameters["segment"] = ceil_divide(extent, min(segments, 256) * step) * step
        grid.append(ceil_divide(extent, parameters["segment"]))
    draft.launch(make(segmented), job.arrays, parameters, grid, effort=job.effort)


def has_long_taps(job: Job) -> bool:
    """Whether a tap's channels are too many to hold in registers while a loop goes over the taps."""
    last = job.dimensions[-1]
    is_long = (
        last.passes
        and last.strides[0] == job.arrays[0].type.size
        and last.strides[0] * last.sources > _LINE_BYTES
    )
    return is_long and job.reducer.divisible and not job.spreads


def _across_channels(draft: Draft, job: Job, lanes: int) -> None:
    rolled, scan_lanes = stencils.rolled_axes(job), _block_scan_lanes(job, lanes, -1)
    if rolled and len(job.folded) == 1 and not scan_lanes and has_long_taps(job):
        stencil, parameters = _stencil(draft, job, rolled, along_row=False)
        parameters |= {("ahead", number): PREFETCH_BYTES for number in range(len(job.arrays))}
        return _launch(
            draft,
            job,
            lambda segmented: ChannelsInBuffer(stencil, segmented, 1, lanes),
            parameters,
            _LINE_BYTES,
        )
    if len(job.dimensions) - 2 in rolled and job.reducer.divisible:
        # A loop over taps waits on its own last step, unless it has several vectors in hand.
        lanes *= 8 // len(job.reducer.state)
    lanes = power_of_two_within(min(scan_lanes or lanes, job.dimensions[-1].results))
    stencil, parameters = _stencil(draft, job, rolled, along_row=False, scans=scan_lanes > 0)
    if not all(_is_vector(job, number, along_row=False) for number in range(len(job.arrays))):
        lanes = min(lanes, _SCATTERED_LANES)
    if not scan_lanes:
        stencil = _streamed(draft, job, stencil, lanes, along_row=False) or stencil
    return _launch(
        draft, job, lambda segmented: AcrossChannels(stencil, segmented, 1, lanes), parameters, lanes
    )


def _along_row(draft: Draft, job: Job, lanes: int) -> bool:
    pooled, channels = job.dimensions[-2].folded, job.dimensions[-1].results
    if not all(_is_vector(job, number, along_row=True) for number in range(len(job.arrays))):
        # Each lane is then an instruction of its own, and costs as much code as a vector.
        lanes = min(lanes, _SCATTERED_LANES)
        vectors = _pixels(lanes, channels) * channels // 2
    else:
        vectors = ceil_divide(_pixels(lanes, channels) * channels, lanes)
    if not stencils.can_unroll(job, pooled, along_row=True):
        return False
    if pooled and max(pooled.window[:2]) * vectors > _ROW_VECTORS:
        return False
    job = with_channels(merge_rows(job))
    *_, row, last = job.dimensions
    scan_lanes = _block_scan_lanes(job, lanes, -2)
    scan_lanes = scan_lanes if scan_lanes >= last.results else 0
    rolled = stencils.rolled_axes(job, row=False, vectors=vectors)
    stencil, parameters = _stencil(draft, job, rolled, along_row=True, scans=scan_lanes > 0)
    bases = stencils.bases(job, row)
    pixels = power_of_two_within(max(scan_lanes // channels, 1)) if scan_lanes else _pixels(lanes, channels)
    pixels = min(pixels, power_of_two_within(2 * bases - 1))
    if (
        pixels >= 16
        and ceil_divide(bases, pixels // 2) <= 1.7 * ceil_divide(bases, pixels)
        and job.effort > 2
    ):
        # A kernel that is bound by arithmetic should not spend it on a last vector that is mostly overlap.
        pixels //= 2
    # Streaming is worth shorter vectors that divide the row, where the kernel has little else to do.
    overlap = math.prod(pooled.overlap for pooled in job.folded)
    shares = (1,) if not job.spreads or overlap > 4 else (1, 2) if overlap > 1 else (1, 2, 4)
    for share in () if scan_lanes else shares:
        elements = pixels // share * channels * stencil.axes[-2].result_step
        if elements and (streamed := _streamed(draft, job, stencil, elements, along_row=True)):
            stencil, pixels = streamed, pixels // share
            break
    left, right = _margins(job, stencil.axes[-2], bases)
    head, tail = (ceil_divide(margin, pixels) * pixels for margin in (left, right))
    short = bases < max(head + right, left + tail, left + right + pixels)
    if (ceil_divide(bases, pixels) if short else (head + tail) // pixels) > _EDGE_VECTORS:
        return False

    def make(segmented: bool) -> Sweep:
        return AlongRow(stencil, segmented, pixels, channels, (left, right), bases if short else None)

    _launch(draft, job, make, parameters, None if short else pixels)
    return True


def _margins(job: Job, axis: Axis, bases: int) -> tuple[int, int]:
    """How many bases at each end of the row meet padding."""
    step, reach, pooled = axis.source_step, axis.reach, job.dimensions[-2].folded
    left, right = ceil_divide(-reach.start, step), ceil_divide(reach.stop - axis.surplus, step) - 1
    reducer = getattr(job.reducer, "reducer", job.reducer)
    if pooled and isinstance(reducer, MeansGradient) and reducer.counted:
        # The windows that are read must be complete too.
        window = pooled.window
        last_complete = (pooled.extent + window.before - window.span) // window.stride
        left += ceil_divide(window.before, window.stride)
        right = max(right, bases + reach.stop - 2 - last_complete)
    return max(left, 0), max(right, axis.missing > 0)


def _across_window(draft: Draft, job: Job, lanes: int) -> bool:
    *_, row, last = job.dimensions
    pooled, channels = row.folded, last.results
    if not pooled or not job.reducer.divisible or (pooled.window.dilation > 1 and not job.spreads):
        return False
    length = pooled.extent if job.spreads else min(pooled.window.size, pooled.extent)
    if not job.spreads:
        # Several vectors hide each other's latency, as long as the last, partial line stays a small share.
        lanes *= max(min(length * channels // (3 * lanes), 4 // len(job.reducer.state)), 1)
    pixels = power_of_two_within(max(min(ceil_divide(lanes, channels) * 3 // 2, length), 1))
    if not all(_is_vector(job, number, along_row=True) for number in range(len(job.arrays))):
        pixels = min(pixels, power_of_two_within(max(_SCATTERED_LANES // channels, 1)))
    if pixels < 2:
        return False
    stencil, parameters = _stencil(draft, job, stencils.rolled_axes(job, row=True), along_row=True)
    if job.spreads:
        stencil = _streamed(draft, job, stencil, pixels * channels, along_row=True) or stencil
    kind = AcrossCovered if job.spreads else AcrossTaps
    step = pixels if job.spreads else 1
    _launch(draft, job, lambda segmented: kind(stencil, segmented, pixels, channels), parameters, step)
    return True
