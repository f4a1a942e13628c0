"""The checks that several operations share. Each error names the argument, its value and the way out."""

import math
from collections.abc import Sequence

from poolkit._arrays import TensorMeta
from poolkit._boundary import MODES
from poolkit._dtypes import FLOAT_BITS, INTEGER_RANGES, holds
from poolkit._footprint import MOST_FOOTPRINT_TAPS
from poolkit._geometry import LARGEST_INTEGER, Pooling, Shape, Window, is_below


def check_range(name: str, *numbers: int, least: int, most: int = LARGEST_INTEGER) -> None:
    # Bounding a symbolic number would narrow the range of an exported program. It is checked when that runs.
    for number in numbers:
        if type(number) is int and number < least:
            raise ValueError(f"{name} has the value {number}; use {least} or more")
        if type(number) is int and number > most:
            raise ValueError(f"{name} has the value {number}; use {most} or less")


def check_real(x: TensorMeta) -> None:
    if x.dtype not in FLOAT_BITS and x.dtype not in INTEGER_RANGES:
        raise TypeError(
            f"{x.name} has dtype {x.dtype}; convert it to a float of 16 to 64 bits, an integer or bool"
        )


def check_float(x: TensorMeta) -> None:
    if x.dtype not in FLOAT_BITS:
        raise TypeError(f"{x.name} has dtype {x.dtype}; convert it to float16, bfloat16, float32 or float64")


def check_integer(x: TensorMeta) -> None:
    if x.dtype not in INTEGER_RANGES or x.dtype == "bool":
        raise TypeError(f"{x.name} has dtype {x.dtype}; use an integer dtype")


def check_shape(x: TensorMeta, shape: Shape) -> None:
    if x.shape != shape:
        raise ValueError(f"{x.name} has shape {x.shape}; the other arguments call for shape {shape}")


def check_mask(mask: TensorMeta, x: TensorMeta, given: Shape) -> None:
    """Checks a mask that was reshaped to `x`'s rank. Errors quote the shape that was `given`."""
    if mask.dtype != "bool":
        raise TypeError(f"{mask.name} has dtype {mask.dtype}; use bool, as a comparison gives")
    fits = [own == 1 or own == extent for own, extent in zip(mask.shape, x.shape, strict=False)]
    if len(mask.shape) != len(x.shape) or not all(fits):
        raise ValueError(
            f"{mask.name} has shape {given}; give it one that broadcasts to {x.name}'s, {x.shape}"
        )


def check_boundary(boundary: object, dtype: str) -> None:
    if isinstance(boundary, str) and boundary not in MODES:
        raise ValueError(f"boundary is {boundary!r}; use a number, or one of {MODES}")
    if isinstance(boundary, (int, float)) and not holds(dtype, boundary):
        raise ValueError(
            f"boundary is {boundary!r}, which the input's dtype {dtype} cannot hold; use one that it can"
        )


def check_result_dtype(x: TensorMeta, dtype: str) -> None:
    if dtype == "bool":
        raise TypeError(
            "the result's dtype is bool, which holds no sum or mean; give a dtype such as float32"
        )
    if dtype not in FLOAT_BITS and dtype not in INTEGER_RANGES:
        raise TypeError(f"dtype is {dtype}; use a float of 16 to 64 bits or an integer dtype")
    if dtype in INTEGER_RANGES and x.dtype in FLOAT_BITS:
        raise TypeError(f"dtype is {dtype}, but {x.name} has dtype {x.dtype}; use a float dtype, then round")


def check_nodata(nodata: object, dtype: str, role: str = "input", name: str = "nodata") -> None:
    """Refuses a number that the dtype cannot hold. A symbolic one is checked when its program runs."""
    if isinstance(nodata, complex) or (isinstance(nodata, (int, float)) and not holds(dtype, nodata)):
        raise ValueError(
            f"{name} is {nodata!r}, which the {role}'s dtype {dtype} cannot hold; "
            "use one that it can, or another dtype"
        )


def check_axes(shape: Shape, axes: Sequence[int], order: Sequence[int], *per_axis: Sequence[object]) -> None:
    every = list(range(len(shape)))
    if sorted(order) != every:
        raise ValueError(f"order is {order}; name each axis of shape {shape} once")
    if not axes or list(axes) != [axis for axis in every if axis in axes]:
        raise ValueError(f"axes is {axes}; name axes of shape {shape} in ascending order")
    for values in per_axis:
        if len(values) != len(axes):
            raise ValueError(f"{values} has {len(values)} entries for the axes {axes}; give one per axis")


def check_extents(shape: Shape, axes: Sequence[int]) -> None:
    for axis in axes:
        if is_below(shape[axis], 1):
            raise ValueError(
                f"axis {axis} has length {shape[axis]}, so no window fits; pool only axes with elements"
            )


def check_pooling(pooling: Pooling, shape: Shape) -> None:
    """Checks that the windows are valid and fit an unpooled array of this shape."""
    check_extents(shape, pooling.axes)
    check_footprint(pooling)
    if pooling.is_adaptive:
        # The rest of an adaptive window comes from the extents, not from the arguments.
        check_range("bins", *[window.bins for window in pooling.windows], least=1)
        if pooling.ceil_mode:
            raise ValueError("ceil_mode is True, but the windows are adaptive; use False")
        return
    for rank, axis in enumerate(pooling.axes):
        _check_window(pooling.windows[rank], axis, shape[axis], pooling.ceil_mode)
    if type(pooling.taps) is int and pooling.taps > LARGEST_INTEGER:
        raise ValueError(f"window has {pooling.taps} taps; use {LARGEST_INTEGER} or fewer")


def check_footprint(pooling: Pooling) -> None:
    if pooling.footprint is None:
        return
    (runs, weights, heights), taps = pooling.footprint, pooling.taps
    lengths = [len(vector) for vector in weights]
    is_by_axis = len(weights) > 1 and lengths == [window.size for window in pooling.windows]
    are_runs = (
        len(runs) % 2 == 0
        and list(runs) == sorted(set(runs))
        and (not runs or (runs[0] >= 0 and runs[-1] <= taps))
    )
    fits = lengths in ([], [taps]) and len(heights) in (0, taps) and taps <= MOST_FOOTPRINT_TAPS
    if pooling.is_adaptive or (weights and (runs or heights)) or not (are_runs and (is_by_axis or fits)):
        raise ValueError("footprint, weights or heights do not fit the window; give one number per tap")
    for name, numbers in (("heights", heights), *[("weights", vector) for vector in weights]):
        if not all([abs(each) < math.inf for each in numbers]):  # noqa: C419  (torch.compile needs the list)
            raise ValueError(f"{name} holds NaN or infinity; use finite numbers")


def check_heights(heights: Sequence[float], dtype: str) -> None:
    for height in heights:
        if dtype in FLOAT_BITS and not holds("float64" if dtype == "float64" else "float32", height):
            raise ValueError(
                f"heights holds {height}, which is out of the range of x's dtype {dtype}; use less"
            )
        if dtype not in FLOAT_BITS and (height % 1 or abs(height) >= 2**53):
            raise ValueError(
                f"heights holds {height}, but x has dtype {dtype}; use integers below 2**53, or a float x"
            )


def _check_window(window: Window, axis: int, extent: int, ceil_mode: bool) -> None:
    for name, number in (("window", window.size), ("stride", window.stride), ("dilation", window.dilation)):
        check_range(name, number, least=1)
    if type(window.span) is int and window.span > LARGEST_INTEGER:
        raise ValueError(
            f"window {window.size} with dilation {window.dilation} is too wide; use smaller ones"
        )
    check_range("padding", window.before, window.after, least=0)
    if is_below(window.outputs(extent, ceil_mode), 1):
        dilated = f" with dilation {window.dilation}" if window.dilation > 1 else ""
        missing = (
            window.span - extent - window.before - window.after - (window.stride - 1 if ceil_mode else 0)
        )
        raise ValueError(
            f"window {window.size}{dilated} does not fit axis {axis} of length {extent} with padding "
            f'({window.before}, {window.after}); pad by {missing} more, or use padding="same"'
        )
