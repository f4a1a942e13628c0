"""What serving a call of one of SciPy's kernels is expected to save, from its arguments alone.

The times per element are rough ones of SciPy 1.17 on one core of an AMD EPYC, less poolkit's, on noise. They
need only be right within a factor of two or so: an error moves the point at which compiling begins to pay.
"""

from collections.abc import Hashable
from typing import Any

import numpy as np

from poolkit._arrays import Array
from poolkit.ndimage._window import Table

# What tells the call's compiled code from other calls', the seconds saved, and the seconds to compile.
Estimate = tuple[Hashable, float, float]

# The checks and the Python of a served call.
_FIXED_SECONDS = 150e-6


def extreme_along_axis(
    x: Array, size: int, axis: int, mode: int, _: Any, origin: int, minimum: int
) -> Estimate:
    return (size, axis, mode, origin, minimum), _saving(x, 12), 0.15


def extreme(x: Array, footprint: Table, structure: Table | None, mode: int, *rest: Any) -> Estimate:
    taps = int(np.count_nonzero(footprint))
    return (footprint.shape, taps, structure is None, mode, rest[-1]), _saving(x, 2 + 0.8 * taps), 0.25


def rank(x: Array, rank: int, footprint: Table, mode: int, *_: Any) -> Estimate:
    taps = int(np.count_nonzero(footprint))
    return (footprint.shape, taps, rank, mode), _saving(x, 12 * taps), 0.5


def rank_along_axis(x: Array, rank: int, size: int, mode: int, *_: Any) -> Estimate:
    """Estimates a 1-D rank. SciPy's heap is as quick as poolkit once a window outgrows a sorting network."""
    return (size, rank, mode), _saving(x, 20 if size <= 64 else 0), 0.25


def mean_along_axis(x: Array, size: int, axis: int, mode: int, _: Any, origin: int) -> Estimate:
    return (size, axis, mode, origin), _saving(x, 0.5 if axis == x.ndim - 1 else 7), 0.15


def sum_along_axis(x: Array, weights: Table, axis: int, *_: Any) -> Estimate:
    """Estimates a 1-D correlation.

    SciPy is slow to gather lines across memory, and poolkit computes sums in the padding too.
    """
    padding = len(weights) / max(x.shape[axis], 1)
    strided = 0 if axis == x.ndim - 1 else 6
    return None, _saving(x, strided + (0.2 - 0.07 * padding) * len(weights)), 0.1


def weighted_sum(x: Array, weights: Table, *_: Any) -> Estimate:
    return None, _saving(x, 0.6 * int(np.count_nonzero(weights))), 0.1


def binary(x: Array, structure: Table, mask: Any, border: int, _: Any, invert: int, count: int) -> Estimate:
    """Estimates binary morphology.

    SciPy leaves a window at its first false element, so its time depends much on the image.
    """
    taps = int(np.count_nonzero(structure))
    return (structure.shape, taps, bool(border), invert), _saving(x, 6 + 0.4 * taps), 0.25


def _saving(x: Array, nanoseconds_per_element: float) -> float:
    return float(x.size * nanoseconds_per_element * 1e-9 - _FIXED_SECONDS)
