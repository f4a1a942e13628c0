"""Switches poolkit on under every library that it serves, whether that is imported before or after."""

import functools
import importlib
import sys
import warnings
from contextlib import AbstractContextManager, ExitStack, nullcontext

from poolkit._switch.counts import keeping_usage, switched_on

# Each library, and the module that has its `enable` and `disable`.
_SWITCHES = {
    "torch": "poolkit.torch",
    "jax": "poolkit.jax",
    "tensorflow": "poolkit.tf",
    "xarray": "poolkit.xarray",
    "distributed": "poolkit._switch.dask_workers",
    "scipy.ndimage": "poolkit.ndimage",
}
_SERVES_GPUS = {"torch", "jax", "distributed"}


class _Request:
    """One call of `enable()`, with the libraries that it still waits for."""

    def __init__(self, cuda: bool) -> None:
        self.cuda = cuda
        self.waiting = dict(_SWITCHES)
        self.undo = ExitStack()

    def switch_on(self, library: str) -> str | None:
        """Switches the library on if it is imported. Gives a warning's text if that fails."""
        switch = self.waiting.get(library)
        if switch is None or not sys.modules.get(library):
            return None
        if switch in sys.modules and not hasattr(sys.modules[switch], "enable"):
            return None  # The switch's own import is what imports the library. Its hook comes next.
        if self.waiting.pop(library, None) is None:
            return None  # Another thread was quicker.
        options = {"cuda": self.cuda} if library in _SERVES_GPUS else {}
        try:
            with keeping_usage():
                self.undo.enter_context(importlib.import_module(switch).enable(**options))
        except Exception as error:
            return f"poolkit cannot serve {library}, which keeps its own kernels: {error}"
        return None


_request: _Request | None = None


def enable(*, cuda: bool = True) -> AbstractContextManager[object]:
    """Makes PyTorch, JAX, TensorFlow, SciPy and xarray run poolkit's kernels, in the whole process.

    >>> with enable():  # doctest: +SKIP
    ...     import torch
    ...     peaks = torch.nn.functional.max_pool2d(torch.rand(1, 17, 128, 128), 11, 1, 5)

    It imports none of them. Each is switched on when it is imported, or at once if it already is, and one
    that cannot be served gives a warning. The workers of Dask's distributed clusters are switched on too.

    `cuda=False` leaves GPUs alone. In a `with` statement, it is undone at the end of the block.
    """
    if not isinstance(cuda, bool):
        raise TypeError(f"cuda is {cuda!r}; use True or False")
    return _begin(_Request(cuda))


def enable_in_worker(cuda: bool) -> AbstractContextManager[object]:
    """Calls `enable()` in a Dask worker, unless the worker's process has called it already."""
    if _request is not None:
        return nullcontext()
    request = _Request(cuda)
    del request.waiting["distributed"]
    return _begin(request)


def disable() -> None:
    """Gives every library its own kernels back, and leaves alone those that are imported later.

    >>> disable()  # doctest: +SKIP
    """
    _follow(None)
    for library, switch in _SWITCHES.items():
        if sys.modules.get(library) and switch in sys.modules:
            sys.modules[switch].disable()


def _begin(request: _Request) -> AbstractContextManager[object]:
    for library, switch in _SWITCHES.items():
        _watch(library, switch)
    earlier = _request

    def undo() -> None:
        request.undo.close()
        _follow(earlier)

    _follow(request)
    return switched_on(undo)


def _follow(request: _Request | None) -> None:
    global _request
    _request = request
    _switch_on(*_SWITCHES)


def _switch_on(*libraries: str) -> None:
    if (request := _request) is not None:
        # Warnings come last, since a filter may turn the first into an error.
        for failure in list(filter(None, map(request.switch_on, libraries))):
            warnings.warn(failure, RuntimeWarning, stacklevel=5)


@functools.cache
def _watch(library: str, switch: str) -> None:
    """Registers the hooks that switch a library on once it is imported.

    A hook cannot be removed, so each is registered once, and follows the latest request.
    """
    import wrapt

    for module in (library, switch):
        wrapt.register_post_import_hook(lambda _: _switch_on(library), module)
