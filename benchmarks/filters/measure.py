"""The inputs, and the timing of several calls in turn."""

import statistics
from collections.abc import Callable

import numpy as np

from ..timing import time_on_host

ROUNDS = 3
SECONDS_PER_ROUND = 0.02


def noise(dtype: str, shape: tuple[int, ...], missing: float = 0) -> np.ndarray:
    """Uniform noise, of which the share `missing` is NaN."""
    generator = np.random.default_rng(0)
    values = generator.uniform(0, 255 if dtype == "uint8" else 4095, shape)
    values[generator.random(shape) < missing] = np.nan
    return values.astype(dtype)


def describe(dtype: str, shape: tuple[int, ...]) -> str:
    return f"{dtype} {'x'.join(map(str, shape))}"


def seconds_of(*calls: Callable[[], object]) -> list[float]:
    rounds = [
        [statistics.median(time_on_host(call, SECONDS_PER_ROUND)) for call in calls] for _ in range(ROUNDS)
    ]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def times(ratio: float) -> str:
    return f"{ratio:.{2 if ratio < 2 else 1 if ratio < 20 else 0}f}"
