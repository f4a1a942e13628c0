"""A differentiable reference for any window: it gathers each window's taps, and reduces them with PyTorch.

It takes arrays whose last axis holds channels and whose other axes are pooled, and computes in float64.
"""

import functools
import math

import numpy as np
import torch

from reference import padding_pair

# What a tap reads in place of an element.
PADDING, OVERHANG, NUMBER = -1, -2, -3


def positions_along(extent, size, stride, dilation, padding, boundary, ceil_mode):
    """For each window and tap along one axis, the element that is read."""
    before, after = padding_pair(extent, size, stride, dilation, padding)
    if isinstance(boundary, str) and boundary != "skip":
        line = np.pad(np.arange(extent), (before, after), boundary)
    else:
        line = np.pad(
            np.arange(extent), (before, after), constant_values=PADDING if boundary == "skip" else NUMBER
        )
    room = line.size - ((size - 1) * dilation + 1)
    count = room // stride + 1
    if ceil_mode and not isinstance(padding, str):
        last = -(-room // stride)
        count = last + (last * stride < (extent + before if boundary == "skip" else line.size))
    line = np.append(line, [OVERHANG] * stride)
    return line[np.arange(count)[:, None] * stride + np.arange(size) * dilation]


def tap_table(extents, sizes, stride=None, padding=0, dilation=1, boundary="skip", ceil_mode=False):
    """The row-major index that each tap reads, with the taps of a window along the last axis."""
    rank = len(extents)
    strides, dilations = (
        np.broadcast_to(each, rank) for each in (sizes if stride is None else stride, dilation)
    )
    pads = [padding] * rank if np.isscalar(padding) else padding
    pads = [each if isinstance(each, str) else tuple(np.broadcast_to(each, 2)) for each in pads]
    index, code = 0, 0
    for axis, settings in enumerate(zip(extents, sizes, strides, dilations, pads, strict=True)):
        along = positions_along(*settings, boundary, ceil_mode)
        along = np.expand_dims(along, [each for each in range(2 * rank) if each not in (axis, rank + axis)])
        index = index * extents[axis] + along
        code = np.where((code == OVERHANG) | (along == OVERHANG), OVERHANG, np.minimum(code, along))
    table = np.where(code < 0, code, index)
    return torch.from_numpy(table.reshape(*table.shape[:rank], -1))


def pool(function, x, window, *, where=None, weights=None, heights=None, min_count=None, **options):
    """What `poolkit.<function>` gives for the tensor `x`, as a float64 tensor."""
    rank, options = x.ndim - 1, dict(options)
    options.pop("axes", None)
    is_footprint = isinstance(window, np.ndarray)
    footprint = window.astype(bool) if is_footprint else np.ones(np.broadcast_to(window, rank), bool)
    if isinstance(weights, tuple):
        weights = functools.reduce(np.multiply.outer, weights)
    weights = torch.tensor((footprint * (1.0 if weights is None else weights)).ravel(), dtype=torch.float64)
    geometry = {
        name: options.pop(name)
        for name in ("stride", "padding", "dilation", "boundary", "ceil_mode")
        if name in options
    }
    table = tap_table(x.shape[:-1], footprint.shape, **geometry)

    def taps_of(array):
        return array.reshape(-1, x.shape[-1])[table.clamp(min=0)].transpose(-1, -2)

    codes, number = table.unsqueeze(-2), geometry.get("boundary")
    taps = torch.where(
        codes == NUMBER, 0.0 if isinstance(number, str | None) else number, taps_of(x.double())
    )
    is_data = torch.ones_like(taps, dtype=torch.bool) if where is None else taps_of(where.expand(x.shape))
    kept = ((codes >= 0) & is_data | (codes == NUMBER)) & (weights != 0)
    if heights is not None:
        taps = taps + torch.tensor(np.ravel(heights), dtype=torch.float64)
    if options.pop("count_include_pad", False):
        options["extra"] = ((codes == PADDING) * weights).sum(-1)
    result = REDUCTIONS[function](torch.where(kept, taps, 0), kept, kept * weights, **options)
    if where is None and not min_count:
        return result
    return torch.where(kept.sum(-1) < (min_count or 1), math.nan, result)


def _extreme(sign, taps, kept, weights):
    signed = torch.where(kept, sign * taps, -math.inf)
    return sign * signed.gather(-1, signed.argmax(-1, keepdim=True))[..., 0]


def _sum(taps, kept, weights):
    return (taps * weights).sum(-1)


def _mean(taps, kept, weights, extra=0):
    total = weights.sum(-1) + extra
    return _sum(taps, kept, weights) / torch.where(total > 0, total, 1)


def _variance(taps, kept, weights, ddof=0):
    # Centring twice keeps the mean's rounding out of the squares.
    taps = taps - _mean(taps, kept, weights).detach()[..., None]
    squares = _sum((taps - _mean(taps, kept, weights)[..., None]) ** 2, kept, weights)
    freedom = weights.sum(-1) - ddof
    return torch.where(freedom > 0, squares / torch.where(freedom > 0, freedom, 1), math.nan)


def _deviation(taps, kept, weights, ddof=0):
    variance = _variance(taps, kept, weights, ddof)
    is_spread = (kept.sum(-1) > 1) & (variance > 0)
    return torch.where(is_spread, torch.where(is_spread, variance, 1).sqrt(), variance.detach() * 0)


def _norm(taps, kept, weights, p=2):
    if p == math.inf:
        return _extreme(1, taps.abs(), kept, weights).clamp(min=0)
    total = _sum(torch.where(kept, taps, 1).abs() ** p, kept, weights)
    return torch.where(total > 0, torch.where(total > 0, total, 1) ** (1 / p), 0)


def _quantile(taps, kept, weights, q=0.5, method="linear"):
    ordered = torch.where(kept, taps, math.inf).sort(dim=-1, stable=True).values.nan_to_num(posinf=0)
    position = q * (kept.sum(-1, keepdim=True) - 1).clamp(min=0).double()
    lower, upper = (ordered.gather(-1, each.long()) for each in (position.floor(), position.ceil()))
    return {"lower": lower, "higher": upper, "linear": lower + (upper - lower) * (position % 1)}[method][
        ..., 0
    ]


def _mode(taps, kept, weights, ties="smallest"):
    votes = ((taps[..., None] == taps[..., None, :]) & kept[..., None, :]).sum(-1) * kept
    is_top = votes == votes.amax(-1, keepdim=True)
    if ties == "first":
        return taps.gather(-1, is_top.byte().argmax(-1, keepdim=True))[..., 0]
    return torch.where(is_top, taps, math.inf).amin(-1)


REDUCTIONS = {
    "max_pool": functools.partial(_extreme, 1),
    "min_pool": functools.partial(_extreme, -1),
    "sum_pool": _sum,
    "avg_pool": _mean,
    "var_pool": _variance,
    "std_pool": _deviation,
    "lp_pool": _norm,
    "median_pool": _quantile,
    "quantile_pool": _quantile,
    "mode_pool": _mode,
}
