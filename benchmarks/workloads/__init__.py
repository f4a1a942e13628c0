"""Whole workloads, each written as its users write it, with and without `poolkit.enable()`.

A framework has one module here, named `on_` and the framework. It imports the framework, has a
`HEADING`, and lists its `WORKLOADS` by name.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

# Does the work once, waits for it to finish, and returns arrays that `numpy.asarray` can read.
Step = Callable[[], Sequence[Any]]


class Workload(NamedTuple):
    """`build` makes the same seeded data and weights in every process, and returns the step.

    PyTorch's workloads also take a `scale`, by which they multiply their batch size.
    """

    title: str
    build: Callable[..., Step]
