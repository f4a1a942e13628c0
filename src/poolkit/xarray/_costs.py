"""Estimates of the time that poolkit saves on a call of xarray's, for the rule of `_switch/payoff.py`.

They are rounded down from xarray 2026.9 on one x86 core. Only their order of magnitude matters.
"""

import math
from collections.abc import Hashable

# Nanoseconds for each element, and for each tap of its window.
_ROLLING = {
    "count": (10, 0.1),
    "sum": (14, 0.2),
    "max": (14, 0.2),
    "min": (14, 0.2),
    "mean": (25, 0.3),
    "std": (25, 3.0),
    "var": (25, 3.0),
    "median": (120, 20.0),
}
# Nanoseconds for each element.
_COARSEN = {"count": 1, "sum": 2, "max": 0.5, "min": 0.5, "mean": 3, "std": 5, "var": 5, "median": 25}

# Seconds for each call. xarray's rolling builds many labelled arrays on its way, and its coarsen does not.
_ROLLING_CALL, _COARSEN_CALL = 5e-4, -1e-4

# Seconds. A median's sorting network is the longest code.
COMPILATION = dict.fromkeys(_ROLLING, 0.3) | {"median": 0.6}


def rolling_saving(statistic: str, shape: tuple[int, ...], sizes: dict[Hashable, int]) -> float:
    per_element, per_tap = _ROLLING[statistic]
    # NumPy is much slower over several window axes than over one.
    nanoseconds = per_element * len(sizes) ** 2 + math.prod(sizes.values(), start=per_tap)
    return _ROLLING_CALL + 1e-9 * nanoseconds * math.prod(shape)


def coarsen_saving(statistic: str, shape: tuple[int, ...], along_last_axis: bool) -> float:
    # Along the last axis, NumPy starts a loop for each short window.
    nanoseconds = _COARSEN[statistic] * (3 if along_last_axis else 1)
    return _COARSEN_CALL + 1e-9 * nanoseconds * math.prod(shape)
