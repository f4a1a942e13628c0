"""When a CPU takes the gradient of a max over flat arrays."""

import math
from collections.abc import Mapping, Sequence

from poolkit._geometry import Window, ceil_divide, dense_strides
from poolkit._kernels.buffers import capacity
from poolkit._kernels.reducers.picks import WinningRowsGradient
from poolkit._kernels.schedules.flat import SpreadFlat
from poolkit._lang import CACHE_LINE, unsigned
from poolkit._plan import precision
from poolkit._plan.dimensions import Pooled
from poolkit._plan.draft import Array, Draft, Parameters
from poolkit._plan.streaming import is_worth_streaming

# With more taps along all the axes together, sending each gradient to its winner is cheaper.
_MOST_TAPS = 28

# A stencil is as quick for windows this small, if the last axis fills its vectors.
_FEW_TAPS = 9

# Enough that an addition seldom waits for the last.
_VECTORS = 4

# A run should stay in the first-level cache, and be long beside its margins, which are computed twice.
_RUN_ELEMENTS, _RUN_MARGINS = 2048, 8


def spread_flat(
    draft: Draft, axes: Mapping[int, Pooled], gradient: Array, taps: Array, result: Array
) -> bool:
    arrays, steps = (gradient, taps, result), dense_strides(result.shape, result.order)
    folded = {axis: pooled for axis, pooled in sorted(axes.items()) if not pooled.trivial}
    windows = [pooled.window for pooled in folded.values()]
    total, tap = precision.float_total(result.type, result.type, 1), unsigned(taps.type.bits)
    vector, elements = draft.target.dialect.vector_bytes // total.size, math.prod(result.shape)
    if not _suits(windows, result, vector) or not all(
        _is_laid_out(each, result.shape, steps) for each in arrays
    ):
        return False

    passes = tuple(WinningRowsGradient(result.type, total, tap, pooled.weight) for pooled in folded.values())
    lanes = _VECTORS * vector
    parameters = _reaches(windows, [steps[axis] for axis in folded])
    margins = parameters["margins", 0]
    # Each pass may overrun its end by a line.
    room = capacity(passes[0].state, len(passes) - 1) - len(passes) * lanes - margins
    run = min(room, max(_RUN_ELEMENTS, _RUN_MARGINS * margins)) // lanes * lanes
    if run < max(margins, lanes) or elements < lanes:
        return False
    streams = is_worth_streaming(draft, arrays[:2], result) and result.size % CACHE_LINE == 0
    ahead = run + margins - parameters["lead", 0] + parameters["before", 0]
    parameters |= {"elements": elements, "run": run, "ahead": ahead}
    draft.launch(
        SpreadFlat(passes, lanes, streams), arrays, parameters, [ceil_divide(elements, run)], effort=3
    )
    return True


def _suits(windows: Sequence[Window], result: Array, vector: int) -> bool:
    sizes = [window.size for window in windows]
    if len(sizes) < 2 or sum(sizes) > _MOST_TAPS or any(each.stride > 1 or each.bins for each in windows):
        return False
    return math.prod(sizes) > _FEW_TAPS or result.shape[result.order[-1]] < vector


def _is_laid_out(array: Array, shape: Sequence[int], steps: Sequence[int]) -> bool:
    return array.shape == shape and all(
        extent == 1 or stride == step * array.type.size
        for extent, stride, step in zip(shape, array.strides, steps, strict=True)
    )


def _reaches(windows: Sequence[Window], steps: Sequence[int]) -> Parameters:
    """In elements. Each pass starts `lead` before a run, and adds `margins` to its length."""
    parameters: Parameters = {}
    lead = margins = 0
    for number, (window, step) in reversed(list(enumerate(zip(windows, steps, strict=True)))):
        known = {"size": window.size, "before": window.before * step, "step": window.dilation * step}
        parameters |= {
            (name, number): value for name, value in (known | {"lead": lead, "margins": margins}).items()
        }
        lead += (window.span - 1 - window.before) * step
        margins += (window.span - 1) * step
    return parameters
