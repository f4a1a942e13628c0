"""Parses window, stride, padding and dilation into a checked `Pooling`."""

from collections.abc import Sequence
from typing import Any

from poolkit._api.axes import Integers, PooledAxes, pooled_axes
from poolkit._api.footprints import is_footprint, parse_footprint
from poolkit._api.scalars import as_element, check_elements, constant, flag, integer, is_sequence
from poolkit._arrays import Array
from poolkit._boundary import Boundary
from poolkit._geometry import Pooling, Shape, Window
from poolkit._ops.checks import check_boundary, check_pooling

# A size for all pooled axes or for each, or else a footprint.
WindowShape = Integers | Array
Padding = int | str | Sequence[int | Sequence[int]]
Boundaries = Boundary | Sequence[Boundary]

_PADDING_MODES = ("valid", "same", "same_upper", "same_lower")


def parse_pooling(
    shape: Shape,
    pooled: PooledAxes,
    window: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    ceil_mode: Any,
    *,
    boundary: Any = "skip",
    dtype: str = "float64",
) -> Pooling:
    sizes, footprint = (
        parse_footprint(window, pooled) if is_footprint(window) else (pooled.positive("window", window), None)
    )
    strides = sizes if stride is None else pooled.positive("stride", stride, neutral=1)
    dilations = pooled.positive("dilation", dilation, neutral=1)
    rounds_up = flag("ceil_mode", ceil_mode)
    mode = padding.lower() if isinstance(padding, str) else None
    if mode is not None and mode not in _PADDING_MODES:
        raise ValueError(f"padding is {padding!r}; use integers, or one of {_PADDING_MODES}")
    same = mode is not None and mode != "valid"
    pads = pooled.entries("padding", padding if mode is None else 0, neutral=0)

    axes = pooled.ascending
    windows = []
    widens = False
    for rank, axis in enumerate(axes):
        before, after = _pair(pads[rank])
        growth = before + after - sizes[rank]
        # A branch on a symbolic number would tie an exported program to its outcome.
        widens = widens or type(growth) is not int or growth >= 0
        along = Window(sizes[rank], strides[rank], dilations[rank], before, after)
        if same:
            along = along.padded_to_same(shape[axis], lower=mode == "same_lower")
        windows.append(along)
    pooling = Pooling(
        axes, tuple(windows), rounds_up and not same, _boundary(pooled, boundary, dtype, windows), footprint
    )
    check_pooling(pooling, shape)
    if widens:
        check_elements("padding", padding, pooling.output_shape(shape))
    return pooling


def parse_geometry(shape: Shape, layout: Any, axes: Any, *windows: Any) -> Pooling:
    """Parses the pooled axes and their `windows`: window, stride, padding, dilation and ceil_mode."""
    return parse_pooling(shape, pooled_axes(shape, layout, axes), *windows)


def _boundary(
    pooled: PooledAxes, boundary: Any, dtype: str, windows: Sequence[Window]
) -> tuple[Boundary, ...]:
    if isinstance(boundary, str) and boundary == "skip":
        return ()
    parsed, is_filled = [], False
    for rank, entry in enumerate(pooled._replace(implied=False).entries("boundary", boundary)):
        own = str(entry) if isinstance(entry, str) else constant("boundary", entry)
        check_boundary(own, dtype)
        padding = windows[rank].before + windows[rank].after
        if type(padding) is int and padding == 0:
            own = "skip"
        parsed.append(own if isinstance(own, str) else as_element(own, dtype))
        is_filled = is_filled or own != "skip"
    return tuple(parsed) if is_filled else ()


def _pair(entry: Any) -> tuple[int, int]:
    if not is_sequence(entry):
        both = integer("padding", entry, least=0)
        return both, both
    if len(entry) != 2:
        raise ValueError(f"padding has the entry {entry!r}; use an integer or a (before, after) pair")
    return integer("padding", entry[0], least=0), integer("padding", entry[1], least=0)
