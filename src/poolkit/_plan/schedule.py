"""What a schedule is: a way to compute a loop nest, which states what it needs and may decline."""

from collections.abc import Callable
from typing import NamedTuple

from poolkit._kernels.reducer import Guarantee, Reducer
from poolkit._plan.builder import PlanBuilder
from poolkit._plan.loop_nest import LoopNest

# Adds the steps that compute a nest, or raises `Declined`.
AddSteps = Callable[[PlanBuilder, LoopNest], None]


class Declined(Exception):
    """A schedule does not take a nest. The message is the reason that `explain` prints."""


class Schedule(NamedTuple):
    name: str
    add_steps: AddSteps
    needs: tuple[Guarantee, ...]  # of the reducer's `Traits`
    serves: type  # It is not asked about any other reducer.
    reads_boundaries: bool  # If not, it can only skip padding.
    takes_footprints: bool  # If not, it takes only plain boxes.


def schedule(
    name: str,
    *needs: Guarantee,
    serves: type = Reducer,
    reads_boundaries: bool = False,
    takes_footprints: bool = False,
) -> Callable[[AddSteps], Schedule]:
    """Makes a function a `Schedule`. It is called only for reducers that guarantee all that it `needs`."""
    return lambda add_steps: Schedule(name, add_steps, needs, serves, reads_boundaries, takes_footprints)


def require(condition: object, reason: str) -> None:
    """Declines a nest that the schedule cannot compute."""
    if not condition:
        raise Declined(reason)


def prefer(nest: LoopNest, condition: object, reason: str) -> None:
    """Declines a nest that another schedule computes faster, unless a test or a benchmark forces this one."""
    if not (condition or nest.is_forced):
        raise Declined(reason)
