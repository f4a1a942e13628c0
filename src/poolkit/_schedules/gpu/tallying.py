"""Modes of large windows, a thread for each, from a table in its local memory that counts each label.

thread per result:
    table = count(the labels of its window)
    result = the label of its window that has the highest count in the table
"""

import math

from poolkit._kernels.grid import Grid
from poolkit._kernels.modes import MostFrequent, Tallied
from poolkit._kernels.row_view import power_of_two_within
from poolkit._kernels.tally import TallySpec
from poolkit._plan import stencils
from poolkit._plan.builder import PlanBuilder
from poolkit._plan.loop_nest import LoopNest
from poolkit._plan.schedule import prefer, schedule
from poolkit._schedules.gpu import operands
from poolkit._schedules.gpu.thread_per_tile import ThreadPerTile

# The driver sets a table aside for every thread that the chip can hold, which is up to 270,000. A window with
# more labels than fit is read again for each further share of them.
_TABLE_BYTES = 1 << 10


@schedule("Tally", serves=MostFrequent)
def tally(plan: PlanBuilder, nest: LoopNest) -> None:
    reducer, terms = nest.reducer, math.prod(each.terms for each in nest.reduced)
    assert isinstance(reducer, MostFrequent)
    prefer(nest, terms > nest.traits.unrolled_taps, "comparing all pairs of taps is quicker")
    slots = power_of_two_within(_TABLE_BYTES // (reducer.key.size + reducer.counter.size))
    nest = nest._replace(reducer=Tallied(**vars(reducer), table=TallySpec.of(reducer.key, terms, slots)))
    accessed = [operands.operand(nest, number, 1, along_row=False) for number in range(len(nest.arrays))]
    stencil = operands.make_stencil(nest, stencils.rolled_axes(nest), {}, accessed)
    grid = Grid.of([*stencils.leading_grid(nest, stencil, -1), nest.dimensions[-1].results])
    plan.launch(ThreadPerTile(stencil, grid, 1), grid, nest.arrays, lanes=1)
