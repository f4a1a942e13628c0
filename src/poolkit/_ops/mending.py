"""Keeps an operation right where its quick arithmetic would overflow or underflow, though the result fits.

A CPU notes both in sticky flags, at no cost, and neither NaN nor infinity in the data raises them. So it runs

    result = the operation by its quick reducer
    if a flag was raised:
        mended = the operation by its careful reducer    # in scratch
        result = where(result is suspect, mended, result)

Any other device always runs the careful reducer.

A GPU has no such flags, and on most layers a second launch would cost more than that reducer's additions.
"""

import functools
import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

from poolkit._arrays import Layout
from poolkit._frozen import frozen
from poolkit._kernels.pointwise import Pointwise
from poolkit._kernels.reducer import Fold, OutputVector, State
from poolkit._lang import FLOAT32, Isa, Type, Value, absolute, convert, select
from poolkit._ops.base import Operation
from poolkit._plan.builder import PlanBuilder, View
from poolkit._runtime.base import Mending, Plan
from poolkit._runtime.llvm_lock import compiling
from poolkit._runtime.worker import OVERFLOW, UNDERFLOW, reports_range
from poolkit._schedules import dispatch


class Mended(Operation):
    """An operation with one float result, whose reducer depends on `is_careful`."""

    is_mending: ClassVar[bool] = False

    @abstractmethod
    def may_overflow(self, source: str) -> bool:
        """Whether the quick reducer can overflow for an input of this dtype."""

    def least_trusted(self, source: str) -> float:
        """Returns the magnitude below which a quick result may have lost digits to underflow."""
        return 0

    def is_careful(self, isa: Isa, source: Type) -> bool:
        return self.may_overflow(source.name) and (self.is_mending or not reports_range(isa))

    def plan(self, isa: Isa, layouts: Sequence[Layout]) -> Plan:
        quick, source = super().plan(isa, layouts), layouts[0].dtype
        if not (quick.steps and reports_range(isa) and self.may_overflow(source)):
            return quick
        flags = OVERFLOW | UNDERFLOW if self.least_trusted(source) else OVERFLOW
        plan = functools.partial(self._mending_plan, isa, layouts)
        return quick._replace(mendings=(Mending(flags, plan, tuple(range(len(layouts)))),))

    def _mending_plan(self, isa: Isa, layouts: Sequence[Layout]) -> Plan:
        plan = _IntoScratch(isa, layouts)
        with compiling():
            mending_kind(type(self))(**vars(self)).schedule(plan)
            result, least = plan.result, self.least_trusted(layouts[0].dtype)
            dispatch.run_pointwise(plan, Mend(result.type, result.type, least), [result, plan.mended], result)
        return plan.finish()


@functools.cache
def mending_kind(kind: type) -> Any:
    """Returns a subclass of an operation that has `is_mending` set."""
    return type(kind.__name__, (kind,), {"is_mending": True})


class _IntoScratch(PlanBuilder):
    """Redirects an operation's result to the scratch array `mended`."""

    def __init__(self, isa: Isa, layouts: Sequence[Layout]) -> None:
        super().__init__(isa, layouts)
        self.result = self.array(len(layouts) - 1)
        self.mended = self.temporary(self.result.type, self.result.shape, self.result.order)

    def arrays(self) -> list[View]:
        return [*super().arrays()[:-1], self.mended]


@frozen
class Mend(Pointwise):
    """Keeps the quick result, but takes the careful one where that is not finite or is below `least`."""

    least: float

    def fold(self) -> Fold:
        return super().fold()._replace(lift=lambda element: (self._chosen(element.load(0), element.load(1)),))

    def finish(self, state: State, output: OutputVector) -> Sequence[Value]:
        return state

    def _chosen(self, quick: Value, careful: Value) -> Value:
        own, other = (convert(each, FLOAT32) if each.type.is_half else each for each in (quick, careful))
        is_trusted = (absolute(own) >= self.least) & (absolute(own) < math.inf)
        # A NaN that the data brought keeps its bits.
        return select(is_trusted | other.differs(other), quick, careful)
