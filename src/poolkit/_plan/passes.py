"""Splits a job into passes over one axis each, where that saves work or makes work for more threads."""

import math
from collections.abc import Iterator, Sequence

from poolkit._geometry import Window, ceil_divide
from poolkit._kernels.reducers import Stage
from poolkit._plan import cpu, gpu
from poolkit._plan.dimensions import Job, Pooled, merge_passing
from poolkit._plan.draft import Draft

# Up to this many merges per element, folding all axes at once beats the extra trip through memory.
_DIRECT_OVERLAP = 36

# Unless the window is too large to write out, and so reuses nothing.
_DIRECT_ROLLED_OVERLAP = 8

Step = tuple[int, Pooled]


def run(draft: Draft, job: Job) -> None:
    schedule = gpu.schedule if draft.target.is_gpu else cpu.schedule
    steps = list(_steps(job, draft.target.is_gpu)) if job.reducer.separable else []
    for each in _passes(draft, job, steps) if len(steps) > 1 else [job]:
        schedule(draft, each)


def _steps(job: Job, is_gpu: bool) -> Iterator[Step]:
    """From the last pooled axis to the first, which keeps the order of ties."""
    rolled = job.taps > job.reducer.unrolled_taps
    direct = _DIRECT_ROLLED_OVERLAP if rolled else _DIRECT_OVERLAP
    overlapping = job.overlap > direct
    few_results, many_taps = (1 << 16, 1 << 10) if is_gpu else (1 << 8, 1 << 16)
    starved = (
        not job.spreads
        and job.result_count < few_results
        and math.prod(min(pooled.window.size, pooled.extent) for pooled in job.folded) >= many_taps
    )
    if not (overlapping or starved or (rolled and not is_gpu and cpu.has_long_taps(job))):
        return
    axes = [(number, each.folded) for number, each in enumerate(job.dimensions) if each.folded]
    for number, pooled in sorted(axes, key=lambda axis: -axis[1].rank):
        size, _, dilation, before, _, bins = pooled.window
        extent = min(size, pooled.extent)
        if starved and extent >= many_taps and (pooled.windows, dilation, before, bins) == (1, 1, 0, 0):
            piece = 1 << (extent.bit_length() // 2 + 2)
            pieces = ceil_divide(extent, piece)
            yield number, pooled._replace(window=Window(piece, piece), extent=extent, windows=pieces)
            yield (
                number,
                pooled._replace(window=Window(pieces, pieces), extent=pieces, weight=pooled.weight * piece),
            )
        else:
            yield number, pooled


def _passes(draft: Draft, job: Job, steps: Sequence[Step]) -> Iterator[Job]:
    sources = job.arrays[: job.sources]
    strides = [dimension.strides[: job.sources] for dimension in job.dimensions]
    extents = [dimension.sources for dimension in job.dimensions]
    for count, (axis, pooled) in enumerate(steps, 1):
        finishes, reached = count == len(steps), list(extents)
        reached[axis] = pooled.extent if job.spreads else pooled.windows
        if finishes:
            results = job.arrays[job.sources :]
            written = [dimension.strides[job.sources :] for dimension in job.dimensions]
        else:
            results = tuple(draft.temporary(element, reached) for element in job.reducer.state)
            written = list(zip(*(array.strides for array in results), strict=True))
        dimensions = tuple(
            dimension._replace(
                sources=extents[number],
                results=reached[number],
                strides=strides[number] + written[number],
                folded=pooled if number == axis else None,
                whole=dimension.whole if finishes else None,
            )
            for number, dimension in enumerate(job.dimensions)
        )
        reducer = Stage(job.reducer, resumes=count > 1, finishes=finishes)
        staged = job._replace(
            reducer=reducer, arrays=sources + results, sources=len(sources), dimensions=dimensions
        )
        yield staged.merged(merge_passing)
        sources, strides, extents = results, written, reached
