"""Puts poolkit under SciPy's own filters.

SciPy's functions check their arguments, allocate the output, and then look a kernel up on a private extension
module. Replacing the kernels there reaches every caller, however it imported the functions.
"""

import importlib
import importlib.util
import platform
import sys
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from poolkit._api.arrays import Argument, any_array
from poolkit._arrays import Array
from poolkit._backends.numpy import NUMPY
from poolkit._switch import SERVED, count, payoff, switched_on
from poolkit.ndimage import _costs, _serving
from poolkit.ndimage._bands import Filter, run
from poolkit.ndimage._binary import MOST_ITERATIONS_IN_BANDS
from poolkit.ndimage._output import Output
from poolkit.ndimage._serving import Declined

_KERNELS, _RANK_KERNELS = "scipy.ndimage._nd_image", "scipy.ndimage._rank_filter_1d"

# The modules whose functions must look the kernels up there.
_CALLERS = ("scipy.ndimage._filters", "scipy.ndimage._morphology")

# By `dtype.char`, those that both SciPy's kernels and poolkit's take.
_DTYPES = frozenset("?bBhHiIlLqQfd")

# Elsewhere, compilers fuse the multiplications and additions of SciPy's sums, which then round differently.
_SUMS_ARE_EXACT = platform.machine().lower() in ("x86_64", "amd64")


class _Kernel(NamedTuple):
    """One of SciPy's kernels. `filter` takes its input, its output's dtype, and its other arguments."""

    module: str
    name: str
    arguments: int
    output: int  # its place among them
    cost: Callable[..., _costs.Estimate]  # takes the input and those other arguments
    filter: Callable[..., Filter]
    is_exact: bool = True

    @property
    def operator(self) -> str:
        return self.filter.__name__


_FILTERS = [
    _Kernel(_KERNELS, "min_or_max_filter1d", 8, 3, _costs.extreme_along_axis, _serving.min_or_max_filter1d),
    _Kernel(_KERNELS, "min_or_max_filter", 8, 3, _costs.extreme, _serving.min_or_max_filter),
    _Kernel(_KERNELS, "rank_filter", 7, 3, _costs.rank, _serving.rank_filter),
    _Kernel(_RANK_KERNELS, "rank_filter", 7, 3, _costs.rank_along_axis, _serving.rank_filter1d),
    _Kernel(_KERNELS, "uniform_filter1d", 7, 3, _costs.mean_along_axis, _serving.uniform_filter1d, False),
    _Kernel(_KERNELS, "correlate1d", 7, 3, _costs.sum_along_axis, _serving.correlate1d, _SUMS_ARE_EXACT),
    _Kernel(_KERNELS, "correlate", 6, 2, _costs.weighted_sum, _serving.correlate, _SUMS_ARE_EXACT),
]
_BINARY = _Kernel(_KERNELS, "binary_erosion", 9, 3, _costs.binary, _serving.binary_erosion)

# While poolkit is on: SciPy's own kernels, by their module and name.
_originals: dict[tuple[ModuleType, str], Callable[..., Any]] = {}


def enable() -> AbstractContextManager[object]:
    """Makes `scipy.ndimage`'s filters and morphology run poolkit's kernels, in the whole process.

    >>> import numpy as np, scipy.ndimage
    >>> with enable():
    ...     clean = scipy.ndimage.median_filter(np.ones((64, 64)), 5)

    That reaches scikit-image, `scipy.signal` and whatever else calls them. SciPy keeps the calls on which the
    results could differ, and those too small to repay a compilation; `poolkit.usage()` counts both kinds. In
    a `with` statement, it is undone at the end of the block.
    """
    if _originals:
        return switched_on(lambda: None)
    for (module, name), hook in _hooks().items():
        _originals[module, name] = getattr(module, name)
        setattr(module, name, hook)
    return switched_on(disable)


def disable() -> None:
    """Gives SciPy its own kernels back.

    >>> disable()
    """
    while _originals:
        (module, name), kernel = _originals.popitem()
        setattr(module, name, kernel)


def _hooks() -> dict[tuple[ModuleType, str], Callable[..., Any]]:
    """Builds all the replacements without installing them. It raises if this SciPy has no place for one."""
    version = importlib.import_module("scipy").__version__
    try:
        module = importlib.import_module(_KERNELS)
        if any(importlib.import_module(caller)._nd_image is not module for caller in _CALLERS):
            raise AttributeError(f"its functions do not call {_KERNELS}")
        hooks: dict[tuple[ModuleType, str], Callable[..., Any]] = {}
        for kernel in _FILTERS:
            # Up to SciPy 1.14, one kernel takes the ranks of any number of axes.
            if kernel.module == _KERNELS or importlib.util.find_spec(kernel.module):
                owner = importlib.import_module(kernel.module)
                hooks[owner, kernel.name] = _hook(kernel, getattr(owner, kernel.name))
        hooks[module, "binary_erosion"] = _binary_hook(module.binary_erosion)
    except (ImportError, AttributeError) as error:
        raise RuntimeError(
            f"SciPy {version} lacks a kernel that poolkit replaces ({error}); use SciPy 1.13 to 1.18, "
            "or call the functions of poolkit.ndimage"
        ) from error
    return hooks


def _hook(kernel: _Kernel, original: Callable[..., Any]) -> Callable[..., Any]:
    operator, place = kernel.operator, kernel.output

    def hook(*arguments: Any) -> Any:
        outcome = "unusual arguments"
        if len(arguments) == kernel.arguments:
            outcome = _attempt(
                kernel, arguments[0], arguments[place], arguments[1:place] + arguments[place + 1 :]
            )
        count("scipy", operator, outcome)
        return None if outcome == SERVED else original(*arguments)

    return hook


def _attempt(kernel: _Kernel, x: Array, output: Array, arguments: tuple[Any, ...], mask: Array = None) -> str:
    """Fills the output, or else returns the reason why not. The cheap checks come first."""
    try:
        if x.dtype.char not in _DTYPES or output.dtype.char not in _DTYPES:
            return "dtype"
        if not kernel.is_exact and output.dtype.kind != "f":
            return "integer mean or sum"
        code, saving, compilation = kernel.cost(x, *arguments)
        key: Hashable = (kernel.name, code, x.dtype, output.dtype, payoff.magnitudes(x.shape))
        if reason := payoff.reason_to_decline(key, saving, exact=kernel.is_exact, compilation=compilation):
            return reason
        if not (x.ndim and x.size and output.shape == x.shape and output.flags.writeable):
            return "unusual arguments"
        inputs = [_argument(each) for each in (x, mask) if each is not None]
        target = Output(output.dtype.name, np.asarray(output))
        filter = kernel.filter(inputs[0], target.dtype, *arguments)
    except Declined as declined:
        return str(declined)
    except (ValueError, TypeError, AttributeError, IndexError, OverflowError):
        return "unusual arguments"  # SciPy's kernel takes them, or raises its own error.
    # SciPy's kernels pay no heed to NumPy's floating-point flags.
    with np.errstate(all="ignore"):
        run(filter, target, *inputs)
    return SERVED


def _argument(array: Array) -> Argument:
    argument = any_array("input", np.asarray(array)).in_native_order()
    if array.dtype.char not in _DTYPES or argument.backend is not NUMPY:
        raise Declined("dtype")
    return argument


def _binary_hook(original: Callable[..., Any]) -> Callable[..., Any]:
    """Builds the replacement for SciPy's kernel of one binary erosion or dilation.

    That kernel returns whether anything changed and, on request, where. SciPy makes that request before
    further iterations, which another kernel then starts from those places.
    """

    def hook(*arguments: Any) -> Any:
        if len(arguments) != _BINARY.arguments:
            count("scipy", _BINARY.operator, "unusual arguments")
            return original(*arguments)
        x, structure, mask, output, border_value, origins, invert, _, lists_changes = arguments
        # Only SciPy's function, the caller, knows how many iterations follow.
        iterations = sys._getframe(1).f_locals.get("iterations", 0) if lists_changes else 1
        if not 1 <= iterations <= MOST_ITERATIONS_IN_BANDS:
            outcome = "many iterations"  # SciPy visits only the neighbours of what changed, which is quicker.
        elif iterations > 1 and mask is not None and mask.dtype != bool:
            outcome = "dtype"  # SciPy's later iterations read such a mask as int8.
        else:
            own = (structure, mask, border_value, origins, invert, iterations)
            outcome = _attempt(_BINARY, x, output, own, mask)
        count("scipy", _BINARY.operator, outcome)
        if outcome != SERVED:
            return original(*arguments)
        if not lists_changes:
            return int(not np.array_equal(x.astype(bool, copy=False), output))
        # All iterations are done. The empty list of an array that cannot change leaves none for SciPy.
        blank, dot = np.zeros((1,) * x.ndim, bool), np.ones((1,) * x.ndim, bool)
        return original(blank, dot, None, blank.copy(), 0, [0] * x.ndim, 0, 1, 1)

    return hook
