"""Switches poolkit on and off under TensorFlow's own ops."""

import sys
import threading
import warnings
from contextlib import AbstractContextManager

from poolkit._switch import switched_on

# The relay writes into TensorFlow's registry, whose layout no version promises to keep.
_OLDEST, _NEWEST = (2, 18), (2, 22)
_ADVICE = "so nothing was changed; use a Linux wheel of {}.{} to {}.{}".format(*_OLDEST, *_NEWEST)

_installing = threading.Lock()


def enable() -> AbstractContextManager[object]:
    """Makes TensorFlow's own pooling ops and their gradients run poolkit's kernels on the CPU.

    >>> import poolkit.tf, tensorflow as tf
    >>> with poolkit.tf.enable():
    ...     y = tf.nn.max_pool2d(tf.ones((1, 128, 128, 17)), 11, 1, "SAME")

    It holds for the whole process. In a `with` statement, it is undone at the end of the block.
    """
    import tensorflow as tf

    if sys.platform != "linux":
        raise RuntimeError(f"poolkit can serve TensorFlow's own ops only on Linux, {_ADVICE}")
    if not _OLDEST <= tuple(map(int, tf.__version__.split(".")[:2])) <= _NEWEST:
        raise RuntimeError(f"poolkit has not been tested with TensorFlow {tf.__version__}, {_ADVICE}")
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
            f"TensorFlow {tf.__version__} lacks a hook that poolkit needs ({error}), {_ADVICE}"
        ) from error
    return switched_on(lambda: None if was_on else disable())


def disable() -> None:
    """Gives TensorFlow its own kernels back, also in functions that are already traced.

    >>> import poolkit.tf
    >>> poolkit.tf.disable()
    """
    relay = sys.modules.get("poolkit.tf._relay")
    if relay is not None:
        relay.is_on.value = 0
