"""A max pool's gradient, by scattering each window's gradient to its winner, at any window size.

indices = the position of each window's tap
result = scatter(gradient, indices)
"""

import math

from poolkit._kernels.winners import IndexAtTap, WinnersGradient
from poolkit._plan.builder import PlanBuilder, position_type
from poolkit._plan.loop_nest import LoopNest
from poolkit._plan.schedule import prefer, require, schedule
from poolkit._plan.stencils import UNROLLED_STRIDE
from poolkit._schedules import dispatch, scatter

# Scattering a gradient to its winner costs about as much as gathering from this many windows.
_SCATTERED_TAPS = 25

# Along a row, gathering is still the cheaper up to this overlap, however large the window.
_GATHERED_OVERLAP = 8


@schedule("SendToWinners", serves=WinnersGradient)
def send_to_winners(plan: PlanBuilder, nest: LoopNest) -> None:
    require(nest.reduced, "no window has more than one tap")
    prefer(nest, _pays(plan, nest), "gathering from each element's windows is quicker")
    (gradient, taps, result), windows, positions = nest.views(), nest.windows, 1
    for axis in reversed(windows):
        windows[axis] = windows[axis]._replace(index_stride=positions)
        positions *= windows[axis].extent
    indices = plan.temporary(position_type(positions), taps.shape, taps.order)
    dispatch.run_pointwise(plan, IndexAtTap(taps.type, indices.type), [taps], indices, windows)
    scatter.schedule(plan, (gradient, indices, result), tuple(windows), adds=True, windows=windows)


def _pays(plan: PlanBuilder, nest: LoopNest) -> bool:
    """Whether scattering beats gathering from each element's windows.

    Gathering is cheapest across channels and with AVX-512's masks, and scattering along a row.
    """
    *_, row, channels = nest.dimensions
    if channels.results > 1 or not row.reduced:
        return nest.overlap >= _SCATTERED_TAPS + plan.isa.masks_arithmetic
    # Windows that are not written out must be looked up for every vector.
    if row.reduced.window.bins or row.reduced.window.stride > UNROLLED_STRIDE:
        return True
    return (
        math.prod(each.terms for each in nest.reduced) >= _SCATTERED_TAPS and nest.overlap > _GATHERED_OVERLAP
    )
