"""From window, stride, padding and dilation to a checked Pooling."""

from collections.abc import Sequence
from typing import Any

from poolkit._geometry import LARGEST_INTEGER, Pooling, Shape, Window
from poolkit._ops.axes import PooledAxes
from poolkit._ops.scalars import check_elements, flag, integer, is_sequence

Padding = int | str | Sequence[int | Sequence[int]]

_PADDING_MODES = ("valid", "same", "same_upper", "same_lower")


def parse_pooling(
    shape: Shape, pooled: PooledAxes, window: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: Any
) -> Pooling:
    sizes = pooled.positive("window", window)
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
        _check_fit(along, axis, shape[axis], rounds_up and not same)
        windows.append(along)
    pooling = Pooling(axes, tuple(windows), rounds_up and not same)
    if _too_large(pooling.taps):
        raise ValueError(f"window {window!r} has {pooling.taps} taps; use {LARGEST_INTEGER} or fewer")
    if widens:
        check_elements("padding", padding, pooling.output_shape(shape))
    return pooling


def _pair(entry: Any) -> tuple[int, int]:
    if not is_sequence(entry):
        both = integer("padding", entry, least=0)
        return both, both
    if len(entry) != 2:
        raise ValueError(f"padding has the entry {entry!r}; use an integer or a (before, after) pair")
    return integer("padding", entry[0], least=0), integer("padding", entry[1], least=0)


def _too_large(number: int) -> bool:
    return type(number) is int and number > LARGEST_INTEGER


def _check_fit(window: Window, axis: int, extent: int, ceil_mode: bool) -> None:
    if extent < 1:
        raise ValueError(f"axis {axis} has length 0, so no window fits; pool only axes with elements")
    if _too_large(window.span):
        raise ValueError(
            f"window {window.size} with dilation {window.dilation} is too wide; use smaller ones"
        )
    if window.outputs(extent, ceil_mode) < 1:
        dilated = f" with dilation {window.dilation}" if window.dilation > 1 else ""
        missing = (
            window.span - extent - window.before - window.after - (window.stride - 1 if ceil_mode else 0)
        )
        raise ValueError(
            f"window {window.size}{dilated} does not fit axis {axis} of length {extent} with padding "
            f'({window.before}, {window.after}); pad by {missing} more, or use padding="same"'
        )
