"""Switches poolkit on and off under TensorFlow's own ops."""

import sys
import threading
import warnings
from contextlib import AbstractContextManager

from poolkit._switch import switched_on

_installing = threading.Lock()


def enable() -> AbstractContextManager[object]:
    """Make TensorFlow's own pooling ops and their gradients run poolkit's kernels on the CPU.

    It holds for the whole process. In a `with` statement, it is undone at the end of the block.
    """
    import tensorflow as tf

    try:
        from tensorflow.python.util._pywrap_util_port import IsMklEnabled

        from poolkit.tf import _kernels, _relay

        if IsMklEnabled():
            warnings.warn(
                "oneDNN is on, so it keeps small pools, and max pools that a graph differentiates; it is "
                "as a rule the faster there, but TF_ENABLE_ONEDNN_OPTS=0 gives those to poolkit too",
                RuntimeWarning,
                stacklevel=2,
            )
        with _installing:
            was_on = _relay.is_on.value
            _kernels.switch_on()
    except (ImportError, AttributeError) as error:
        raise RuntimeError(
            f"TensorFlow {tf.__version__} lacks a hook that poolkit needs ({error}), so nothing was changed; "
            "use a Linux wheel of 2.18 to 2.22"
        ) from error
    return switched_on(lambda: None if was_on else disable())


def disable() -> None:
    """Give TensorFlow its own kernels back, in functions that are already traced too."""
    relay = sys.modules.get("poolkit.tf._relay")
    if relay is not None:
        relay.is_on.value = 0
