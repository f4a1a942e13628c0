"""SciPy's binary morphology: minima and maxima of the input's truth values."""

import sys
from typing import Any

import numpy as np

from poolkit._api.arrays import Argument
from poolkit._api.axes import Integers
from poolkit._api.scalars import integer
from poolkit._arrays import Array
from poolkit._geometry import LARGEST_INTEGER
from poolkit._ops.checks import check_real, check_shape
from poolkit.ndimage._bands import Filter, chain, conversion, is_eager, run
from poolkit.ndimage._drop_in import Task, binary_drop_in
from poolkit.ndimage._elements import is_jax, is_lazy
from poolkit.ndimage._order import extreme
from poolkit.ndimage._output import Output, parse_output, refusing_masks, source_of
from poolkit.ndimage._window import Table, Window, placement, static_real

# Up to this many iterations run band by band. More would need thick halos, and may well settle early.
MOST_ITERATIONS_IN_BANDS = 16


@binary_drop_in
def binary_erosion(
    input: Array,
    structure: Array | None = None,
    iterations: int = 1,
    mask: Array | None = None,
    output: Any = None,
    border_value: int = 0,
    origin: Integers = 0,
    brute_force: bool = False,
    *,
    axes: Integers | None = None,
) -> Task:
    """Keeps the true elements around which all of `structure` fits.

    >>> binary_erosion(np.array([1, 1, 1, 1, 0, 1, 0], bool)).astype(int)
    array([0, 1, 1, 0, 0, 0, 0])

    - `structure` is a bool array, and by default a cross. `origin` shifts it.
    - `iterations` is how often to erode. Below 1, it goes on until nothing changes.
    - `mask` is true where elements may change.
    - `border_value` is what lies outside the input.
    - `output` is an array to fill. Without one, the result is bool.
    - `axes` names the axes to filter, and by default all are. `brute_force` has no effect.
    """
    return _morph([False], input, structure, iterations, mask, output, border_value, origin, axes)


@binary_drop_in
def binary_dilation(
    input: Array,
    structure: Array | None = None,
    iterations: int = 1,
    mask: Array | None = None,
    output: Any = None,
    border_value: int = 0,
    origin: Integers = 0,
    brute_force: bool = False,
    *,
    axes: Integers | None = None,
) -> Task:
    """Puts a copy of `structure` on every true element. Arguments are as in `binary_erosion`.

    >>> binary_dilation(np.array([0, 0, 1, 0, 0], bool)).astype(int)
    array([0, 1, 1, 1, 0])
    """
    return _morph([True], input, structure, iterations, mask, output, border_value, origin, axes)


@binary_drop_in
def binary_opening(
    input: Array,
    structure: Array | None = None,
    iterations: int = 1,
    output: Any = None,
    origin: Integers = 0,
    mask: Array | None = None,
    border_value: int = 0,
    brute_force: bool = False,
    *,
    axes: Integers | None = None,
) -> Task:
    """Erodes and then dilates, which removes small objects. Arguments are as in `binary_erosion`.

    >>> binary_opening(np.array([1, 1, 1, 1, 0, 1, 0], bool)).astype(int)
    array([1, 1, 1, 1, 0, 0, 0])
    """
    return _morph([False, True], input, structure, iterations, mask, output, border_value, origin, axes)


@binary_drop_in
def binary_closing(
    input: Array,
    structure: Array | None = None,
    iterations: int = 1,
    output: Any = None,
    origin: Integers = 0,
    mask: Array | None = None,
    border_value: int = 0,
    brute_force: bool = False,
    *,
    axes: Integers | None = None,
) -> Task:
    """Dilates and then erodes, which fills small holes. Arguments are as in `binary_erosion`.

    >>> binary_closing(np.array([0, 1, 0, 1, 0], bool)).astype(int)
    array([0, 1, 1, 1, 0])
    """
    return _morph([True, False], input, structure, iterations, mask, output, border_value, origin, axes)


def _morph(
    dilates: list[bool],
    input: Any,
    structure: Any,
    iterations: Any,
    mask: Any,
    output: Any,
    border_value: Any,
    origin: Any,
    axes: Any,
) -> Task:
    """Runs one phase for each entry of `dilates`: all the iterations of a dilation, or of an erosion."""
    source = source_of(input)
    backend, place = source.backend, placement(len(source.shape), axes, origin, "constant")
    taps = _cross(len(place.axes)) if structure is None else place.table("structure", structure) != 0
    count = integer("iterations", _as_integer(static_real("iterations", iterations)), least=-LARGEST_INTEGER)
    masks = [] if mask is None else [_mask(source, mask)]
    target = parse_output(source, output)
    target = Output("bool") if target.array is None else target

    border, steps = bool(static_real("border_value", border_value)), []
    for each in dilates:
        own, footprint = (place.mirrored(taps.shape), np.flip(taps)) if each else (place, taps)
        window = own.of_table(taps.shape, footprint)
        steps.append(step(source, window, border, dilates=each, is_masked=bool(masks)))
    count = 1 if 0 in source.shape else count
    can_stop_early = is_eager(source) or is_jax(backend)
    if count > 0 and (count <= MOST_ITERATIONS_IN_BANDS or not can_stop_early):
        repeated = [each for each in steps for _ in range(count)]
        return Task(on_truth_values(source, repeated, target.dtype), target, source, masks)

    x, *where = [run(_truth(each), Output("bool"), each) for each in (source, *masks)]
    for one in steps:
        x = _until_settled(source, one, x, where, count)
    settled = source.holding(x)
    return Task(on_truth_values(settled, [_truth(settled)], target.dtype), target, settled)


def on_truth_values(source: Argument, steps: list[Filter], dtype: str) -> Filter:
    """Wraps steps that take and give bool arrays, for an input and a result of any dtype."""
    before = [] if source.dtype == "bool" else [_truth(source)]
    return chain(*before, *steps, *conversion(source.backend, "bool", dtype))


def step(source: Argument, window: Window, border: bool, *, dilates: bool, is_masked: bool) -> Filter:
    """Returns one erosion or dilation of a bool array. A dilation's window must be flipped already."""
    if window.taps:
        unmasked = extreme(source._replace(dtype="bool"), window, border, "bool", largest=dilates)
    else:
        unmasked = Filter(lambda x: x & False if dilates else x | True, [], 1)
    if not is_masked:
        return unmasked
    backend = source.backend

    def apply(x: Array, mask: Array) -> Array:
        # The same as `where(mask, result, x)`, which NumPy takes many times as long for.
        return x ^ ((unmasked.apply(x) ^ x) & backend.astype(mask, "bool"))

    return Filter(apply, unmasked.sides, 4)


def _until_settled(source: Argument, step: Filter, x: Array, masks: list[Array], count: int) -> Array:
    """Repeats the step until it changes nothing, or `count` times if that is positive and comes first."""
    if is_jax(source.backend):

        def advance(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            following = step.apply(state[0], *masks)
            return following, (following ^ state[0]).any(), state[2] - (count > 0)

        start = (x, True, min(count, 2**31 - 1) if count > 0 else 1)
        return sys.modules["jax"].lax.while_loop(lambda state: state[1] & (state[2] > 0), advance, start)[0]
    torch = sys.modules.get("torch")
    if torch is not None and torch.jit.is_tracing():
        raise TypeError(f"iterations is {count}, so the trace would freeze how often it took; give 1 or more")
    for _ in range(count if count > 0 else LARGEST_INTEGER):
        previous, x = x, step.apply(x, *masks)
        x = x.persist() if is_lazy(source.backend) else x
        if not (x ^ previous).any():
            break
    return x


def _truth(source: Argument) -> Filter:
    backend = source.backend
    return Filter(lambda x, *_: backend.astype(x, "bool"), [], 1)


def _cross(rank: int) -> Table:
    """Returns the centre of a box of 3, with its neighbours along each axis."""
    return np.asarray(np.abs(np.indices([3] * rank) - 1).sum(0) <= 1)


def _mask(source: Argument, mask: Any) -> Argument:
    argument = refusing_masks(source.same_backend("mask", mask)).in_native_order()
    check_real(argument.meta)
    check_shape(argument.meta, source.shape)
    return argument


def _as_integer(number: float) -> float:
    return int(number) if isinstance(number, bool) else number
