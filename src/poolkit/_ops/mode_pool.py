"""The most frequent element of each window, and the smallest of them in a tie."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from poolkit._arrays import TensorMeta
from poolkit._dtypes import FLOAT_BITS
from poolkit._geometry import Order, Pooling
from poolkit._kernels.nodata import NodataMarker, nodata_marker
from poolkit._kernels.reducer import Element, Fold, OutputVector, Reducer, State, add, choose
from poolkit._lang import Isa, Type, Value, constant, convert, select
from poolkit._ops.base import operation
from poolkit._ops.checks import check_nodata
from poolkit._ops.equivalents import Arrays, WindowAlgebra
from poolkit._ops.jacobian import is_data
from poolkit._ops.windowed import Nodata, Reduction
from poolkit._plan import precision
from poolkit._plan.loop_nest import Windows


@operation("mode")
class ModePool(Reduction):
    pooling: Pooling
    nodata: Nodata
    order: Order

    def check(self, inputs: Sequence[TensorMeta]) -> None:
        super().check(inputs)
        name, _, dtype = inputs[0]
        if dtype in FLOAT_BITS:
            raise TypeError(
                f"{name} has dtype {dtype}; a mode needs labels, so convert it to an integer dtype"
            )
        check_nodata(self.nodata, dtype)

    def reducer(self, isa: Isa, types: Sequence[Type], windows: Windows) -> Reducer:
        label = precision.compared_type(types[0], isa)
        counter = precision.counter_type(windows.terms, label)
        return MostFrequent(types[0], label, counter, nodata_marker(self.nodata, label))

    def equivalent(self, xp: WindowAlgebra, inputs: Arrays) -> Arrays:
        (x,), where = inputs, xp.namespace.where
        kept = xp.namespace.ones_like(x, bool) if self.nodata is None else is_data(xp, x, self.nodata)
        labels, kept = xp.taps(x, self.pooling), xp.taps(kept, self.pooling)
        counts = ((labels[..., None] == labels[..., None, :]) & kept[..., None, :]).sum(-1)
        most = counts.max(-1, keepdims=True)
        modes = where(counts == most, labels, labels.max(-1, keepdims=True)).min(-1)
        return [where(most[..., 0] > 0, modes, xp.scalar(self.nodata or 0, x))]


@dataclass(frozen=True)
class MostFrequent(Reducer):
    """Each element counts its equals. That is quadratic in the taps, and free of branches and tables."""

    splittable: ClassVar[bool] = False
    separable: ClassVar[bool] = False

    stored: Type
    label: Type
    counter: Type
    nodata: NodataMarker | None

    @property
    def state(self) -> tuple[Type, ...]:
        return (self.label, self.counter)

    @property
    def unrolled_taps(self) -> int:
        return 16

    def _label(self, element: Element) -> Value:
        return convert(element.load(0), self.label)

    def fold(self) -> Fold:
        identity = (constant(self.label, 0), constant(self.counter, 0))

        def lift(element: Element) -> State:
            label = self._label(element)
            equals = Fold(
                identity[1:], lambda other: (convert(self._label(other).equals(label), self.counter),), add
            )
            state = (label, *element.output.fold(equals))
            return choose(self.nodata.is_data(label), state, identity) if self.nodata else state

        def merge(one: State, other: State) -> State:
            return choose((other[1] > one[1]) | (other[1].equals(one[1]) & (other[0] < one[0])), other, one)

        return Fold(identity, lift, merge)

    def finish(self, state: State, output: OutputVector) -> Sequence[Value]:
        label, count = state
        if self.nodata:
            label = select(count.equals(0), self.nodata.value(self.label), label)
        return [convert(label, self.stored)]
