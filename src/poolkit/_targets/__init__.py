"""Compiling, loading and launching kernels on each kind of device."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from poolkit._targets.base import Target
from poolkit._targets.cpu import CpuTarget, host_processor
from poolkit._targets.cuda import CudaTarget

_host_override: ContextVar[Target | None] = ContextVar("host_override", default=None)
host_override = _host_override.get


def for_device(device: int | None) -> Target:
    """The target of a CUDA device, or of the CPU for None."""
    return (_host_override.get() if device is None else None) or _target(device)


@functools.cache
def _target(device: int | None) -> Target:
    return CpuTarget(*host_processor()) if device is None else CudaTarget(device)


@contextmanager
def override_host(target: Target) -> Iterator[None]:
    """Send arrays in host memory to another target, such as one for another vector width."""
    token = _host_override.set(target)
    try:
        yield
    finally:
        _host_override.reset(token)
