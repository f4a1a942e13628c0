"""Translates TensorFlow's attributes to the keywords of the native functions."""

import math
from collections.abc import Sequence
from typing import Any

from poolkit._api.arrays import Argument
from poolkit._api.axes import PACKED_LAYOUT, layout_letters
from poolkit._api.scalars import flag, integer, is_sequence
from poolkit._dtypes import FLOAT_BITS
from poolkit._geometry import Shape

PLANE_FORMATS = ("NHWC", "NCHW", PACKED_LAYOUT)
VOLUME_FORMATS = ("NDHWC", "NCDHW")


def choice(name: str, value: object, choices: tuple[str, ...]) -> str:
    # A graph stores its string attributes as bytes.
    text = value.decode() if isinstance(value, bytes) else value
    if not isinstance(text, str) or text not in choices:
        error = ValueError if isinstance(text, str) else TypeError
        raise error(f"{name} is {value!r}; use one of {choices}")
    return text


def parse_format(shape: Shape, data_format: object, formats: tuple[str, ...]) -> str:
    layout = choice("data_format", data_format, formats)
    try:
        layout_letters(shape, layout)
    except ValueError:
        axes = "N, C/4, H, W, 4" if layout == PACKED_LAYOUT else ", ".join(layout)
        raise ValueError(
            f"shape {shape} does not fit data_format {layout!r}; reshape it to ({axes})"
        ) from None
    return layout


def integers(name: str, value: Any, count: int, *, least: int) -> list[int]:
    if not is_sequence(value):
        raise TypeError(f"{name} is {value!r}; use a list of {count} integers")
    if len(value) != count:
        raise ValueError(
            f"{name} {value!r} has {len(value)} entries; give {count}, in the order of data_format"
        )
    return [integer(name, entry, least=least) for entry in value]


def skipped_value(source: Argument, propagate_nans: object) -> float | None:
    """Returns the `nodata` that gives TensorFlow's treatment of NaN."""
    return None if flag("propagate_nans", propagate_nans) or source.dtype not in FLOAT_BITS else math.nan


def geometry(
    shape: Shape,
    ksize: Sequence[int],
    strides: Sequence[int],
    padding: str,
    data_format: str,
    formats: tuple[str, ...],
    explicit_paddings: Sequence[int] | None = None,
) -> dict[str, Any]:
    """Returns the keywords `window`, `stride`, `padding` and `axes`.

    An op with no `explicit_paddings` has no EXPLICIT mode.
    """
    layout = parse_format(shape, data_format, formats)
    letters = "NCHW" if layout == PACKED_LAYOUT else layout
    sizes = integers("ksize", ksize, len(letters), least=1)
    steps = integers("strides", strides, len(letters), least=1)
    if sizes[0] != 1 or steps[0] != 1:
        raise ValueError(
            f"ksize {sizes} and strides {steps} pool the batch; use 1 as the first entry of both"
        )

    modes = ("SAME", "VALID") if explicit_paddings is None else ("SAME", "VALID", "EXPLICIT")
    mode = choice("padding", padding, modes)
    pairs = None
    if mode == "EXPLICIT":
        pairs = _explicit_pairs(explicit_paddings, letters, sizes)
    elif explicit_paddings is not None and (not is_sequence(explicit_paddings) or len(explicit_paddings)):
        raise ValueError(f'explicit_paddings is {explicit_paddings!r} with padding {mode!r}; use "EXPLICIT"')

    channel_axis = letters.index("C")
    axes = [axis for axis in range(1, len(letters)) if axis != channel_axis]
    if sizes[channel_axis] != 1 or steps[channel_axis] != 1:
        _check_depthwise(shape, layout, channel_axis, sizes, steps)
        axes = [channel_axis]
    return {
        "window": [sizes[axis] for axis in axes],
        "stride": [steps[axis] for axis in axes],
        "padding": mode if pairs is None else [pairs[axis] for axis in axes],
        "axes": axes,
    }


def _explicit_pairs(explicit_paddings: Any, letters: str, sizes: list[int]) -> list[tuple[int, int]]:
    pads = integers("explicit_paddings", explicit_paddings, 2 * len(letters), least=0)
    pairs = [(pads[2 * axis], pads[2 * axis + 1]) for axis in range(len(letters))]
    for axis, letter in enumerate(letters):
        most = 0 if letter in "NC" else sizes[axis] - 1
        if max(pairs[axis]) > most:
            raise ValueError(
                f"explicit_paddings has {pairs[axis]} for axis {letter}; use 0 for N and C, "
                f"and less than ksize {sizes} elsewhere"
            )
    return pairs


def _check_depthwise(
    shape: Shape, layout: str, channel_axis: int, sizes: list[int], steps: list[int]
) -> None:
    window = sizes[channel_axis]
    if layout == PACKED_LAYOUT:
        raise ValueError(f"ksize {sizes} and strides {steps} pool packed channels; unpack them to NCHW first")
    if sizes != steps or math.prod(sizes) != window:
        raise ValueError(
            f"ksize {sizes} and strides {steps} pool channels; make them equal, with 1 on every other axis"
        )
    if shape[channel_axis] % window != 0:
        raise ValueError(
            f"ksize {sizes} does not divide {shape[channel_axis]} channels; use a divisor of them"
        )
