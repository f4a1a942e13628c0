"""A CPU's lanes across the channels. This takes any job."""

from poolkit._kernels.prefetch import LONE_PREFETCH_BYTES
from poolkit._kernels.schedules.sweeps import AcrossChannels, ChannelsInBuffer
from poolkit._kernels.strips import power_of_two_within
from poolkit._lang import CACHE_LINE
from poolkit._plan import stencils
from poolkit._plan.cpu import sweeps
from poolkit._plan.cpu.scans import block_scan_lanes
from poolkit._plan.dimensions import Job
from poolkit._plan.draft import Draft

# Up to this size a source is likely to be cached, and the order in which it is read hardly matters.
_CACHED_BYTES = 16 << 20


def has_long_taps(job: Job) -> bool:
    """Whether a tap's channels are too many to hold in registers while a loop goes over the taps."""
    last, size = job.dimensions[-1], job.arrays[0].type.size
    is_long = last.passes and last.strides[0] == size and size * last.sources > sweeps.LINE_BYTES
    return is_long and job.reducer.divisible and not job.spreads


def across_channels(draft: Draft, job: Job, lanes: int) -> None:
    rolled, scan_lanes = stencils.rolled_axes(job), block_scan_lanes(job, lanes, -1)
    stencil, parameters = sweeps.make_stencil(draft, job, rolled, along_row=False, scans=scan_lanes > 0)
    is_uncached = job.arrays[0].size > _CACHED_BYTES
    if rolled and len(job.folded) == 1 and not scan_lanes and has_long_taps(job) and is_uncached:
        parameters |= {("ahead", number): LONE_PREFETCH_BYTES for number in range(len(job.arrays))}
        sweeps.launch(draft, job, ChannelsInBuffer(stencil, 1, lanes), parameters, sweeps.LINE_BYTES)
        return
    if len(job.dimensions) - 2 in rolled and job.reducer.divisible:
        # A loop over taps waits on its own last step, unless it has several vectors in hand.
        lanes *= 8 // len(job.reducer.state)
    lanes = power_of_two_within(min(scan_lanes or lanes, job.dimensions[-1].results))
    if sweeps.is_scattered(job, along_row=False):
        lanes = min(lanes, sweeps.SCATTERED_LANES)
    if not scan_lanes:
        # Part of a cache line is slow to stream if other lines are written before the rest of it.
        whole = max(lanes, min(CACHE_LINE // job.arrays[job.sources].type.size, 4 * lanes))
        if streaming := sweeps.streamed(draft, job, stencil, whole, along_row=False):
            stencil, lanes = streaming, whole
    sweeps.launch(draft, job, AcrossChannels(stencil, 1, lanes), parameters, lanes)
