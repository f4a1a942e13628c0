"""The base classes of operations on windows, with their checks, shapes, batching and scheduling."""

import functools
import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import ClassVar, NamedTuple, Self

from poolkit._arrays import Array, TensorMeta
from poolkit._dtypes import INTEGER_RANGES
from poolkit._geometry import Pooling, Shape, with_extents
from poolkit._kernels.reducer import Reducer
from poolkit._kernels.selection import Selector, neighbours
from poolkit._lang import Isa, Parameter, Type, type_of
from poolkit._ops.base import Operation, shifted
from poolkit._ops.checks import (
    check_axes,
    check_boundary,
    check_float,
    check_mask,
    check_nodata,
    check_pooling,
    check_range,
    check_real,
    check_shape,
)
from poolkit._ops.equivalents import Arrays
from poolkit._ops.indexed import Gather
from poolkit._ops.jacobian import Algebra, Factor
from poolkit._ops.padding import indices_in_source, padded_copy, source_indices
from poolkit._plan.builder import PlanBuilder, View
from poolkit._plan.footprints import counting_footprint
from poolkit._plan.loop_nest import Windows, make_loop_nest
from poolkit._schedules import border, dispatch

# NaN is always the `math.nan` object, so that equal operations compare equal.
Nodata = int | float | None


class Selection(NamedTuple):
    """Which elements count (nodata apart), how many a result needs, and what a window with fewer gives."""

    mask: bool | None = None  # the value of the second input, if any, where an element counts
    min_count: int | None = None
    fill: Nodata = None


EVERYTHING = Selection()


class WindowOperation(Operation):
    """An operation from an unpooled array to one element for each window."""

    pooling: Pooling

    @property
    def coupled_axes(self) -> tuple[int, ...]:
        return self.pooling.axes

    def check(self, inputs: Sequence[TensorMeta]) -> None:
        check_real(inputs[0])
        check_axes(inputs[0].shape, self.pooling.axes, self.order)
        check_pooling(self.pooling, inputs[0].shape)

    def result_shape(self, shapes: Sequence[Shape]) -> Shape:
        return self.pooling.output_shape(shapes[0])

    def batched(self) -> Self:
        pooling = self.pooling._replace(axes=shifted(self.pooling.axes))
        return self.replace(pooling=pooling, order=(0, *shifted(self.order)))

    @property
    def is_composite(self) -> bool:
        return bool(self.pooling.boundary)

    def factors(self, xp: Algebra, shape: Shape, like: Array, positions: Sequence[Array]) -> Sequence[Factor]:
        """Splits off a boundary as a gather that pads the input. A constant boundary has derivative 0."""
        if not self.is_composite:
            return super().factors(xp, shape, like, positions)
        padding = Gather(self.pooling.axes, self.order), [source_indices(xp, self.pooling, shape, like)]
        return [padding, (self.replace(pooling=self.pooling.on_padded(shape)[0]), positions)]


class Reduction(WindowOperation):
    """An operation defined by a reducer alone. Every schedule of every device serves it, as does Dask."""

    may_be_adaptive: ClassVar[bool] = False
    tap_numbers: ClassVar[tuple[str, ...]] = ()  # which of "weights" and "heights" it takes

    # An operation that offers these declares them as fields.
    nodata: Nodata
    selection: Selection

    @abstractmethod
    def reducer(self, isa: Isa, types: Sequence[Type], windows: Windows) -> Reducer:
        """Returns the reducer for inputs and results of these types."""

    def check(self, inputs: Sequence[TensorMeta]) -> None:
        super().check(inputs)
        x, *masks = inputs
        check_nodata(self.nodata, x.dtype)
        check_nodata(self.selection.fill, self.result_dtypes()[0] or x.dtype, "result", "fill")
        check_range("min_count", self.selection.min_count or 0, least=0)
        for boundary in self.pooling.boundary:
            check_boundary(boundary, x.dtype)
        for mask in masks:
            check_mask(mask, x, mask.shape)
        for name in ("weights", "heights"):
            if (
                self.pooling.footprint
                and getattr(self.pooling.footprint, name)
                and name not in self.tap_numbers
            ):
                raise ValueError(f"{name} is given, but {self.name} takes none; leave it out")
        takes_all = self.nodata is None and self.selection == EVERYTHING and not self.pooling.boundary
        if self.pooling.is_adaptive and not (self.may_be_adaptive and takes_all):
            raise ValueError(f"bins is given, but this {self.name} takes only fixed windows; use 0")

    @property
    def fewest(self) -> int:
        """How many elements a window needs to have a result."""
        return self.selection.min_count or 1

    @property
    def fewest_unmasked(self) -> int:
        """How many elements a window of a masked array needs for its result to be left unmasked."""
        return self.fewest

    @property
    def takes_mask(self) -> bool:
        return "selection" in vars(self) and not self.pooling.is_adaptive

    def avoids_nodata(self, source: str) -> bool:
        """Whether a result that happens to equal nodata moves to the nearest other value of its dtype."""
        return False

    def may_hit_nodata(self, source: str, *, stays_between: bool) -> bool:
        """Whether a real result could equal a finite nodata.

        `stays_between` says that a result always lies between its window's elements.
        """
        if self.nodata is None or not abs(self.nodata) < math.inf:
            return False
        keeps_range = stays_between and self.result_dtypes()[0] == source
        return not (keeps_range and self.nodata in INTEGER_RANGES.get(source, ()))

    def selector(self, windows: Windows, stored: Type, *others: Type) -> Selector | None:
        """Returns the `Selector`, which holds nodata in all of these types.

        It is None if every element counts and no window can have too few.
        """
        mask, min_count, fill = self.selection
        may_lack = min_count and (
            windows.skips_padding or self.fewest > min(windows.terms, self.pooling.present_taps)
        )
        may_fill = fill is not None and windows.may_be_empty
        if self.nodata is None and mask is None and not (may_lack or may_fill):
            return None
        selector = Selector.of(self.nodata, mask, min(self.fewest, windows.terms + 1), stored, *others)
        result = self.result_dtypes()[0] or stored.name
        if fill is not None:
            selector = selector._replace(fill=Parameter(fill, type_of(result)))
        if self.avoids_nodata(stored.name):
            beside = neighbours(self.nodata, stored.name, result)
            selector = selector._replace(beside=tuple(Parameter(each, type_of(result)) for each in beside))
        return selector

    @property
    def indices_result(self) -> int | None:
        """The number of the result that holds indices, if there is one."""
        return None

    def skips_cheaply(self, isa: Isa) -> bool:
        """Whether a kernel that skips padding is as fast in the interior as one that meets none."""
        return True

    def schedule(self, plan: PlanBuilder) -> None:
        arrays, count = plan.arrays(), len(self.result_dtypes())
        sources, results = [each.broadcast_to(arrays[0].shape) for each in arrays[:-count]], arrays[-count:]
        run, mask = functools.partial(self.reduce, plan), self.selection.mask is True
        border.schedule(
            plan,
            border.Reduce(
                self.pooling, sources, results, run, mask, self.indices_result, self.skips_cheaply(plan.isa)
            ),
        )

    def reduce(
        self, plan: PlanBuilder, sources: Sequence[View], results: Sequence[View], windows: Windows
    ) -> None:
        """Adds the steps for windows that skip their padding."""
        reducer = self.reducer(plan.isa, [array.type for array in (*sources, *results)], windows)
        if windows.footprint and reducer.traits.counts_taps:
            reducer = counting_footprint(reducer, windows)
        dispatch.run(plan, make_loop_nest(reducer, sources, results, windows))

    def on_padded_copies(
        self, xp: Algebra, inputs: Arrays, apply: Callable[[Operation, Arrays], Arrays]
    ) -> Arrays:
        (x, *masks), pooling = inputs, self.pooling
        masks = [
            padded_copy(xp, pooling, xp.namespace.broadcast_to(each, x.shape), self.selection.mask)
            for each in masks
        ]
        results = apply(
            self.replace(pooling=pooling.on_padded(x.shape)[0]), [padded_copy(xp, pooling, x), *masks]
        )
        return [
            indices_in_source(xp, pooling, x.shape, result)
            if pooling.boundary and number == self.indices_result
            else result
            for number, result in enumerate(results)
        ]


class Backward(WindowOperation):
    """A linear operation from one gradient per window to the unpooled array."""

    size: Shape

    def check(self, inputs: Sequence[TensorMeta]) -> None:
        check_float(inputs[0])
        check_axes(inputs[0].shape, self.pooling.axes, self.order, self.size)
        shape = self.result_shape([inputs[0].shape])
        check_pooling(self.pooling, shape)
        for each in inputs:
            check_shape(each, self.pooling.output_shape(shape))

    def result_shape(self, shapes: Sequence[Shape]) -> Shape:
        return with_extents(shapes[0], self.pooling.axes, self.size)

    def linearized(self) -> Operation:
        return self
