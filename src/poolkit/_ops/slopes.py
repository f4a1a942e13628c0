"""The gradients of masked means, variances and norms, each as one kernel.

Each of these is a sum over the windows that cover an element, times a slope that depends on the element. An
operation's `jacobian` says so in an array library's terms, which can be differentiated again but take a pass
and an array for every step. These kernels serve a first derivative that nothing differentiates.
"""

from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar

from poolkit._arrays import Array
from poolkit._frozen import frozen
from poolkit._geometry import Order, Pooling, Shape
from poolkit._kernels.powers import known_power, raised
from poolkit._kernels.reducer import PLAIN, Element, Fold, OutputVector, Reducer, State, Traits, add, choose
from poolkit._lang import FLOAT64, Parameter, Type, Value, absolute, constant, convert, multiply_add, select
from poolkit._ops.jacobian import Eager
from poolkit._ops.windowed import WindowOperation
from poolkit._plan import precision
from poolkit._plan.builder import PlanBuilder
from poolkit._plan.loop_nest import make_loop_nest, windows_by_axis
from poolkit._schedules import dispatch


@frozen
class Slope(Reducer):
    """The reducer of a fused gradient.

    Its operands are `sources` arrays with a number for each window, then the gradient that it writes, and
    then `x` and its masks.
    """

    sources: ClassVar[int] = 1
    reads_x: ClassVar[bool] = True

    real: Type
    result: Type
    masks: int

    @property
    def traits(self) -> Traits:
        return PLAIN._replace(loads_results=self.reads_x or self.masks > 0)

    @property
    def state(self) -> tuple[Type, ...]:
        return (self.real,)

    def fold(self) -> Fold:
        def lift(element: Element) -> State:
            return self.shares(*(convert(element.load(each), self.real) for each in range(self.sources)))

        return Fold(tuple(constant(field, 0) for field in self.state), lift, add)

    def finish(self, state: State, output: OutputVector) -> Sequence[Value]:
        gradient = self.sloped(state, convert(output.load(1), self.real)) if self.reads_x else state[0]
        for mask in range(1 + self.reads_x, 1 + self.reads_x + self.masks):
            gradient = select(output.load(mask).differs(0), gradient, 0)
        return [convert(gradient, self.result)]

    @abstractmethod
    def shares(self, *numbers: Value) -> State:
        """Gives what a window adds to each of its elements' states."""

    def sloped(self, state: State, x: Value) -> Value:
        """Gives an element's gradient from its state."""
        return state[0]


@frozen
class MeanSlope(Slope):
    """The gradient of a masked mean. Its source is the upstream gradient over the divisor."""

    reads_x: ClassVar[bool] = False

    def shares(self, *numbers: Value) -> State:
        return numbers


@frozen
class VarianceSlope(Slope):
    """The gradient of a variance.

    Its sources are the upstream gradient, the mean, and the divisor of `x - mean`, which is 0 for a window
    without a result.
    """

    sources: ClassVar[int] = 3

    @property
    def state(self) -> tuple[Type, ...]:
        return (self.real, self.real)

    def shares(self, *numbers: Value) -> State:
        gradient, mean, *divisors = numbers
        divisor = (
            divisors[0] if len(divisors) == 1 else select(divisors[0].equals(0), 0, divisors[0] * divisors[1])
        )
        share, zero = gradient / divisor, constant(self.real, 0)
        return choose(divisor.equals(0), (zero, zero), (share, -share * mean))

    def sloped(self, state: State, x: Value) -> Value:
        return select(state[0].equals(0), state[1], multiply_add(x, state[0], state[1]))


@frozen
class DeviationSlope(VarianceSlope):
    """The gradient of a standard deviation, which is a fourth source and also divides."""

    sources: ClassVar[int] = 4


@frozen
class NormSlope(Slope):
    """The gradient of a norm, whose slope is `sign(x) * |x / norm| ** (p - 1)`.

    Its sources are the upstream gradient and the norm.
    """

    sources: ClassVar[int] = 2

    exponent: float | Parameter  # p - 1

    @property
    def traits(self) -> Traits:
        is_costly = isinstance(self.exponent, Parameter)
        return super().traits._replace(has_costly_lift=is_costly, unrolled_taps=4 if is_costly else 27)

    def shares(self, *numbers: Value) -> State:
        gradient, norm = numbers
        return (select(norm.equals(0), 0, gradient / raised(norm, self.exponent)),)

    def sloped(self, state: State, x: Value) -> Value:
        slope = raised(absolute(x), self.exponent)
        return select(x.equals(0) | state[0].equals(0), 0, select(x < 0, -slope, slope) * state[0])


def spreads_slopes(xp: Eager, pooling: Pooling, dy: Array) -> bool:
    """Whether `SpreadSlopes` takes a call. It serves only CPUs, and boxes that skip their padding."""
    return xp.shows_values(dy) and not (pooling.footprint or pooling.boundary)


@frozen
class SpreadSlopes(WindowOperation):
    """Computes a gradient from the operands that a `Slope` reads. It is not registered as an operator."""

    name: ClassVar[str] = "spread_slopes"

    pooling: Pooling
    slope: type[Slope]
    size: Shape  # of the whole gradient
    dtype: str
    order: Order
    exponents: tuple[float, ...] = ()  # a norm's

    def result_shape(self, shapes: Sequence[Shape]) -> Shape:
        return self.size

    def result_dtypes(self) -> tuple[str | None, ...]:
        return (self.dtype,)

    def schedule(self, plan: PlanBuilder) -> None:
        *inputs, result = plan.arrays()
        count, windows = self.slope.sources, windows_by_axis(self.pooling, result.shape)
        sources = [each.broadcast_to(inputs[0].shape) for each in inputs[:count]]
        beside = [each.broadcast_to(result.shape) for each in inputs[count:]]
        chain = max(pooled.most_covering for pooled in windows.values())
        real = (
            FLOAT64
            if self.slope.reads_x
            else precision.float_accumulator(sources[0].type, result.type, chain)
        )
        reducer = self.slope(
            real, result.type, len(beside) - self.slope.reads_x, *map(known_power, self.exponents)
        )
        dispatch.run(plan, make_loop_nest(reducer, sources, [result, *beside], windows, transposed=True))
