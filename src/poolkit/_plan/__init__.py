"""From a problem to an immutable, cached plan. Choices come from general properties, never from timing."""

import functools

from poolkit._plan import indexed, moves, windowed
from poolkit._plan.draft import Draft, Plan
from poolkit._plan.together import together
from poolkit._problem import Gather, Move, Problem, Scatter
from poolkit._targets.base import Target

__all__ = ["Plan", "plan_for", "together"]


@functools.lru_cache(maxsize=1024)
def plan_for(problem: Problem, target: Target) -> Plan:
    """For a problem whose results are not empty."""
    draft = Draft(target, (*problem.inputs, *problem.results))
    operation = problem.operation
    if isinstance(operation, Move):
        moves.plan(draft, operation)
    elif isinstance(operation, Gather):
        indexed.plan_gather(draft, operation)
    elif isinstance(operation, Scatter):
        indexed.plan_scatter(draft, operation)
    else:
        windowed.plan(draft, operation)
    return Plan(tuple(draft.launches), tuple(draft.scratch))
