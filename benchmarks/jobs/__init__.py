"""Whole jobs, each written as its users write it, and run once in a fresh process.

A library has one module here, named `on_` and the library. It imports the library but not poolkit, and lists
its `JOBS` by name.
"""

import importlib
import pkgutil
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

# Does the work, and returns arrays that `numpy.asarray` can read.
Work = Callable[[], Sequence[Any]]


class Job(NamedTuple):
    """`prepare(scale)` makes the same seeded data in every process, with its extents times `scale`.

    The results with and without poolkit may differ by `tolerance` times their largest magnitude.
    """

    title: str
    prepare: Callable[[float], Work]
    tolerance: float = 0


def libraries() -> list[str]:
    names = (module.name for module in pkgutil.iter_modules(__path__))
    return sorted(name.removeprefix("on_") for name in names if name.startswith("on_"))


def jobs_of(library: str) -> dict[str, Job]:
    return importlib.import_module(f".on_{library}", __name__).JOBS
