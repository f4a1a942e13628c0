"""Puts poolkit's kernels under JAX's own `reduce_window`, and so under Flax and Keras on JAX."""

import sys
from contextlib import AbstractContextManager

from poolkit._api.scalars import flag
from poolkit._switch import switched_on

__all__ = ["disable", "enable"]


def enable(*, cuda: bool = True) -> AbstractContextManager[object]:
    """Makes JAX's max, min and sum `reduce_window` and their gradients run poolkit's kernels.

    >>> import jax, poolkit.jax
    >>> with poolkit.jax.enable():
    ...     y = jax.lax.reduce_window(np.ones((512, 512)), -np.inf, jax.lax.max, (5, 5), (1, 1), "SAME")

    On an NVIDIA GPU, poolkit takes large arrays whose windows overlap much. `cuda=False` leaves GPUs alone.
    It holds for the whole process. In a `with` statement, it is undone at the end of the block.
    Switching clears JAX's caches, so jitted functions compile again.
    """
    import jax

    platforms = frozenset({"cpu", "cuda"} if flag("cuda", cuda) else {"cpu"})
    try:
        from poolkit.jax import _rules

        before = _rules.switch(platforms)
    except (ImportError, AttributeError) as error:
        raise RuntimeError(
            f"JAX {jax.__version__} lacks a hook that poolkit needs ({error}), so nothing was changed; "
            "use JAX 0.10 to 0.12"
        ) from error
    return switched_on(lambda: _rules.switch(before))


def disable() -> None:
    """Gives JAX its own kernels back.

    >>> import poolkit.jax
    >>> poolkit.jax.disable()
    """
    rules = sys.modules.get("poolkit.jax._rules")
    if rules is not None:
        rules.switch(frozenset())
