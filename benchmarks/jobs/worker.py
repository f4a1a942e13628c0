"""Runs one job once. The clock covers the import of poolkit, `enable()` and all compilation."""

import pickle
import sys
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

from . import jobs_of

# Of a larger result, evenly spaced elements are compared.
MOST_ELEMENTS = 2**23


class Run(NamedTuple):
    seconds: float
    seconds_to_enable: float
    results: list[np.ndarray]
    served: int
    calls: int


def main(library: str, name: str, version: str, scale: str, path: str) -> None:
    work = jobs_of(library)[name].prepare(float(scale))
    assert "poolkit" not in sys.modules
    start = time.perf_counter()
    if version == "with":
        import poolkit

        poolkit.enable()
    enabled = time.perf_counter()
    results = [np.asarray(result) for result in work()]
    seconds = time.perf_counter() - start

    usage = poolkit.usage() if version == "with" else {}
    served = sum(number for (_, _, outcome), number in usage.items() if outcome == "served")
    samples = [result.ravel()[:: result.size // MOST_ELEMENTS | 1] for result in results]
    Path(path).write_bytes(pickle.dumps((seconds, enabled - start, samples, served, sum(usage.values()))))


if __name__ == "__main__":
    main(*sys.argv[1:])
