"""Parses the arguments that reductions share: their windows, and which of the elements count."""

from collections.abc import Callable
from typing import Any, NamedTuple

from poolkit._api.arrays import Argument, any_array, maskable_array
from poolkit._api.axes import PooledAxes, pooled_axes
from poolkit._api.calls import Described, call
from poolkit._api.footprints import with_heights, with_weights
from poolkit._api.scalars import integer, parse_fill, parse_nodata
from poolkit._api.windows import parse_pooling
from poolkit._dtypes import FLOAT_BITS
from poolkit._geometry import Pooling
from poolkit._ops.checks import check_mask
from poolkit._ops.windowed import Nodata, Reduction, Selection


class Shared(NamedTuple):
    """The arguments that all reductions take, as the caller gave them.

    The public functions pass them as a plain tuple in this order, because building a named one would slow
    down every small cached call.
    """

    window: Any
    stride: Any
    padding: Any
    dilation: Any
    ceil_mode: Any
    layout: Any
    axes: Any
    nodata: Any
    min_count: Any
    boundary: Any
    fill: Any


class Selected(NamedTuple):
    """The shared arguments, parsed as far as they can be before the result's dtype is known."""

    shared: Shared
    inputs: list[Argument]
    pooling: Pooling
    nodata: Nodata
    selection: Selection

    @property
    def source(self) -> Argument:
        return self.inputs[0]

    def with_weights(self, weights: Any, *, is_mean: bool) -> "Selected":
        if weights is None:
            return self
        return self._replace(pooling=with_weights(self.pooling, self._pooled, weights, is_mean=is_mean))

    def with_heights(self, heights: Any) -> "Selected":
        if heights is None:
            return self
        return self._replace(pooling=with_heights(self.pooling, self._pooled, heights))

    @property
    def _pooled(self) -> PooledAxes:
        return pooled_axes(self.source.shape, self.shared.layout, self.shared.axes)

    def described(
        self, kind: Callable[..., Reduction], *, has_identity: bool = False, **fields: Any
    ) -> Described:
        """Builds an operation of this `kind` with these further fields, and returns it with its inputs.

        A sum or an extreme `has_identity`: it has a result for an empty window, which an integer dtype can
        hold. The others need `fill` or `nodata` if their result is an integer.
        """
        dtype = fields.get("dtype", self.source.dtype)
        selection = self.selection._replace(fill=parse_fill(self.shared.fill, dtype))
        operation = kind(
            pooling=self.pooling, nodata=self.nodata, order=self.source.order, selection=selection, **fields
        )
        is_marked = self.nodata is not None or selection.fill is not None or dtype in FLOAT_BITS
        if is_marked or self.source.is_masked:
            return operation, self.inputs
        if selection.min_count:
            raise ValueError(
                f"min_count is {selection.min_count}, but a result of dtype {dtype} has no NaN for a window "
                "with fewer elements; give fill or nodata, or a float dtype"
            )
        if selection.mask and operation.fewest and not has_identity:
            raise ValueError(
                f"where is given, but a result of dtype {dtype} has no NaN for a window with nothing left; "
                "give fill or nodata, or a float dtype"
            )
        return operation, self.inputs


def reduction(build: Callable[..., Described]) -> Callable[..., Described]:
    """Wraps `build(selected, *own)` so that it parses the shared arguments first, for use by `reduce`."""

    def describe(x: Any, where: Any, *arguments: Any) -> Described:
        count = len(Shared._fields)
        return build(_parse(x, where, Shared(*arguments[:count])), *arguments[count:])

    return describe


def reduce(describe: Callable[..., Described], x: Any, where: Any, out: Any, *arguments: Any) -> Any:
    """Runs a `reduction`. `arguments` holds the `Shared` ones, and then the reduction's own."""
    if where is None:
        return call(describe, (x,), out, None, *arguments)
    return call(describe, (x, where), out, *arguments)


def _parse(x: Any, where: Any, shared: Shared) -> Selected:
    source = maskable_array("x", x)
    pooled = pooled_axes(source.shape, shared.layout, shared.axes)
    windows = (shared.window, shared.stride, shared.padding, shared.dilation, shared.ceil_mode)
    pooling = parse_pooling(source.shape, pooled, *windows, boundary=shared.boundary, dtype=source.dtype)
    least = None if shared.min_count is None else integer("min_count", shared.min_count, least=0)
    inputs = [source] if where is None else [source, _mask(source, where)]
    selection = Selection(None if where is None else True, least)
    return Selected(shared, inputs, pooling, parse_nodata(shared.nodata, source.dtype), selection)


def _mask(source: Argument, where: Any) -> Argument:
    """Checks `where`, and gives it as many axes as the source has."""
    mask = source.same_backend("where", where)
    missing = len(source.shape) - len(mask.shape)
    check_mask(mask.meta._replace(shape=(1,) * missing + mask.shape), source.meta, mask.shape)
    return any_array("where", mask.array[(*[None] * missing, ...)]) if missing else mask
