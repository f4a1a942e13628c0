"""Keeps poolkit out of asynchronous eager execution.

There a gradient tape waits for an op with the GIL held, so a kernel that asked for the GIL would hang.
"""

import functools
import warnings
from typing import Any

from tensorflow.python.eager.context import Context

from poolkit.tf._relay import is_on

_SETTINGS = {name: getattr(Context, name) for name in ("execution_mode", "executor")}


def watch() -> None:
    """Makes poolkit switch off as soon as any thread turns asynchronous."""
    for name, setting in _SETTINGS.items():
        setattr(Context, name, setting.setter(functools.partial(_assign, setting)))


def _assign(setting: Any, context: Context, value: object) -> None:
    setting.fset(context, value)
    leave_if_asynchronous(context)


def leave_if_asynchronous(context: Context) -> None:
    if not context.is_async():
        return
    was_on, is_on.value = is_on.value, 0
    if was_on:
        warnings.warn(
            "TensorFlow runs ops asynchronously, so poolkit is switched off; "
            "call enable() again after set_synchronous_execution(True)",
            RuntimeWarning,
            stacklevel=1,
        )
