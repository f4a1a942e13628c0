"""Puts poolkit's kernels under JAX's own `reduce_window`, and so under Flax and Keras on JAX."""

import sys
from contextlib import AbstractContextManager

from poolkit._switch import switched_on

__all__ = ["disable", "enable"]


def enable() -> AbstractContextManager[object]:
    """Make JAX's max, min and sum `reduce_window` and their gradients run poolkit's kernels on the CPU.

    It holds for the whole process. In a `with` statement, it is undone at the end of the block.
    Switching clears JAX's caches, so jitted functions compile again.
    """
    import jax

    try:
        from poolkit.jax import _rules

        was_on = _rules.switch(on=True)
    except (ImportError, AttributeError) as error:
        raise RuntimeError(
            f"JAX {jax.__version__} lacks a hook that poolkit needs ({error}), so nothing was changed; "
            "use JAX 0.10"
        ) from error
    return switched_on(lambda: None if was_on else disable())


def disable() -> None:
    """Give JAX its own kernels back."""
    rules = sys.modules.get("poolkit.jax._rules")
    if rules is not None:
        rules.switch(on=False)
