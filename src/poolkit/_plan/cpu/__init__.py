"""Which way a CPU's vectors lie over a job. Each way but the last may decline it."""

from poolkit._plan.cpu.channels import across_channels, has_long_taps
from poolkit._plan.cpu.flat import spread_flat
from poolkit._plan.cpu.rows import across_planes, across_window, along_row
from poolkit._plan.cpu.scans import scan_row
from poolkit._plan.dimensions import Job, with_channels
from poolkit._plan.draft import Draft

__all__ = ["has_long_taps", "schedule", "spread_flat"]


def schedule(draft: Draft, job: Job) -> None:
    job = with_channels(job)
    lanes = max(draft.target.dialect.vector_bytes // max(element.size for element in job.reducer.state), 1)
    channels = job.dimensions[-1].results
    narrow = channels < lanes and (lanes % channels == 0 or 2 * channels < lanes or channels == 3)
    ways = (scan_row, along_row, across_planes, across_window) if narrow else ()
    if not any(way(draft, job, lanes) for way in ways):
        across_channels(draft, job, lanes)
