"""Puts poolkit's kernels under PyTorch's own pooling operators, and takes them away again."""

# mypy: allow-untyped-calls

import functools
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
from poolkit.torch._overrides import Kernel, Override

# What switching on, and the kernels after it, take from PyTorch beyond what the drop-ins do.
_HOOKS = (
    "library.get_kernel",
    "library.Library._destroy",
    "_C.DisableTorchFunction",
    "_C._autograd._top_saved_tensors_default_hooks",
    "_C._dispatch_tls_is_dispatch_key_excluded",
    "_C._dynamo.eval_frame.set_code_exec_strategy",
    "_C._functorch.get_unwrapped",
    "_C._functorch.is_functorch_wrapped_tensor",
    "_C._get_dispatch_mode",
    "_C._len_torch_dispatch_stack",
    "_functorch.config._config",
    "ops.aten.max_pool2d.default._dispatch_cache",
)

_lock = threading.RLock()
_devices: tuple[str, ...] = ()
_undo = ExitStack()

# A thread that was waiting for the interpreter when its kernel was unregistered must still find it there.
_retired: deque[object] = deque(maxlen=1024)


def enable(cuda: bool = False) -> AbstractContextManager[object]:
    """Make PyTorch's own pooling operators run poolkit's kernels, in the whole process.

    >>> import poolkit, torch
    >>> with enable():
    ...     peaks = torch.nn.functional.max_pool2d(torch.rand(1, 17, 128, 128), 11, 1, 5)
    >>> poolkit.usage()
    Counter({('torch', 'max_pool2d', 'served'): 1})

    CUDA tensors are served only with `cuda`. In a `with` statement, it is undone at the end of the block.
    """
    if not isinstance(cuda, bool):
        raise TypeError(f"cuda is {cuda!r}; use True or False")
    with _lock:
        before = _devices
        _switch_to(("cpu", "cuda") if cuda and torch.version.cuda else ("cpu",))
    return switched_on(lambda: _switch_to(before))


def disable() -> None:
    """Give PyTorch its own pooling kernels back."""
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
    """Compiled code, and the dispatcher that compilers trace with, remember which kernel they found."""
    for operator in OPERATORS:
        getattr(torch.ops.aten, operator.name).default._dispatch_cache.clear()
    if "torch._dynamo" in sys.modules:
        torch._dynamo.reset_code_caches()


def _install(devices: tuple[str, ...]) -> ExitStack:
    """All of it or nothing. Closing the result undoes it."""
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
    """Between graph breaks, torch.compile would take a kernel for the caller's code and compile it."""
    frames: Any = torch._C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(Override.__call__.__code__, frames._FrameExecStrategy(skip, skip))


def _register(devices: tuple[str, ...], undo: ExitStack) -> None:
    overrides = list(_overrides(devices))
    library = torch.library.Library("aten", "IMPL")
    undo.callback(library._destroy)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        for key, found_at, override in overrides:
            name = override.operator.name
            library.impl(name, override, key, with_keyset=True)
            _retired.append(torch.library.get_kernel(f"aten::{name}", found_at))


def _overrides(devices: tuple[str, ...]) -> Iterator[tuple[str, str, Override]]:
    """Each with the dispatch key to register it for, and one at which it is then found."""
    backends = [device.upper() for device in devices]
    for operator in OPERATORS:
        stock = functools.partial(_stock, operator.name)
        if operator.is_composite:
            # A kernel for one device would stop it being composite, and so change what is exported.
            yield (
                "CompositeImplicitAutograd",
                "CPU",
                Override(operator, stock("CPU"), _shortcut(operator), devices, False),
            )
            continue
        for key in (*backends, *[f"Autograd{backend}" for backend in backends]):
            yield key, key, Override(operator, stock(key), _shortcut(operator), devices, key in backends)


def _shortcut(operator: Operator) -> Kernel:
    if operator.name in ("max_pool2d", "max_pool3d"):
        with_indices = _stock(f"{operator.name}_with_indices", "CPU")
        return lambda *arguments: with_indices(*arguments)[0]
    return _stock(operator.name, "CPU")


def _stock(name: str, key: str) -> Kernel:
    return torch.library.get_kernel(f"aten::{name}", key).call_boxed
