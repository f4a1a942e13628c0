"""Compiling, loading and launching kernels on each kind of device."""

import functools
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from poolkit._runtime.base import Plan, Target
from poolkit._runtime.cpu import CpuTarget, host_processor


class Override(NamedTuple):
    """Changes how calls are planned and run. `explain`, tests and benchmarks set it."""

    host: Target | None = None  # takes the arrays in host memory
    dry_run: Callable[[Plan, Target], None] | None = None  # takes every plan, and then nothing is launched
    forced: str | None = None  # names a schedule that takes every loop nest that it can
    left_out: tuple[str, ...] = ()  # names schedules that take none


_override = ContextVar("override", default=Override())  # noqa: B039  (immutable)
override = _override.get


def for_device(device: int | None) -> Target:
    """Returns the target for a CUDA device's number, or the CPU's for None."""
    return (override().host if device is None else None) or _target(device)


@functools.cache
def _target(device: int | None) -> Target:
    if device is None:
        return CpuTarget(*host_processor())
    from poolkit._runtime.cuda import CudaTarget  # Most processes never need it.

    return CudaTarget(device)


@contextmanager
def overriding(replacement: Override) -> Iterator[None]:
    token = _override.set(replacement)
    try:
        yield
    finally:
        _override.reset(token)


def override_host(target: Target) -> AbstractContextManager[None]:
    """Sends arrays in host memory to another target, such as one for another vector width."""
    return overriding(override()._replace(host=target))
