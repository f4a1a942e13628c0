"""A CPU's lanes along the row, for few channels: a window each, or else the taps of one long window."""

from collections.abc import Iterator

from poolkit._geometry import ceil_divide
from poolkit._kernels.prefetch import LONE_PREFETCH_BYTES
from poolkit._kernels.reducers import Stage
from poolkit._kernels.reducers.totals import MeansGradient
from poolkit._kernels.schedules.sweeps import AcrossCovered, AcrossPlanes, AcrossTaps, AlongRow
from poolkit._kernels.stencil import Axis, Stencil
from poolkit._kernels.strips import power_of_two_within
from poolkit._plan import stencils
from poolkit._plan.cpu import sweeps
from poolkit._plan.cpu.scans import block_scan_lanes
from poolkit._plan.dimensions import Job, merge_rows, with_channels
from poolkit._plan.draft import Draft

# Each vector near an end of a row is a copy of the kernel's code.
_EDGE_VECTORS = 4

# The most vectors that one row of a window may shuffle together.
_ROW_VECTORS = 32

# With more small planes at once, memory is read too far out of order.
_PLANES = 4

# Above this effort a kernel is bound by arithmetic, and takes half vectors if they cut its lanes to this.
_BUSY_EFFORT, _WORTHWHILE_SHARE = 2, 0.85


def along_row(draft: Draft, job: Job, lanes: int) -> bool:
    pooled, channels = job.dimensions[-2].folded, job.dimensions[-1].results
    scattered = sweeps.is_scattered(job, along_row=True)
    lanes = min(lanes, sweeps.SCATTERED_LANES) if scattered else lanes
    vectors = ceil_divide(sweeps.filling_pixels(lanes, channels) * channels, 2 if scattered else lanes)
    if not stencils.can_unroll(job, pooled, along_row=True):
        return False
    if pooled and max(pooled.window.size, pooled.window.stride) * vectors > _ROW_VECTORS:
        return False
    return _launch_along_row(draft, with_channels(merge_rows(job)), lanes, vectors)


def _launch_along_row(draft: Draft, job: Job, lanes: int, vectors: int) -> bool:
    channels = job.dimensions[-1].results
    scan_pixels = block_scan_lanes(job, lanes, -2) // channels
    rolled = stencils.rolled_axes(job, row=False, vectors=vectors)
    stencil, parameters = sweeps.make_stencil(draft, job, rolled, along_row=True, scans=scan_pixels > 0)
    kernel = _kernel(job, stencil, _row_pixels(job, scan_pixels or sweeps.filling_pixels(lanes, channels)))
    if kernel is None:
        return False
    # Streaming depends on the result's address, so it may choose only among kernels that round alike.
    if not scan_pixels:
        kernel = next(_streaming_kernels(draft, job, kernel), kernel)
    sweeps.launch(draft, job, kernel, parameters, None if kernel.bases else kernel.pixels)
    return True


def _row_pixels(job: Job, most: int) -> int:
    bases = stencils.bases(job, job.dimensions[-2])
    pixels = power_of_two_within(min(most, 2 * bases - 1))
    if pixels < 16 or job.effort <= _BUSY_EFFORT:
        return pixels
    share = ceil_divide(bases, pixels // 2) / (2 * ceil_divide(bases, pixels))
    return pixels // 2 if share <= _WORTHWHILE_SHARE else pixels


def _kernel(job: Job, stencil: Stencil, pixels: int) -> AlongRow | None:
    """None if too much of the row meets padding."""
    bases = stencils.bases(job, job.dimensions[-2])
    left, right = _margins(job, stencil.axes[-2], bases)
    head, tail = (ceil_divide(margin, pixels) * pixels for margin in (left, right))
    short = bases < max(head + right, left + tail, left + right + pixels)
    if (ceil_divide(bases, pixels) if short else (head + tail) // pixels) > _EDGE_VECTORS:
        return None
    return AlongRow(stencil, pixels, job.dimensions[-1].results, (left, right), bases if short else None)


def _streaming_kernels(draft: Draft, job: Job, kernel: AlongRow) -> Iterator[AlongRow]:
    """A backward pass with little else to do gains from shorter vectors too, if they divide the row."""
    for share in (1,) if not job.spreads or job.overlap > 4 else (1, 2) if job.overlap > 1 else (1, 2, 4):
        pixels = kernel.pixels // share
        elements = pixels * kernel.channels * kernel.stencil.axes[-2].result_step
        stencil = sweeps.streamed(draft, job, kernel.stencil, elements, along_row=True) if pixels else None
        if stencil and (streaming := _kernel(job, stencil, pixels)):
            yield streaming


def _margins(job: Job, axis: Axis, bases: int) -> tuple[int, int]:
    """How many bases at each end of the row meet padding."""
    step, reach, pooled = axis.source_step, axis.reach, job.dimensions[-2].folded
    left, right = ceil_divide(-reach.start, step), ceil_divide(reach.stop - axis.surplus, step) - 1
    reducer = job.reducer.reducer if isinstance(job.reducer, Stage) else job.reducer
    if pooled and isinstance(reducer, MeansGradient) and reducer.counted:
        # The windows that are read must be complete too.
        window = pooled.window
        last_complete = (pooled.extent + window.before - window.span) // window.stride
        left += ceil_divide(window.before, window.stride)
        right = max(right, bases + reach.stop - 2 - last_complete)
    return max(left, 0), max(right, axis.missing > 0)


def across_window(draft: Draft, job: Job, lanes: int) -> bool:
    *_, row, last = job.dimensions
    pooled, channels = row.folded, last.results
    if not pooled or not job.reducer.divisible or (pooled.window.dilation > 1 and not job.spreads):
        return False
    length = pooled.extent if job.spreads else min(pooled.window.size, pooled.extent)
    if sweeps.is_scattered(job, along_row=True):
        lanes = min(lanes, sweeps.SCATTERED_LANES)
    elif not job.spreads:
        # Several vectors hide each other's latency, as long as the last, partial line stays a small share.
        lanes *= max(min(length * channels // (3 * lanes), 4 // len(job.reducer.state)), 1)
    pixels = power_of_two_within(min(ceil_divide(lanes, channels) * 3 // 2, length))
    if pixels < 2:
        return False
    stencil, parameters = sweeps.make_stencil(draft, job, stencils.rolled_axes(job, row=True), along_row=True)
    if job.spreads:
        stencil = sweeps.streamed(draft, job, stencil, pixels * channels, along_row=True) or stencil
        sweeps.launch(draft, job, AcrossCovered(stencil, pixels, channels), parameters, pixels)
    else:
        sweeps.launch(draft, job, AcrossTaps(stencil, pixels, channels), parameters, 1)
    return True


def across_planes(draft: Draft, job: Job, lanes: int) -> bool:
    """Global pooling of small planes, where joining one window's lanes would take longer than reading it."""
    *leading, above, row, last = job.dimensions
    is_small = 2 <= row.sources <= sweeps.LINE_BYTES // job.arrays[0].type.size
    is_global = row.folded and row.folded.window.dilation == 1 and row.results == last.results == 1
    if not (is_small and is_global and above.passes and above.results >= _PLANES and job.reducer.divisible):
        return False
    if job.spreads or sweeps.is_scattered(job, along_row=True):
        return False
    turned = job._replace(dimensions=(last, *leading, row, above))
    stencil, parameters = sweeps.make_stencil(
        draft, turned, stencils.rolled_axes(turned, row=True), along_row=False
    )
    sources = [
        sweeps.operand_of(draft, job, number, along_row=True, rolled=True) for number in range(job.sources)
    ]
    stencil = stencil._replace(operands=(*sources, *stencil.operands[job.sources :]))
    parameters |= {("ahead", number): LONE_PREFETCH_BYTES for number in range(len(job.arrays))}
    kernel = AcrossPlanes(stencil, power_of_two_within(min(lanes, row.sources)), _PLANES)
    sweeps.launch(draft, turned, kernel, parameters, _PLANES)
    return True
