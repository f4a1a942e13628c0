"""One call of xarray's own `rolling` or `coarsen` under `enable()`: which variables get poolkit's kernels.

Unlike the accessor, this must give xarray's dtypes, chunks and errors in every case, or else leave the call.
"""

import functools
import importlib.util
import math
import operator
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from poolkit._arrays import Array
from poolkit._switch import SERVED, count, payoff
from poolkit.xarray import _costs
from poolkit.xarray._coarsen import CoarsenWindows
from poolkit.xarray._rolling import RollingWindows
from poolkit.xarray._statistics import EXTREMES, TOTALS, Keywords, is_lazy, is_plain
from poolkit.xarray._windows import Windows, in_memory, keeps_attributes

_EXACT = (*EXTREMES, "count")


class Operator(NamedTuple):
    """One method of xarray's objects."""

    name: str  # in `usage()`
    statistic: str
    rolls: bool

    def call(self, original: Callable[..., Any], theirs: Any, keep_attrs: Any, keywords: Keywords) -> Any:
        windows = RollingWindows(theirs) if self.rolls else CoarsenWindows(theirs)
        chosen = {}
        for label, variable in windows.variables().items():
            if sizes := windows.sizes_of(variable):
                reason = self._reason_to_wait(variable, sizes, theirs, keywords)
                if reason is None:
                    source = in_memory(variable)
                    reason = self._reason_to_leave(windows, label, source, keywords)
                if reason is None:
                    chosen[label] = source
                else:
                    count("xarray", self.name, reason)
        if not chosen:
            return original(theirs, keep_attrs, **keywords)

        def reduce(label: Hashable, variable: xr.Variable) -> Array:
            if label in chosen:
                return self._served(windows, label, chosen[label], keywords)
            return windows.by_xarray(label, variable, self.statistic, keywords)

        # xarray's coarsen gives its keywords to the functions of the coordinates too.
        return windows.assembled(reduce, self.statistic, keeps_attributes(keep_attrs), **keywords)

    def _reason_to_wait(
        self, variable: xr.Variable, sizes: dict[Hashable, Any], theirs: Any, keywords: Keywords
    ) -> str | None:
        """Returns why a call would not repay compiling, or None.

        Most calls that are left to xarray end here, so it reads no data, and as little else as it can.
        """
        name, statistic, rolls = self
        dims, shape = variable.dims, variable.shape
        if rolls:
            saving = _costs.rolling_saving(statistic, shape, sizes)
            options = (theirs.min_periods, *theirs.center)
        else:
            saving = _costs.coarsen_saving(statistic, shape, dims[-1] in sizes)
            options = (theirs.boundary == "pad",)
        kernel = (name, variable.dtype, dims, payoff.magnitudes(shape), *sizes.items(), options, *keywords)
        try:
            return payoff.reason_to_decline(
                kernel, saving, exact=statistic in _EXACT, compilation=_costs.COMPILATION[statistic]
            )
        except TypeError:  # An argument is an array, and cannot be a key.
            return "unusual arguments"

    def _reason_to_leave(
        self, windows: Windows, label: Hashable, variable: xr.Variable, keywords: Keywords
    ) -> str | None:
        """Returns why the kernels would not give what xarray gives, or None if they would."""
        statistic, dtype, data = self.statistic, variable.dtype, variable.data
        if reason := windows.obstacle(label, variable, statistic, keywords):
            return reason
        if not (is_plain(data) or is_lazy(data)):
            return "special kind of array"
        sizes = windows.sizes_of(variable)
        taps = math.prod(map(operator.index, sizes.values()))
        if not data.size or (not self.rolls and any(variable.sizes[name] < sizes[name] for name in sizes)):
            return payoff.SMALL
        if self.rolls and len(sizes) == 1 and statistic != "count" and (library := _other_accelerator()):
            return f"{library} is on"
        if keywords and not self.rolls and not (list(keywords) == ["skipna"] and _coarsen_takes_skipna()):
            return "keywords"
        if statistic == "count":
            return None
        if self._dtype_differs(dtype, windows.theirs):
            return f"dtype {dtype}"
        adds_integers = dtype.kind in "iu" and (statistic == "sum" or (self.rolls and statistic == "mean"))
        return "the sum may wrap around" if adds_integers and _may_wrap(data, taps) else None

    def _dtype_differs(self, dtype: np.dtype[Any], theirs: Any) -> bool:
        """Whether xarray would work in another dtype.

        It adds up float16 in float16, and turns bool into objects where it needs NaN.
        """
        if dtype.kind == "f":
            return dtype.itemsize == 2
        if self.rolls:
            return dtype.kind == "b" and self.statistic not in TOTALS
        may_pad = theirs.boundary not in ("exact", "trim")
        return may_pad and (dtype.kind == "b" or _coarsen_always_pads())

    def _served(self, windows: Windows, label: Hashable, variable: xr.Variable, keywords: Keywords) -> Array:
        call = (label, variable, self.statistic, keywords)
        try:
            data = windows.by_kernels(*call)
        except Exception as error:
            count("xarray", self.name, f"poolkit raised {type(error).__name__}")
            return windows.by_xarray(*call)
        if is_lazy(data):
            # A program may rely on the chunks, as in writing to a store. xarray's graph is never computed.
            data = data.rechunk(windows.by_xarray(*call).chunks)
        count("xarray", self.name, SERVED)
        return data


def _may_wrap(integers: Array, taps: int) -> bool:
    """Whether a sum of `taps` of them may leave 64 bits."""
    if taps << 8 * integers.dtype.itemsize < 2**63:
        return False
    return is_lazy(integers) or taps * max(int(integers.max()), -int(integers.min())) >= 2**63


def _other_accelerator() -> str | None:
    """Names the library, if any, to which xarray gives windows along one dimension.

    Each has dtypes and rules of its own.
    """
    options = xr.get_options()  # type: ignore[no-untyped-call]
    return next((name for name in _installed_accelerators() if options[f"use_{name}"]), None)


@functools.cache
def _installed_accelerators() -> list[str]:
    return [name for name in ("numbagg", "bottleneck") if importlib.util.find_spec(name)]


@functools.cache
def _coarsen_takes_skipna() -> bool:
    """Whether xarray's `coarsen` takes `skipna`. Some releases refuse it, and then so must a served call."""
    try:
        xr.DataArray([0.0], dims="x").coarsen(x=1).prod(skipna=True)
    except TypeError:
        return False
    return True


@functools.cache
def _coarsen_always_pads() -> bool:
    """Whether padding makes floats of integers even if the windows divide the array, as in older releases."""
    integers = xr.Variable("x", [0])
    return bool(integers.coarsen({"x": 1}, "max", "pad").dtype.kind == "f")  # type: ignore[no-untyped-call]
