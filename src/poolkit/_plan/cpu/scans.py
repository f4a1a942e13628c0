"""When a CPU scans a long window in place of folding every tap."""

from poolkit._kernels.buffers import capacity
from poolkit._kernels.schedules.sweeps import ScanAlongRow
from poolkit._kernels.strips import power_of_two_within
from poolkit._plan.cpu import sweeps
from poolkit._plan.dimensions import Job, Pooled
from poolkit._plan.draft import Draft

# From these overlaps on, scans take fewer merges.
_BLOCK_SCAN_OVERLAP, _ROW_SCAN_OVERLAP = 6, 12

# Vectors in a run of a row scan, whose buffers then stay in the first-level cache.
_RUN_VECTORS = 64


def _scannable(job: Job, least_overlap: int) -> Pooled | None:
    """The job's only window, if it moves one step at a time and overlaps enough."""
    if len(job.folded) != 1 or not job.reducer.separable:
        return None
    (pooled,) = job.folded
    slides = pooled.window.stride == 1 and not pooled.window.bins
    return pooled if slides and pooled.overlap >= least_overlap else None


def block_scan_lanes(job: Job, lanes: int, axes: int) -> int:
    """How wide a line to scan one of the first `axes` with, or 0 if there is none to scan."""
    pooled = _scannable(job, _BLOCK_SCAN_OVERLAP)
    if not pooled or pooled.window.dilation > 1 or not any(each.folded for each in job.dimensions[:axes]):
        return 0
    most = min(capacity(job.reducer.state, 1) // pooled.window.size, lanes * 4 // len(job.reducer.state))
    return power_of_two_within(most) if most >= 4 else 0


def scan_row(draft: Draft, job: Job, lanes: int) -> bool:
    *_, row, last = job.dimensions
    pooled, channels = _scannable(job, _ROW_SCAN_OVERLAP), last.results
    if not pooled or not row.folded:
        return False
    span = pooled.window.span
    pixels = power_of_two_within(min(sweeps.filling_pixels(lanes, channels), row.sources, row.results))
    # Vectors overrun both ends of a run.
    room = capacity(job.reducer.state, 2) // channels - 3 * lanes
    if room < span + max(span, pixels):
        return False
    stencil, parameters = sweeps.make_stencil(draft, job, {len(job.dimensions) - 2}, along_row=True)
    run = min(room - span, max(_RUN_VECTORS * lanes // channels, 8 * span))
    parameters |= {"run": run // pixels * pixels, "rounds": pooled.window.size.bit_length() - 1}
    sweeps.launch(draft, job, ScanAlongRow(stencil, pixels, channels, lanes), parameters, pixels)
    return True
