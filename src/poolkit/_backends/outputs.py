"""Checks of `out`, from shapes, addresses and strides alone."""

from collections.abc import Callable, Sequence
from types import SimpleNamespace

import numpy as np

from poolkit._arrays import Array, Layout, TensorMeta
from poolkit._geometry import Shape

# NumPy's exact test is exponential at worst. Past this effort, arrays count as overlapping.
_EFFORT = 100_000


def out_name(number: int, count: int) -> str:
    return "out" if count == 1 else f"out[{number}]"


def check_out(out: Sequence[Layout | TensorMeta], results: Sequence[tuple[Shape, str]]) -> None:
    for number, (shape, dtype) in enumerate(results):
        name = out_name(number, len(out))
        if out[number].shape != shape:
            raise ValueError(f"{name} has shape {out[number].shape}; pass an array of shape {shape}")
        if out[number].dtype != dtype:
            raise TypeError(f"{name} has dtype {out[number].dtype}; pass an array of dtype {dtype}")


def out_guard(
    inputs: Sequence[Layout], out: Sequence[Layout], is_writable: Callable[[Array], bool]
) -> Callable[[Sequence[Array], Sequence[int]], None]:
    """Returns a function that checks each call's `out` arrays for overlap and for being writable."""
    layouts, names = (*inputs, *out), [out_name(number, len(out)) for number in range(len(out))]
    for name, layout in zip(names, out, strict=True):
        if _overlaps_itself(layout):
            raise ValueError(f"{name} overlaps itself (byte strides {layout.strides}); pass a new array")
    bounds = [_byte_bounds(layout) for layout in layouts]

    def guard(arrays: Sequence[Array], addresses: Sequence[int]) -> None:
        for own, name in enumerate(names, len(inputs)):
            if not is_writable(arrays[own]):
                raise ValueError(f"{name} is read-only; pass a writable array")
            for other in range(own):
                distance = addresses[own] - addresses[other]
                is_near = bounds[other][0] - bounds[own][1] < distance < bounds[other][1] - bounds[own][0]
                if is_near and overlap(layouts[own], addresses[own], layouts[other], addresses[other]):
                    raise ValueError(f"{name} shares memory with another argument; pass a separate array")

    return guard


def overlap(first: Layout, first_address: int, second: Layout, second_address: int) -> bool:
    if 0 in first.shape or 0 in second.shape:
        return False
    try:
        return np.shares_memory(_outline(first, first_address), _outline(second, second_address), _EFFORT)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def _byte_bounds(layout: Layout) -> tuple[int, int]:
    """Returns the offsets of an array's lowest byte, and of the one past its highest."""
    reaches = [(extent - 1) * stride for extent, stride in zip(layout.shape, layout.strides, strict=True)]
    return sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches) + layout.itemsize


def _overlaps_itself(layout: Layout) -> bool:
    """Whether two elements may share memory.

    It is false for any array that slicing, transposing and reshaping can make from a new one.
    """
    covered = layout.itemsize
    for stride, extent in sorted(zip(map(abs, layout.strides), layout.shape, strict=True)):
        if extent > 1 and stride < covered:
            return 0 not in layout.shape
        covered += stride * (extent - 1)
    return False


def _outline(layout: Layout, address: int) -> Array:
    """Makes a NumPy array at the same addresses. It is never read, so they may be a GPU's."""
    interface = {"version": 3, "data": (address, True), "shape": layout.shape, "strides": layout.strides}
    return np.asarray(SimpleNamespace(__array_interface__={**interface, "typestr": f"|V{layout.itemsize}"}))
