"""Whether arrays share memory, from addresses and strides alone."""

from types import SimpleNamespace

import numpy as np

from poolkit._buffers import Array, Library

# NumPy's exact test is exponential at worst. Past this effort, arrays count as overlapping.
_EFFORT = 100_000


def overlap(library: Library, first: Array, second: Array) -> bool:
    if 0 in first.shape or 0 in second.shape:
        return False
    try:
        return np.shares_memory(_outline(library, first), _outline(library, second), _EFFORT)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def overlaps_itself(library: Library, array: Array) -> bool:
    """False for every array that slicing, transposing and reshaping can make from a new one."""
    if 0 in array.shape:
        return False
    covered = array.itemsize
    for stride, extent in sorted(zip(map(abs, library.strides(array)), array.shape, strict=True)):
        if extent > 1 and stride < covered:
            return True
        covered += stride * (extent - 1)
    return False


def _outline(library: Library, array: Array) -> Array:
    """A NumPy array at the same addresses. It is never read, so they may be a GPU's."""
    interface = {
        "version": 3,
        "data": (library.address(array), True),
        "shape": tuple(array.shape),
        "strides": library.strides(array),
        "typestr": f"|V{array.itemsize}",
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))
