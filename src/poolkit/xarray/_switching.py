"""Replaces the statistics of xarray's `Rolling` and `Coarsen` classes, and puts them back."""

import functools
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from contextvars import ContextVar
from operator import attrgetter
from typing import Any

import xarray as xr

from poolkit._switch import switched_on
from poolkit.xarray._serving import Operator

_STATISTICS = ("mean", "sum", "max", "min", "std", "var", "median", "count")

_lock = threading.Lock()
_undo: ExitStack | None = None

# xarray builds its rolling mean from its own sum and count, which are no calls of the program's.
_is_inside = ContextVar("is_inside", default=False)


def enable() -> AbstractContextManager[object]:
    """Makes xarray's own `rolling` and `coarsen` run poolkit's kernels where that pays, in the whole process.

    >>> import poolkit.xarray, xarray as xr
    >>> with poolkit.xarray.enable():
    ...     weekly = xr.DataArray(np.ones(365), dims="time").rolling(time=7).mean()

    In a `with` statement, it is undone at the end of the block.
    """
    global _undo
    with _lock:
        was_on = _undo is not None
        if not was_on:
            _undo = _replace_methods(_classes())
    return switched_on(lambda: None if was_on else disable())


def disable() -> None:
    """Gives xarray its own methods back.

    >>> import poolkit.xarray
    >>> poolkit.xarray.disable()
    """
    global _undo
    with _lock:
        if _undo is not None:
            _undo.close()
        _undo = None


def _classes() -> dict[type, str]:
    """Maps each class to the method that makes its objects, and checks that they have all poolkit reads."""
    array = xr.DataArray([0.0], dims="x", name="a")
    classes: dict[type, str] = {}
    try:
        for obj in (array, array.to_dataset()):
            rolling, coarsen = obj.rolling(x=1), obj.coarsen(x=1)
            attrgetter("obj", "dim", "window", "center", "min_periods", *_STATISTICS)(rolling)
            attrgetter("obj", "windows", "boundary", "side", "coord_func", *_STATISTICS)(coarsen)
            classes |= {type(rolling): "rolling", type(coarsen): "coarsen"}
        attrgetter("rollings")(rolling)
        attrgetter("variable.coarsen")(array)
    except AttributeError as error:
        raise RuntimeError(
            f"xarray {xr.__version__} lacks a hook that poolkit needs ({error}), so nothing was changed; "
            "use xarray 2024.7 to 2026.12"
        ) from error
    return classes


def _replace_methods(classes: dict[type, str]) -> ExitStack:
    undo = ExitStack()
    for kind, maker in classes.items():
        for statistic in _STATISTICS:
            original = getattr(kind, statistic)
            if statistic in vars(kind):
                undo.callback(setattr, kind, statistic, original)
            else:
                undo.callback(delattr, kind, statistic)
            operator = Operator(f"{maker}.{statistic}", statistic, maker == "rolling")
            setattr(kind, statistic, _replacement(operator, original))
    return undo


def _replacement(operator: Operator, original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def method(self: Any, keep_attrs: bool | None = None, **kwargs: Any) -> Any:
        # The program may have kept a bound method from the time when the switch was on.
        if _undo is None or _is_inside.get():
            return original(self, keep_attrs, **kwargs)
        token = _is_inside.set(True)
        try:
            return operator.call(original, self, keep_attrs, kwargs)
        finally:
            _is_inside.reset(token)

    return method
