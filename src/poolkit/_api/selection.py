"""Runs a reduction whose elements are selected: by nodata, where, min_count, boundary, or a masked array."""

import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from poolkit._api.arrays import Argument, any_array, apply, real_array
from poolkit._api.axes import pooled_axes
from poolkit._api.calls import Described, call
from poolkit._api.scalars import integer, parse_nodata
from poolkit._api.windows import parse_pooling
from poolkit._dtypes import FLOAT_BITS
from poolkit._geometry import Pooling
from poolkit._ops.checks import check_mask
from poolkit._ops.count_pool import count_data
from poolkit._ops.windowed import Nodata, Reduction, Selection


class _Hidden(NamedTuple):
    """In place of `where`: true for the elements of a masked array that do not count."""

    mask: Any


class Selected(NamedTuple):
    """The arguments that such reductions share, parsed."""

    inputs: list[Argument]
    pooling: Pooling
    nodata: Nodata
    selection: Selection

    @property
    def source(self) -> Argument:
        return self.inputs[0]

    def described(self, kind: Callable[..., Reduction], **fields: Any) -> Described:
        """The operation of this kind with these further fields."""
        operation = kind(
            pooling=self.pooling,
            nodata=self.nodata,
            order=self.source.order,
            selection=self.selection,
            **fields,
        )
        dtype, (mask, least) = operation.result_dtypes()[0] or self.source.dtype, self.selection
        if least and self.nodata is None and dtype not in FLOAT_BITS and mask is not False:
            raise ValueError(
                f"min_count is {least}, but a result of dtype {dtype} has no NaN for a window with fewer "
                "elements; give nodata, or a float dtype"
            )
        return operation, self.inputs


def parse_selection(
    x: Any, where: Any, nodata: Any, min_count: Any, boundary: Any, layout: Any, axes: Any, *windows: Any
) -> Selected:
    source = real_array("x", x)
    pooled = pooled_axes(source.shape, layout, axes)
    pooling = parse_pooling(source.shape, pooled, *windows, boundary=boundary, dtype=source.dtype)
    least = None if min_count is None else integer("min_count", min_count, least=0)
    if where is None:
        return Selected([source], pooling, parse_nodata(nodata, source.dtype), Selection(None, least))
    is_hidden = isinstance(where, _Hidden)
    mask = _mask(source, where.mask if is_hidden else where)
    return Selected(
        [source, mask], pooling, parse_nodata(nodata, source.dtype), Selection(not is_hidden, least)
    )


def _mask(source: Argument, where: Any) -> Argument:
    """With as many axes as the source."""
    mask = source.same_backend("where", where)
    missing = len(source.shape) - len(mask.shape)
    check_mask(mask.meta._replace(shape=(1,) * missing + mask.shape), source.meta, mask.shape)
    return any_array("where", mask.array[(*[None] * missing, ...)]) if missing else mask


def reduce(describe: Callable[..., Described], x: Any, where: Any, out: Any, *arguments: Any) -> Any:
    """`describe(x, where, *arguments)` parses the call."""
    masked = sys.modules.get("numpy.ma")
    if masked is not None and isinstance(x, masked.MaskedArray):
        return _reduce_masked(describe, x, where, out, *arguments)
    if where is None:
        return call(describe, (x,), out, None, *arguments)
    return call(describe, (x, where), out, *arguments)


def _reduce_masked(describe: Callable[..., Any], x: Any, where: Any, out: Any, *arguments: Any) -> Any:
    source, hidden = real_array("x", np.ma.getdata(x)), np.ma.getmask(x)
    if where is not None:
        hidden = _mask(source, where).array <= hidden
    operation, inputs = describe(source.array, _Hidden(hidden), *arguments)
    is_pair = isinstance(out, (tuple, list)) and len(out) > 0
    given, *others = out if is_pair else [out]
    if out is not None and (not isinstance(given, np.ma.MaskedArray) or given.hardmask):
        raise TypeError(
            "x is a masked array, but out cannot take its mask; pass a masked array with a soft mask"
        )
    data = None if out is None else (given.data, *others) if is_pair else given.data
    results = apply(operation, *inputs, out=data)
    values, *indices = results if isinstance(results, tuple) else [results]
    lacking = count_data(source.backend, operation, [each.array for each in inputs]) < operation.fewest
    if out is None:
        given = np.ma.MaskedArray(
            values, lacking, fill_value=x.fill_value if x.dtype == values.dtype else None
        )
    else:
        given.mask = lacking
    return (given, *indices) if indices else given
