"""The most frequent element of each window."""

from collections.abc import Sequence

from poolkit._arrays import TensorMeta
from poolkit._geometry import Order, Pooling
from poolkit._kernels.modes import MostFrequent
from poolkit._lang import (
    Isa,
    Type,
)
from poolkit._ops.base import operation
from poolkit._ops.count_pool import all_kept, marked
from poolkit._ops.equivalents import Arrays, WindowAlgebra
from poolkit._ops.windowed import EVERYTHING, Nodata, Reduction, Selection
from poolkit._plan import precision
from poolkit._plan.loop_nest import Windows

TIES = ("smallest", "first")


@operation("mode")
class ModePool(Reduction):
    pooling: Pooling
    nodata: Nodata
    order: Order
    selection: Selection = EVERYTHING
    ties: str = "smallest"

    def check(self, inputs: Sequence[TensorMeta]) -> None:
        super().check(inputs)
        if self.ties not in TIES:
            raise ValueError(f"ties is {self.ties!r}; use one of {TIES}")

    def reducer(self, isa: Isa, types: Sequence[Type], windows: Windows) -> MostFrequent:
        label, by_tap = precision.compared_type(types[0], isa), self.ties == "first"
        counter = precision.counter_type((self.pooling.taps if by_tap else windows.terms) + 1, label)
        return MostFrequent(label, counter, self.selector(windows, types[0], label), types[0], by_tap)

    def equivalent(self, xp: WindowAlgebra, inputs: Arrays) -> Arrays:
        where, labels = xp.namespace.where, xp.taps(inputs[0], self.pooling)
        kept = xp.taps(all_kept(xp, self, inputs), self.pooling)
        counts = ((labels[..., None] == labels[..., None, :]) & kept[..., None, :]).sum(-1)
        counts = where(kept, where(labels == labels, counts, self.pooling.taps + 1), 0)
        is_tied = counts == counts.max(-1, keepdims=True)
        modes = xp.namespace.take_along_axis(labels, is_tied.argmax(-1, keepdims=True), -1)
        modes = where(is_tied, labels, modes).min(-1) if self.ties == "smallest" else modes[..., 0]
        return [marked(xp, self, inputs, where(kept.any(-1), modes, xp.scalar(0, modes)))]
