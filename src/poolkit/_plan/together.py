"""One plan for several operations on the same array."""

from collections.abc import Sequence

from poolkit._geometry import ceil_divide
from poolkit._kernels.schedules.turns import InTurns
from poolkit._plan.draft import Parameters, Plan
from poolkit._targets.base import Launch, Target

# What one kernel has read in its turn must still be in the second-level cache for the next.
_COST_PER_TURN = 32 << 10


def together(plans: Sequence[Plan], target: Target) -> Plan:
    """Each plan has one input and one result. The results of this one are theirs, in order."""
    launches: list[Launch] = []
    scratch: list[int] = []
    for number, plan in enumerate(plans):
        first = 1 + len(plans) + len(scratch)
        renumbered = (0, 1 + number, *range(first, first + len(plan.scratch)))
        for launch in plan.launches:
            launches.append(launch._replace(arrays=tuple(renumbered[array] for array in launch.arrays)))
        scratch += plan.scratch
    # Launches of one plan depend on each other.
    if not target.is_gpu and all(len(plan.launches) == 1 for plan in plans):
        launches = [_in_turns(launches, target)]
    return Plan(tuple(launches), tuple(scratch))


def _in_turns(launches: Sequence[Launch], target: Target) -> Launch:
    """Kernels number their units in memory order, so in a turn they read about the same part of the input."""
    compiled = target.compile(InTurns(tuple((len(each.arrays), len(each.values)) for each in launches)))
    works, costs = [each.work for each in launches], [each.cost for each in launches]
    turns = min(ceil_divide(min(costs), _COST_PER_TURN), min(works), 2**62 // max(works))
    known: Parameters = {"turns": turns}
    for kernel, launch in enumerate(launches):
        known |= {("code", kernel): launch.compiled.code, ("work", kernel): launch.work}
        known |= {("value", kernel, number): value for number, value in enumerate(launch.values)}
    return Launch(
        compiled._replace(holder=(compiled.holder, *(each.compiled.holder for each in launches))),
        tuple(array for launch in launches for array in launch.arrays),
        tuple(known[key] for key in compiled.parameters),
        turns,
        min(sum(costs), 2**62),
    )
