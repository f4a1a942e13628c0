"""Modes of large windows, one window at a time, from a table that counts each label.

for result in results:
    table = count(the labels of its window)
    result = the label of its window that has the highest count in the table
"""

import math

from poolkit._kernels.buffers import BUFFER_BYTES
from poolkit._kernels.modes import MostFrequent, Tallied
from poolkit._kernels.tally import TallySpec
from poolkit._plan.builder import PlanBuilder
from poolkit._plan.loop_nest import LoopNest
from poolkit._plan.schedule import prefer, schedule
from poolkit._schedules.cpu.across_channels import one_by_one

# Counting an element in a table takes about as long as comparing it with this many vectors.
_COMPARISONS_PER_TALLY = 10

# A slot takes up to 8 bytes for its label and as many for its count.
_MOST_SLOTS = BUFFER_BYTES // 16

# The longest stride that is worth shuffling apart.
_UNROLLED_STRIDE = 4


@schedule("Tally", serves=MostFrequent, reads_boundaries=True)
def tally(plan: PlanBuilder, nest: LoopNest) -> None:
    reducer, unrolled = nest.reducer, nest.traits.unrolled_taps
    assert isinstance(reducer, MostFrequent)
    lanes, terms = (
        plan.isa.vector_bytes // reducer.counter.size,
        math.prod(each.terms for each in nest.reduced),
    )
    for row in nest.reduced[-1:]:
        if row.window.size > unrolled or row.window.stride > _UNROLLED_STRIDE or row.windows == 1:
            lanes = min(lanes, nest.dimensions[-1].results)
    prefer(
        nest, terms > max(_COMPARISONS_PER_TALLY * lanes, unrolled), "comparing all pairs of taps is quicker"
    )
    table = TallySpec.of(reducer.key, terms, _MOST_SLOTS)
    one_by_one(plan, nest._replace(reducer=Tallied(**vars(reducer), table=table)))
