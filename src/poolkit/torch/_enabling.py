"""Puts poolkit's kernels under PyTorch's own pooling operators, and takes them away again."""

# mypy: allow-untyped-calls

import sys
import threading
import warnings
from collections import deque
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack
from operator import attrgetter
from typing import Any

import torch

from poolkit._switch import switched_on
from poolkit.torch._aten import OPERATORS, Operator
from poolkit.torch._compilers import bypass_trace_caches
from poolkit.torch._overrides import Override, Place, while_tracing
from poolkit.torch._serving import AboveAutograd, GradientOnDevice, OnDevice

# What switching on, and the kernels after it, take from PyTorch beyond what the drop-ins do.
_HOOKS = (
    "library.get_kernel",
    "library.Library._destroy",
    "_C.DisableTorchFunction",
    "_C._autograd._top_saved_tensors_default_hooks",
    "_C._current_graph_task_id",
    "_C._dispatch_tls_is_dispatch_key_excluded",
    "_C._dynamo.eval_frame.set_code_exec_strategy",
    "_C._functorch.get_unwrapped",
    "_C._functorch.is_functorch_wrapped_tensor",
    "_C._get_dispatch_mode",
    "_C._parse_dispatch_key",
    "_functorch.config._config",
    "ops.aten.max_pool2d.default._dispatch_cache",
)

_COMPOSITE = "CompositeImplicitAutograd"

_lock = threading.RLock()
_devices: tuple[str, ...] = ()
_undo = ExitStack()

# A thread that was waiting for the interpreter when its kernel was unregistered must still find it there.
_retired: deque[object] = deque(maxlen=1024)


def enable(cuda: bool = True) -> AbstractContextManager[object]:
    """Makes PyTorch's own pooling operators run poolkit's kernels, in the whole process.

    >>> import poolkit, torch
    >>> with enable():
    ...     peaks = torch.nn.functional.max_pool2d(torch.rand(1, 17, 128, 128), 11, 1, 5)
    >>> poolkit.usage()
    Counter({('torch', 'max_pool2d', 'served'): 1})

    `cuda=False` leaves GPUs alone. In a `with` statement, it is undone at the end of the block.
    """
    if not isinstance(cuda, bool):
        raise TypeError(f"cuda is {cuda!r}; use True or False")
    with _lock:
        before = _devices
        _switch_to(("cpu", "cuda") if cuda and torch.version.cuda else ("cpu",))
    return switched_on(lambda: _switch_to(before))


def disable() -> None:
    """Gives PyTorch its own pooling kernels back.

    >>> import poolkit.torch
    >>> poolkit.torch.disable()
    """
    _switch_to(())


def _switch_to(devices: tuple[str, ...]) -> None:
    global _devices, _undo
    with _lock:
        if devices == _devices:
            return
        _undo.close()
        _devices = ()
        if devices:
            _undo, _devices = _install(devices), devices
        _forget_choices()


def _forget_choices() -> None:
    """Clears the caches in which compiled code and the tracing dispatcher remember their kernels."""
    for operator in OPERATORS:
        getattr(torch.ops.aten, operator.name).default._dispatch_cache.clear()
    if "torch._dynamo" in sys.modules:
        torch._dynamo.reset_code_caches()


def _install(devices: tuple[str, ...]) -> ExitStack:
    """Installs all overrides, or none if any fails. Closing the result removes them."""
    with ExitStack() as undo:
        try:
            attrgetter(*_HOOKS)(torch)
            _hide_from_dynamo()
            bypass_trace_caches(undo)
            _register(devices, undo)
        except (AttributeError, KeyError, TypeError, RuntimeError) as error:
            raise RuntimeError(
                f"PyTorch {torch.__version__} lacks a hook that poolkit.torch.enable() needs ({error}); "
                "use PyTorch 2.11 to 2.14, or the functions of poolkit.torch"
            ) from error
        return undo.pop_all()


def _hide_from_dynamo() -> None:
    """Keeps `torch.compile` from compiling an override, as it would between graph breaks."""
    frames: Any = torch._C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(Override.__call__.__code__, frames._FrameExecStrategy(skip, skip))


def _register(devices: tuple[str, ...], undo: ExitStack) -> None:
    overrides = list(_overrides(devices))
    stocks = {place: _registered(*place).call_boxed for _, place, _ in overrides}
    library = torch.library.Library("aten", "IMPL")
    undo.callback(library._destroy)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        for operator, (name, key), kind in overrides:
            kernel = (
                kind(operator, (name, key), stocks, devices) if kind else while_tracing(stocks[name, key])
            )
            library.impl(name, kernel, key, with_keyset=True)
            _retired.append(_registered(name, key))


def _overrides(devices: tuple[str, ...]) -> Iterator[tuple[Operator, Place, type[Override] | None]]:
    """Yields where each operator is overridden, and by which class of kernel. The tracer's has none."""
    for operator in OPERATORS:
        if operator.is_pool:
            yield operator, (operator.name, "Tracer"), None
        if operator.is_composite:
            # A kernel for one device would stop it being composite, and so change what is exported.
            yield operator, (operator.name, _COMPOSITE), AboveAutograd
            continue
        for key in map(str.upper, devices):
            yield operator, (operator.name, key), OnDevice
            if operator.is_pool:
                yield operator, (operator.name, f"Autograd{key}"), AboveAutograd
            # On a CPU, PyTorch sends a gradient to its indices as fast as poolkit does.
            if operator.is_pool and (key == "CUDA" or not operator.is_maximum):
                yield operator, (operator.backward_name, key), GradientOnDevice


def _registered(name: str, key: str) -> Any:
    """Returns the kernel that is registered for a key. A composite one is found at every device's key."""
    found_at: Any = torch._C._parse_dispatch_key("CPU" if key == _COMPOSITE else key)
    return torch.library.get_kernel(f"aten::{name}", found_at)
