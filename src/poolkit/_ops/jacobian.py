"""States derivatives as linear operations between element-wise weights.

All of these parts are differentiable again, so one statement serves every framework, forward and reverse
mode, and every order.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from poolkit._arrays import Array, TensorMeta
from poolkit._geometry import Pooling, Shape, taps_before


class Algebra(Protocol):
    """The arithmetic of an array library."""

    @property
    def namespace(self) -> Any:
        """The module of NumPy-like functions, such as `where`."""

    def apply(self, operation: Any, inputs: Sequence[Array]) -> Sequence[Array]: ...

    def available_dtype(self, dtype: str) -> str:
        """Returns the dtype itself, or the nearest one that the library can use."""

    def astype(self, array: Array, dtype: str) -> Array: ...

    def dtype(self, array: Array) -> str: ...

    def arange(self, count: int, like: Array) -> Array:
        """Returns the integers below `count`, on the device of `like`."""

    def scalar(self, number: float, like: Array) -> Array:
        """Rounds a number to the dtype of `like`."""

    def extremes(self, array: Array) -> tuple[int, int]:
        """Returns the smallest and largest element of an integer array in host memory."""

    def sum_over(self, count: int, function: Callable[[Any], Array]) -> Array:
        """Adds up `function(0)` to `function(count - 1)`. The function's argument may be traced."""


class Eager(Algebra, Protocol):
    """An array library whose arrays are in memory, while nothing traces or differentiates them."""

    def launch(self, operations: Any, inputs: Sequence[Array], out: Sequence[Array]) -> Sequence[Array]:
        """Runs operations that need not be registered as operators."""

    def shows_values(self, array: Array) -> bool:
        """Whether the array is in host memory."""


# A linear operation, and its inputs after the first.
Factor = tuple[Any, Sequence[Array]]


class Term(NamedTuple):
    """tangent -> outer * linear(inner * tangent, *positions), computed in `dtype`. Weights may be masks."""

    linear: Any
    dtype: str
    inner: Sequence[Array] = ()
    outer: Sequence[Array] = ()
    positions: Sequence[Array] = ()


class Series(NamedTuple):
    """Terms that are made one at a time, since together their weights would take much memory."""

    length: int
    term: Callable[[Any], Term]


def push_forward(xp: Algebra, terms: Sequence[Term | Series], tangent: Array, dtype: str) -> Array:
    """Applies the derivative to a tangent of the input, and returns the result's tangent in `dtype`."""
    # Converted once for all terms, or JAX's transpose would round each before adding them up.
    converted = {term.dtype: xp.astype(tangent, term.dtype) for term in terms[:1] if isinstance(term, Term)}

    def part(term: Term) -> Array:
        weighted = weigh(xp, xp.astype(converted.get(term.dtype, tangent), term.dtype), *term.inner)
        for linear, positions in term.linear.factors(xp, tuple(tangent.shape), tangent, term.positions):
            weighted = xp.apply(linear, (weighted, *positions))[0]
        return weigh(xp, weighted, *term.outer)

    return xp.astype(_sum(xp, terms, part), dtype)


def pull_back(xp: Algebra, terms: Sequence[Term | Series], gradient: Array, x: TensorMeta) -> Array:
    """Applies the derivative's transpose to the result's gradient, and returns the gradient of `x`."""

    def part(term: Term) -> Array:
        shape, transposes = x.shape, []
        for linear, positions in term.linear.factors(xp, shape, gradient, term.positions):
            transposes.append((linear.transpose(shape, term.dtype), positions))
            shape = linear.result_shape([shape, *[each.shape for each in positions]])
        weighted = weigh(xp, gradient, *term.outer[::-1])
        for transposed, positions in reversed(transposes):
            weighted = xp.apply(transposed, (weighted, *positions))[0]
        return weigh(xp, weighted, *term.inner[::-1])

    return xp.astype(_sum(xp, terms, part), x.dtype)


def _sum(xp: Algebra, terms: Sequence[Term | Series], part: Callable[[Term], Array]) -> Array:
    def whole(term: Term | Series) -> Array:
        return (
            part(term) if isinstance(term, Term) else xp.sum_over(term.length, lambda n: part(term.term(n)))
        )

    first, *others = map(whole, terms)
    return sum(others, first)


def weigh(xp: Algebra, array: Array, *weights: Array) -> Array:
    """Multiplies an array by weights.

    A bool weight selects instead, since a product with 0 would let NaN and infinity through.
    """
    for weight in weights:
        array = xp.namespace.where(weight, array, 0) if xp.dtype(weight) == "bool" else array * weight
    return array


def power_or_zero(xp: Algebra, base: Array, exponent: float) -> Array:
    """Raises to a power, but gives 0 where the base is 0. Its derivative is finite there too."""
    return weigh(xp, xp.namespace.where(base != 0, base, 1) ** exponent, base != 0)


def is_data(xp: Algebra, x: Array, nodata: float) -> Array:
    return x == x if nodata != nodata else x != xp.scalar(nodata, x)


def along(line: Array, axis: int, rank: int) -> Array:
    """Reshapes a vector so that it broadcasts along one axis."""
    return line.reshape([-1 if other == axis else 1 for other in range(rank)])


def count_taps(
    xp: Algebra, pooling: Pooling, shape: Shape, like: Array, *, padded: bool = False, unit: Array = 1
) -> Array:
    """Counts each window's taps that lie on an array of this shape or, if `padded`, on its padding too.

    The count is multiplied by `unit`, which lets a chunked array pass on its chunks.
    """
    count = unit
    limits = (lambda array, low: array.clip(low, None)), (lambda array, high: array.clip(None, high))
    for rank, axis in enumerate(pooling.axes):
        window = pooling.windows[rank]
        starts = (
            xp.arange(window.outputs(shape[axis], pooling.ceil_mode), like) * window.stride - window.before
        )
        first, stop = (-window.before, shape[axis] + window.after) if padded else (0, shape[axis])
        taps = [taps_before(limit, starts, window.size, window.dilation, *limits) for limit in (first, stop)]
        count = count * along(taps[1] - taps[0], axis, len(shape))
    return count
