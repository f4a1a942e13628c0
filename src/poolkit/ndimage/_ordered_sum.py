"""A weighted sum that adds its terms in a given order, in float64, so that it has the bits of SciPy's.

Integer results drop their fraction and derivatives cancel, so a sum in any other order could differ from
SciPy's by much more than its rounding. The array is padded and flat, which makes each tap a fixed offset:

    for vector of positions:
        total = x[position + first offset] * first weight + start
        for offset, other, weight in the later terms:
            total += (x[position + offset] + sign * x[position + other]) * weight    # or without the other
"""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from poolkit._api.arrays import Argument
from poolkit._arrays import Array, TensorMeta
from poolkit._backends.numpy import NUMPY
from poolkit._frozen import frozen
from poolkit._geometry import Order, Shape, ceil_divide, dense_strides
from poolkit._kernels.grid import Grid
from poolkit._lang import (
    FLOAT64,
    INT32,
    INT64,
    Parameter,
    Type,
    Value,
    Variable,
    array,
    constant,
    convert,
    loop,
    minimum,
)
from poolkit._lang.values import cast
from poolkit._ops.base import Operation
from poolkit._plan.builder import PlanBuilder
from poolkit.ndimage._bands import Filter
from poolkit.ndimage._elements import is_exact, itemsize
from poolkit.ndimage._window import Table, Window

# SciPy takes weights that differ by no more than this for equal, and in a table one no larger for absent.
_EPSILON = float(np.finfo(np.float64).eps)

# These many vector registers of totals hide the latency of an addition.
_TOTALS = 4


class Terms(NamedTuple):
    """A sum's terms in order. Taps are numbered row-major within the window."""

    taps: Table
    others: Table  # the tap that each term but the first pairs its own with
    sign: int  # of that other tap, or 0 if there are no pairs
    start: float  # added to the first term; -0.0 changes nothing
    weights: Table


def terms_along_axis(weights: Table) -> Terms:
    """Orders terms as SciPy's `correlate1d` does, which pairs the taps of (anti)symmetric weights."""
    size, middle = len(weights), len(weights) // 2
    for sign in (1, -1) if size % 2 else ():
        if (abs(weights[:middle] - sign * weights[:middle:-1]) <= _EPSILON).all():
            taps = np.roll(np.arange(middle + 1), 1)
            return Terms(taps, size - 1 - taps, sign, -0.0, weights[taps])
    taps = np.roll(np.arange(size), 1)
    return Terms(taps, taps, 0, -0.0, weights[taps])


def terms_of_table(weights: Table) -> Terms:
    """Orders terms as SciPy's `correlate` does."""
    taps = np.flatnonzero(abs(weights) > _EPSILON)
    return Terms(taps, taps, 0, 0.0, weights.ravel()[taps])


def ordered_sum(source: Argument, window: Window, terms: Terms, cval: float, dtype: str) -> Filter:
    """Returns the filter, for NumPy arrays. An integer result must be known to fit in int32."""
    working = source.dtype if not window.reads_cval or is_exact(cval, source.dtype) else "float64"
    sizes, pads = [1] * len(source.shape), [(0, 0)] * len(source.shape)
    for side in window.sides:
        sizes[side.axis], pads[side.axis] = side.size, (side.before, side.after)
    places = np.stack(np.unravel_index(np.stack([terms.taps, terms.others], 1), sizes), -1)
    boundary = window.sides[0].boundary
    options = {"mode": boundary} if boundary else {"constant_values": cval}

    def apply(x: Array) -> Array:
        padded = np.pad(np.ascontiguousarray(x, working), pads, **options)
        padded = np.ascontiguousarray(padded)
        offsets = places @ dense_strides(padded.shape, range(x.ndim), padded.itemsize)
        reach = int(np.ravel_multi_index([size - 1 for size in sizes], padded.shape))
        operation = _OrderedSum(padded.size - reach, terms.sign, str(terms.start), dtype)
        (sums,) = NUMPY.launch((operation,), (padded.ravel(), offsets, terms.weights), ())
        return sums.reshape(padded.shape)[tuple(map(slice, x.shape))]

    return Filter(apply, window.sides, itemsize(working) + itemsize(dtype))


@frozen
class _OrderedSum(Operation):
    """The operation. Its inputs are the flat array, each term's two offsets in bytes, and the weights.

    The result is as long as the array, but only its first `count` elements are written.
    """

    count: int
    sign: int
    start: str  # as text, since the two zeros are equal as numbers
    dtype: str
    order: Order = (0,)

    name = "ordered_sum"

    @property
    def coupled_axes(self) -> tuple[int, ...]:
        return (0,)

    def check(self, inputs: Sequence[TensorMeta]) -> None:
        """Checks nothing, since only `ordered_sum` makes its inputs."""

    def batched(self) -> Self:
        raise NotImplementedError

    def result_shape(self, shapes: Sequence[Shape]) -> Shape:
        return shapes[0]

    def result_dtypes(self) -> tuple[str | None, ...]:
        return (self.dtype,)

    def schedule(self, plan: PlanBuilder) -> None:
        x, _, weights, result = arrays = plan.arrays()
        lanes = _TOTALS * plan.isa.vector_bytes // FLOAT64.size
        lanes = lanes if self.count >= lanes else 1
        numbers = Parameter(self.count), Parameter(weights.shape[0]), Parameter(float(self.start), FLOAT64)
        kernel = _Kernel(x.type, result.type, self.sign, lanes, *numbers)
        grid = Grid.of([ceil_divide(self.count, lanes)])
        plan.launch(kernel, grid, arrays, lanes=lanes, relative_cost=math.prod(weights.shape) / 2)


@frozen
class _Kernel:
    source: Type
    result: Type
    sign: int
    lanes: int
    count: Parameter
    terms: Parameter
    start: Parameter

    def trace(self, begin: Value, end: Value) -> None:
        for unit in loop(begin, end):
            # The last vector is shifted inward, and repeats some results.
            position = minimum(unit * self.lanes, self.count.get() - self.lanes)
            total = Variable(self._tap(position, 0, 0) * array(2).load(FLOAT64) + self.start.get())
            for term in loop(constant(INT64, 1), self.terms.get()):
                value = self._tap(position, term, 0)
                if self.sign:
                    other = self._tap(position, term, 1)
                    value = value + other if self.sign > 0 else value - other
                total.set(total.get() + value * array(2).advance(term, FLOAT64.size).load(FLOAT64))
            rounded = total.get() if self.result.is_float else cast("fptosi", total.get(), INT32)
            array(3).advance(position, self.result.size).store(convert(rounded, self.result))

    def _tap(self, position: Value, term: Value | int, side: int) -> Value:
        offset = array(1).advance(2 * term + side, INT64.size).load(INT64)
        at = array(0).advance(position, self.source.size).advance(offset)
        return convert(at.load(self.source, self.lanes), FLOAT64)
