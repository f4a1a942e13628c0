"""Plans a problem and registers its handler with XLA.

The name is a digest of the problem and holds no address, so a program is the same text in every process:
JAX's persistent cache finds it again, and a process that lacks the handler gets an error, not a crash.
"""

# Parts of JAX have no annotations.
# mypy: allow-untyped-calls

import hashlib
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax

from poolkit import _targets
from poolkit._buffers.jax import JAX
from poolkit._plan import plan_for
from poolkit._problem import Layout, Operation, Problem
from poolkit._targets.base import Target
from poolkit._targets.xla_cpu import cpu_handler
from poolkit._targets.xla_cuda import cuda_handler, launch_kernel_address

# XLA aligns every buffer to at least this.
_ALIGNMENT = 16


class Handler(NamedTuple):
    """It takes the inputs, and returns the results followed by scratch arrays of these sizes in bytes."""

    name: str
    scratch: tuple[int, ...]


# XLA cannot forget a handler, and refuses a second one of the same name.
_registered: dict[tuple[str, str], Handler] = {}
_registering = threading.Lock()


def handler_for(
    platform: str, operation: Operation, inputs: Sequence[Any], results: Sequence[Any]
) -> Handler:
    description = repr((operation, [(array.shape, str(array.dtype)) for array in (*inputs, *results)]))
    name = (
        f"poolkit_{type(operation).__name__.lower()}_{hashlib.sha256(description.encode()).hexdigest()[:32]}"
    )

    def plan_on(device: int | None) -> Any:
        target = _targets.for_device(device)
        return plan_for(
            Problem(type(operation), operation, _layouts(inputs, target), _layouts(results, target)), target
        )

    with _registering:
        if (platform, name) not in _registered:
            if platform == "cpu":
                plan = plan_on(None)
                address, scratch = cpu_handler(plan.launches), plan.scratch
            else:
                plans = {number: plan_on(number) for number in _cuda_devices()}
                launches = {number: plan.launches for number, plan in plans.items()}
                address = cuda_handler(launches, launch_kernel_address())
                # Plans differ between GPUs in their code alone.
                (scratch,) = {tuple(plan.scratch) for plan in plans.values()}
            xla_platform = "CUDA" if platform == "cuda" else platform
            jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(address), xla_platform)
            _registered[platform, name] = Handler(name, tuple(scratch))
        return _registered[platform, name]


def _cuda_devices() -> list[int]:
    return [device.local_hardware_id for device in jax.local_devices(backend="cuda")]


def _layouts(arrays: Sequence[Any], target: Target) -> tuple[Layout, ...]:
    alignment = target.alignment(_ALIGNMENT)
    return tuple(
        Layout(array.shape, JAX.strides(array), JAX.dtype(array), array.dtype.itemsize, alignment)
        for array in arrays
    )
