"""Counts the elements of each window that are not skipped."""

import functools
import math
import operator
from collections.abc import Sequence
from typing import ClassVar

from poolkit._arrays import Array, TensorMeta
from poolkit._dtypes import FLOAT_BITS, tap_dtype
from poolkit._frozen import frozen
from poolkit._geometry import Order, Pooling
from poolkit._kernels.reducer import PLAIN, Fold, OutputVector, Reducer, State, Traits, counting
from poolkit._kernels.selection import Selector, neighbours, selected
from poolkit._lang import Isa, Type, Value, convert
from poolkit._ops.base import operation
from poolkit._ops.checks import check_result_dtype
from poolkit._ops.equivalents import Arrays, WindowAlgebra
from poolkit._ops.jacobian import Algebra, is_data
from poolkit._ops.windowed import EVERYTHING, Nodata, Reduction, Selection
from poolkit._plan import precision
from poolkit._plan.loop_nest import Windows


@operation("count")
class CountPool(Reduction):
    tap_numbers: ClassVar[tuple[str, ...]] = ("weights", "heights")  # It asks only which taps are present.

    pooling: Pooling
    nodata: Nodata
    dtype: str
    order: Order
    selection: Selection = EVERYTHING

    def check(self, inputs: Sequence[TensorMeta]) -> None:
        super().check(inputs)
        check_result_dtype(inputs[0]._replace(dtype="int64"), self.dtype)

    def result_dtypes(self) -> tuple[str | None, ...]:
        return (self.dtype,)

    @property
    def is_continuous(self) -> bool:
        return False

    def reducer(self, isa: Isa, types: Sequence[Type], windows: Windows) -> Reducer:
        compared = precision.compared_type(types[0], isa)
        counter = precision.counter_type(windows.terms, compared if self.nodata is not None else types[-1])
        return Count(compared, counter, types[-1], self.selector(windows, types[0], compared))

    def equivalent(self, xp: WindowAlgebra, inputs: Arrays) -> Arrays:
        return [xp.astype(xp.total(xp.astype(all_kept(xp, self, inputs), "int64"), self.pooling), self.dtype)]


def count_data(xp: Algebra, reduction: Reduction, inputs: Sequence[Array]) -> Array:
    """Counts the elements that each of a reduction's windows keeps, in a narrow dtype."""
    pooling = reduction.pooling
    dtype = xp.available_dtype(tap_dtype(pooling.taps) if type(pooling.taps) is int else "int64")
    selection = Selection(reduction.selection.mask)
    return xp.apply(CountPool(pooling, reduction.nodata, dtype, reduction.order, selection), inputs)[0]


def kept_elements(xp: Algebra, reduction: Reduction, inputs: Sequence[Array]) -> list[Array]:
    """Returns masks that broadcast to the first input. An element counts where all of them are true."""
    masks = [mask if reduction.selection.mask else ~mask for mask in inputs[1:]]
    return masks if reduction.nodata is None else [*masks, is_data(xp, inputs[0], reduction.nodata)]


def all_kept(xp: Algebra, reduction: Reduction, inputs: Sequence[Array]) -> Array:
    """Combines the `kept_elements` into one mask of the input's shape."""
    return functools.reduce(
        operator.and_, kept_elements(xp, reduction, inputs), xp.namespace.ones_like(inputs[0], dtype=bool)
    )


def marked(
    xp: Algebra, reduction: Reduction, inputs: Sequence[Array], result: Array, mark: int | None = None
) -> Array:
    """Replaces the results of windows with too few elements, as `Selector.marked` does in a kernel.

    They become `mark` if it is given, and otherwise fill, nodata or NaN.
    """
    nodata, (mask, min_count, fill) = reduction.nodata, reduction.selection
    if nodata is None and fill is None and mask is None and not min_count:
        return result
    stored = None if nodata is None else xp.scalar(nodata, inputs[0])
    number = next((each for each in (mark, fill, stored) if each is not None), math.nan)
    if number is math.nan and xp.dtype(result) not in FLOAT_BITS:
        return result
    has_result = xp.astype(count_data(xp, reduction, inputs), "int64") >= reduction.fewest
    return xp.namespace.where(has_result, result, xp.scalar(number, result))


def off_nodata(xp: Algebra, nodata: float, x: Array, result: Array, rounded_up: Array) -> Array:
    """Moves a result that equals nodata to its neighbour, as `Selector.off_nodata` does in a kernel."""
    below, above = (xp.scalar(each, result) for each in neighbours(nodata, xp.dtype(x), xp.dtype(result)))
    is_nodata = result == xp.scalar(xp.scalar(nodata, x), result)
    return xp.namespace.where(is_nodata, xp.namespace.where(rounded_up, below, above), result)


@frozen
class Count(Reducer):
    compared: Type
    counter: Type
    result: Type
    selector: Selector | None

    @property
    def traits(self) -> Traits:
        return PLAIN

    @property
    def state(self) -> tuple[Type, ...]:
        return (self.counter,)

    def fold(self) -> Fold:
        return counting(self.counter, lambda element: selected(self.selector, element, self.compared)[1])

    def finish(self, state: State, output: OutputVector) -> Sequence[Value]:
        return [convert(state[0], self.result)]
