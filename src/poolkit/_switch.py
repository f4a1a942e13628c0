"""Switches poolkit on under every imported framework's own operators, and counts their calls."""

import importlib
import sys
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack

SERVED = "served"

# TensorFlow comes last: if another framework fails to switch on, it is the hardest to switch off again.
_SWITCHES = {"torch": "poolkit.torch", "jax": "poolkit.jax", "tensorflow": "poolkit.tf"}

# Adding to a defaultdict runs no Python code, so threads lose no count and need no lock.
_calls: defaultdict[tuple[str, str, str], int] = defaultdict(int)


def enable() -> AbstractContextManager[object]:
    """Make the pooling operators of PyTorch, JAX and TensorFlow run poolkit's kernels, in the whole process.

    It acts on those that are already imported. In a `with` statement, it is undone at the end of the block.

    >>> import torch
    >>> with enable():  # doctest: +SKIP
    ...     peaks = torch.nn.functional.max_pool2d(torch.rand(1, 17, 128, 128), 11, 1, 5)
    """
    switches = [switch for framework, switch in _SWITCHES.items() if sys.modules.get(framework)]
    if not switches:
        raise RuntimeError(f"none of {', '.join(_SWITCHES)} is imported; import yours before enable()")
    with ExitStack() as undo:
        for switch in switches:
            undo.enter_context(importlib.import_module(switch).enable())
        return undo.pop_all()


def disable() -> None:
    """Give every framework its own pooling kernels back.

    >>> disable()  # doctest: +SKIP
    """
    for framework, switch in _SWITCHES.items():
        if sys.modules.get(framework) and switch in sys.modules:
            sys.modules[switch].disable()


def usage() -> Counter[tuple[str, str, str]]:
    """The calls since the last `enable()`, by `(framework, operator, outcome)`. A compiler's are its traces.

    The outcome is "served", or the reason why the framework's own kernel ran.

    >>> usage()  # doctest: +SKIP
    Counter({('torch', 'max_pool2d', 'served'): 1})
    """
    return Counter(_calls.copy())


def count(framework: str, operator: str, outcome: str = SERVED) -> None:
    """Record one call. `framework` is the name that it is imported by, and `operator` its own name for it."""
    _calls[framework, operator, outcome] += 1


def switched_on(undo: Callable[[], object]) -> AbstractContextManager[object]:
    """Start the counts afresh, and give what a framework's `enable()` returns.

    `undo` must bring back the state before that call, so that a `with` block leaves on what was on already.
    """
    _calls.clear()
    context = ExitStack()
    context.callback(undo)
    return context
