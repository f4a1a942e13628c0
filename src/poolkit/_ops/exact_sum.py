"""Sums of integers that raise an OverflowError, where `SumPool` would saturate."""

from collections.abc import Sequence
from typing import Any, ClassVar

from poolkit._arrays import Array
from poolkit._dtypes import INTEGER_RANGES
from poolkit._frozen import frozen
from poolkit._kernels.reducer import OutputVector, Reducer, State
from poolkit._kernels.sums import Sum
from poolkit._lang import Isa, Type, Value, convert, type_of, unsigned
from poolkit._ops.jacobian import Algebra
from poolkit._ops.sum_pool import SumPool
from poolkit._plan.loop_nest import Windows


def sum_kind(source: str, dtype: str, terms: int) -> type[SumPool]:
    """Chooses the operation for a sum whose dtype the caller left open: `ExactSum` if it could overflow.

    A symbolic number of terms belongs to a traced program, whose results cannot be seen.
    """
    if dtype not in INTEGER_RANGES or type(terms) is not int:
        return SumPool
    (least, most), (lowest, highest) = INTEGER_RANGES[source], INTEGER_RANGES[dtype]
    return SumPool if lowest <= least * terms and most * terms <= highest else ExactSum


@frozen
class ExactSum(SumPool):
    """A `SumPool` whose results are checked for overflow after the kernel has run.

    It shares `SumPool`'s kernels and PyTorch operator, so a result that cannot be inspected saturates.
    """

    is_audited: ClassVar[bool] = True

    def audit(self, xp: Algebra, inputs: Sequence[Array], results: Sequence[Array]) -> None:
        """Raises `OverflowError` if a sum saturated.

        A result at the dtype's limit may also be exact, or be a fill, so the windows are then read again to
        find out.
        """
        limits = {*INTEGER_RANGES[self.dtype]} - {0}
        if 0 in results[0].shape or limits.isdisjoint(xp.extremes(results[0])):
            return
        if xp.extremes(xp.apply(_Overflows(**vars(self)), inputs)[0])[1]:
            raise OverflowError(
                f"a window's sum does not fit {self.dtype}; pass a float dtype, "
                f'or dtype="{self.dtype}" for sums that saturate'
            )


@frozen
class _Overflows(SumPool):
    """Gives 1 for each window whose sum `dtype` cannot hold, and 0 for any other."""

    def result_dtypes(self) -> tuple[str | None, ...]:
        return ("uint8",)

    def reducer(self, isa: Isa, types: Sequence[Type], windows: Windows) -> Reducer:
        summed: Any = SumPool(**vars(self)).reducer(isa, [*types[:-1], type_of(self.dtype)], windows)
        return Overflow(**vars(summed))


@frozen
class Overflow(Sum):
    def finish(self, state: State, output: OutputVector) -> Sequence[Value]:
        total, *count = self.unpacked(state)
        overflows = self.saturated(total).differs(total)
        if self.selector and count:
            overflows = overflows & ~self.selector.lacks(*count)
        return [convert(overflows, unsigned(8))]
