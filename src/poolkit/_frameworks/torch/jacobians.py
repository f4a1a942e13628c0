"""Each operation's Jacobian, as linear operations between element-wise weights.

All of it is differentiable again, so one statement serves both modes and every order.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from poolkit._buffers.torch import DTYPES, TORCH
from poolkit._geometry import Pooling, Shape, ceil_divide, with_extents
from poolkit._primitives.rules import derivative, result_dtypes, transpose
from poolkit._problem import Extremum, Gather, Norm, Operation, Pick, Scatter, Total

Apply = Callable[[Operation, Sequence[Tensor]], tuple[Tensor, ...]]

# Up to these powers, float64 holds x**(p - 1) and dy / y**(p - 1) over the whole range of the dtype.
_LARGEST_SEPARABLE_POWER = {"float16": 32, "bfloat16": 6, "float32": 6, "float64": 2}


def residuals(operation: Operation, inputs: Sequence[Tensor], results: Sequence[Tensor]) -> Sequence[Tensor]:
    """What the Jacobian needs. Never the values that are returned, which the caller may change in place."""
    if isinstance(operation, Extremum):
        return results[-1:]
    if isinstance(operation, Norm):
        return inputs
    if isinstance(operation, Total) and operation.nodata is not None:
        x = inputs[0]
        if math.isnan(operation.nodata):
            return (~x.isnan(),)
        return (x != torch.full((), operation.nodata, dtype=torch.float64, device=x.device).to(x.dtype),)
    return inputs[1:]


class Term(NamedTuple):
    """tangent -> outer * linear(inner * tangent, *positions), computed in `dtype`."""

    linear: Operation
    positions: Sequence[Tensor]
    dtype: str
    inner: Tensor | None = None
    outer: Tensor | None = None


class Jacobian(NamedTuple):
    """The derivative of the first result by the first input, which has this shape and dtype."""

    operation: Operation
    shape: Shape
    dtype: str
    residuals: Sequence[Tensor]
    apply: Apply

    def push_forward(self, tangent: Tensor) -> Tensor:
        total = None
        for term in self._terms():
            weighted = _weigh(_convert(tangent, term.dtype), term.inner)
            part = _weigh(self.apply(term.linear, (weighted, *term.positions))[0], term.outer)
            total = part if total is None else total + part
        assert total is not None
        return _convert(total, result_dtypes(self.operation)[0] or self.dtype)

    def pull_back(self, gradient: Tensor) -> Tensor:
        total = None
        for term in self._terms():
            transposed = transpose(term.linear, self.shape, term.dtype, self.operation.order)
            part = _weigh(
                self.apply(transposed, (_weigh(gradient, term.outer), *term.positions))[0], term.inner
            )
            total = part if total is None else total + part
        assert total is not None
        return _convert(total, self.dtype)

    def _terms(self) -> Iterator[Term]:
        operation = self.operation
        if isinstance(operation, Norm):
            yield from _norm_terms(operation, self.residuals[0], self.apply)
        elif isinstance(operation, Total) and operation.nodata is not None:
            yield _masked_total_term(operation, self.residuals[0], self.dtype, self.apply)
        elif isinstance(operation, Extremum) and "taps" not in operation.results:
            yield Term(Gather(operation.pooling.axes, operation.order), self.residuals, self.dtype)
        elif isinstance(operation, Scatter) and not operation.adds:
            is_last = _is_last(operation, self.residuals[0], self.apply)
            yield Term(operation, self.residuals, self.dtype, inner=is_last)
        else:
            yield Term(derivative(operation), self.residuals, self.dtype)


def _convert(tensor: Tensor, dtype: str) -> Tensor:
    return tensor if tensor.dtype == DTYPES[dtype] else tensor.to(DTYPES[dtype])


def _weigh(tensor: Tensor, weight: Tensor | None) -> Tensor:
    """A mask selects, where a product would let NaN and infinity through."""
    if weight is None:
        return tensor
    return torch.where(weight, tensor, 0) if weight.dtype == torch.bool else tensor * weight


def _along(values: Tensor, axis: int, rank: int) -> Tensor:
    return values.reshape([-1 if other == axis else 1 for other in range(rank)])


def _is_last(scatter: Scatter, indices: Tensor, apply: Apply) -> Tensor:
    """Which elements no later one overwrites: those that read their own number back."""
    extents = [indices.shape[axis] for axis in scatter.axes]
    count = math.prod(extents)
    exact = torch.float32 if type(count) is int and count <= 2**24 else torch.float64
    numbers = torch.arange(1, count + 1, dtype=exact, device=indices.device)
    numbers = numbers.reshape(with_extents([1] * indices.dim(), scatter.axes, extents)).expand(indices.shape)
    (written,) = apply(scatter, (numbers, indices))
    return apply(Gather(scatter.axes, scatter.order), (written, indices))[0] == numbers


def _masked_total_term(total: Total, kept: Tensor, dtype: str, apply: Apply) -> Term:
    if not isinstance(total.divisor, str):
        return Term(total._replace(nodata=None), (), dtype, inner=kept)
    wide = "float64" if "float64" in (dtype, total.dtype) else "float32"
    summed = Total(total.pooling, 1, None, wide, total.order)
    counter = summed._replace(dtype="int64")
    if total.divisor == "real":
        count = apply(counter, (kept,))[0]
    else:
        count = _padded_count(total.pooling, kept) - apply(counter, (~kept,))[0]
    return Term(summed, (), wide, inner=kept, outer=_convert(count.clamp(min=1), wide).reciprocal())


def _padded_count(pooling: Pooling, x: Tensor) -> Tensor:
    """How many taps of each window lie on the array or its declared padding."""
    pooled = pooling.output_shape(x.shape)
    count = torch.ones((), dtype=torch.int64, device=x.device)
    for axis, window in zip(pooling.axes, pooling.windows, strict=True):
        starts = torch.arange(pooled[axis], device=x.device) * window.stride
        room = window.before + x.shape[axis] + window.after - starts
        taps = ((room + (window.dilation - 1)) // window.dilation).clamp(max=window.size)
        count = count * _along(taps, axis, x.dim())
    return count


def _norm_terms(norm: Norm, x: Tensor, apply: Apply) -> Iterator[Term]:
    """Within a window of norm y, the derivative by x is sign(x) * |x / y| ** (p - 1)."""
    pooling, power, order = norm
    dtype = TORCH.dtype(x)
    if power == math.inf:
        taps = apply(Extremum(pooling, True, None, ("taps",), order), (x.abs(),))
        yield Term(Pick(pooling, order), taps, dtype, inner=x.sign())
        return
    if power == 1:
        yield Term(Total(pooling, 1, None, dtype, order), (), dtype, inner=x.sign())
        return

    overlaps = any(window.span > window.stride for window in pooling.windows)
    separable = overlaps and power <= _LARGEST_SEPARABLE_POWER[dtype]
    wide = "float64" if separable or dtype == "float64" else "float32"
    x = _convert(x, wide)
    # Computed again because the result may have been rounded to 16 bits, or changed in place.
    (y,) = apply(norm, (x,))
    summed = Total(pooling, 1, None, wide, order)
    if separable:
        yield Term(summed, (), wide, _signed_power(x, power - 1), _power_or_zero(y, 1 - power))
        return

    # Dividing by y before raising to the power avoids overflow, but each element must then have one y.
    spread = transpose(summed, tuple(x.shape), wide, order)
    for group in _disjoint_groups(pooling, y):
        (scale,) = apply(spread, (_weigh(y, group),))
        covered = scale != 0
        ratio = _weigh(x, covered) / torch.where(covered, scale, 1)
        yield Term(summed, (), wide, _signed_power(ratio, power - 1), group)


def _disjoint_groups(pooling: Pooling, y: Tensor) -> Iterator[Tensor | None]:
    """Masks that divide the windows into groups, each free of overlaps."""
    periods = [ceil_divide(window.span, window.stride) for window in pooling.windows]
    counts = [y.shape[axis] for axis in pooling.axes]
    used = [
        min(period, count) if type(count) is int else period
        for period, count in zip(periods, counts, strict=True)
    ]
    for phases in itertools.product(*map(range, used)):
        group = None
        for axis, period, phase in zip(pooling.axes, periods, phases, strict=True):
            if period > 1:
                chosen = _along(torch.arange(y.shape[axis], device=y.device) % period == phase, axis, y.dim())
                group = chosen if group is None else group & chosen
        yield group


def _signed_power(base: Tensor, exponent: float) -> Tensor:
    if exponent % 2 == 1:
        return base if exponent == 1 else base**exponent
    return base.sign() * _power_or_zero(base.abs(), exponent)


def _power_or_zero(base: Tensor, exponent: float) -> Tensor:
    """0 where the base is 0, with no infinity in its own derivative either."""
    nonzero = base != 0
    return _weigh(torch.where(nonzero, base, 1) ** exponent, nonzero)
