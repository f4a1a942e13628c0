"""SciPy's grey morphology."""

from typing import Any, NamedTuple

import numpy as np

from poolkit._api import units
from poolkit._api.arrays import Argument
from poolkit._api.axes import Integers
from poolkit._arrays import Array
from poolkit.ndimage._bands import Filter, chain
from poolkit.ndimage._drop_in import Task, drop_in
from poolkit.ndimage._elements import difference, itemsize
from poolkit.ndimage._order import extreme
from poolkit.ndimage._output import Output, parse_output, source_of
from poolkit.ndimage._window import Modes, Placement, Table, Window, placement

_INPUT = Filter(lambda x: x, [], 0)


@drop_in
def grey_erosion(
    input: Array,
    size: Integers | None = None,
    footprint: Array | None = None,
    structure: Array | None = None,
    output: Any = None,
    mode: Modes = "reflect",
    cval: float = 0.0,
    origin: Integers = 0,
    *,
    axes: Integers | None = None,
) -> Task:
    """Returns the smallest element of the window around each element, after `structure` is subtracted.

    >>> grey_erosion(np.array([2, 3, 90, 4, 5]), 3)
    array([2, 2, 3, 4, 4])

    `structure` holds a height for each tap, and gives the window's shape. Without it, the window is flat. The
    other arguments are as in `maximum_filter`.
    """
    grey = _parse(input, size, footprint, structure, mode, cval, origin, axes)
    target = parse_output(grey.source, output)
    return Task(grey.erosion(target.dtype), target, grey.source)


@drop_in
def grey_dilation(
    input: Array,
    size: Integers | None = None,
    footprint: Array | None = None,
    structure: Array | None = None,
    output: Any = None,
    mode: Modes = "reflect",
    cval: float = 0.0,
    origin: Integers = 0,
    *,
    axes: Integers | None = None,
) -> Task:
    """Returns the largest element of the flipped window around each element, after `structure` is added.

    >>> grey_dilation(np.array([2, 3, 90, 4, 5]), 3)
    array([ 3, 90, 90, 90,  5])
    """
    grey = _parse(input, size, footprint, structure, mode, cval, origin, axes)
    target = parse_output(grey.source, output)
    return Task(grey.dilation(target.dtype), target, grey.source)


@drop_in
def grey_opening(
    input: Array,
    size: Integers | None = None,
    footprint: Array | None = None,
    structure: Array | None = None,
    output: Any = None,
    mode: Modes = "reflect",
    cval: float = 0.0,
    origin: Integers = 0,
    *,
    axes: Integers | None = None,
) -> Task:
    """Erodes and then dilates, which removes bright details smaller than the window.

    >>> grey_opening(np.array([2, 3, 90, 4, 5]), 3)
    array([2, 3, 4, 4, 4])
    """
    grey = _parse(input, size, footprint, structure, mode, cval, origin, axes)
    target = parse_output(grey.source, output)
    return Task(grey.opening(target.dtype), target, grey.source)


@drop_in
def grey_closing(
    input: Array,
    size: Integers | None = None,
    footprint: Array | None = None,
    structure: Array | None = None,
    output: Any = None,
    mode: Modes = "reflect",
    cval: float = 0.0,
    origin: Integers = 0,
    *,
    axes: Integers | None = None,
) -> Task:
    """Dilates and then erodes, which fills dark details smaller than the window.

    >>> grey_closing(np.array([7, 8, 0, 8, 9]), 3)
    array([8, 8, 8, 8, 9])
    """
    grey = _parse(input, size, footprint, structure, mode, cval, origin, axes)
    target = parse_output(grey.source, output)
    return Task(grey.closing(target.dtype), target, grey.source)


@drop_in
@units.gives_unit(units.difference)
def white_tophat(
    input: Array,
    size: Integers | None = None,
    footprint: Array | None = None,
    structure: Array | None = None,
    output: Any = None,
    mode: Modes = "reflect",
    cval: float = 0.0,
    origin: Integers = 0,
    *,
    axes: Integers | None = None,
) -> Task:
    """Returns the input minus its opening: the bright details smaller than the window.

    >>> white_tophat(np.array([2, 3, 90, 4, 5]), 3)
    array([ 0,  0, 86,  0,  1])
    """
    grey = _parse(input, size, footprint, structure, mode, cval, origin, axes)
    target = parse_output(grey.source, output)
    return Task(grey.difference(_INPUT, grey.opening(target.dtype), target.dtype), target, grey.source)


@drop_in
@units.gives_unit(units.difference)
def black_tophat(
    input: Array,
    size: Integers | None = None,
    footprint: Array | None = None,
    structure: Array | None = None,
    output: Any = None,
    mode: Modes = "reflect",
    cval: float = 0.0,
    origin: Integers = 0,
    *,
    axes: Integers | None = None,
) -> Task:
    """Returns the closing minus the input: the dark details smaller than the window.

    >>> black_tophat(np.array([7, 8, 0, 8, 9]), 3)
    array([1, 0, 8, 0, 0])
    """
    grey = _parse(input, size, footprint, structure, mode, cval, origin, axes)
    target = parse_output(grey.source, output)
    return Task(grey.difference(grey.closing(target.dtype), _INPUT, target.dtype), target, grey.source)


@drop_in
@units.gives_unit(units.difference)
def morphological_gradient(
    input: Array,
    size: Integers | None = None,
    footprint: Array | None = None,
    structure: Array | None = None,
    output: Any = None,
    mode: Modes = "reflect",
    cval: float = 0.0,
    origin: Integers = 0,
    *,
    axes: Integers | None = None,
) -> Task:
    """Returns the dilation minus the erosion. As in SciPy, an `output` that is a dtype has no effect.

    >>> morphological_gradient(np.array([2, 3, 90, 4, 5]), 3)
    array([ 1, 88, 87, 86,  1])
    """
    grey = _parse(input, size, footprint, structure, mode, cval, origin, axes)
    target = parse_output(grey.source, output)
    target = Output(grey.source.dtype) if target.array is None else target
    gradient = grey.difference(grey.dilation(grey.source.dtype), grey.erosion(target.dtype), target.dtype)
    return Task(gradient, target, grey.source)


class _Grey(NamedTuple):
    """The arguments that these functions share. Each method makes a filter with results of `dtype`."""

    source: Argument
    place: Placement
    sizes: Any
    footprint: Table | None
    structure: Table | None
    cval: Any

    def erosion(self, dtype: str) -> Filter:
        heights = None if self.structure is None else -self.structure
        window = self._window(self.place, self.footprint)
        return extreme(self.source, window, self.cval, dtype, largest=False, heights=heights)

    def dilation(self, dtype: str) -> Filter:
        footprint, heights = [
            None if each is None else np.flip(each) for each in (self.footprint, self.structure)
        ]
        window = self._window(self.place.mirrored(self.sizes), footprint)
        return extreme(self.source, window, self.cval, dtype, largest=True, heights=heights)

    def opening(self, dtype: str) -> Filter:
        return chain(self.erosion(self.source.dtype), self.dilation(dtype))

    def closing(self, dtype: str) -> Filter:
        return chain(self.dilation(self.source.dtype), self.erosion(dtype))

    def difference(self, first: Filter, second: Filter, dtype: str) -> Filter:
        backend = self.source.backend

        def apply(x: Array) -> Array:
            return difference(backend, first.apply(x), second.apply(x), dtype)

        scratch = max(first.scratch + second.scratch, 3 * itemsize(dtype))
        return Filter(apply, [*first.sides, *second.sides], scratch)

    def _window(self, place: Placement, footprint: Table | None) -> Window:
        if self.structure is None:
            return place.flat(self.sizes, footprint)
        place.check_one_mode("a structure")
        return place.of_table(self.sizes, footprint)


def _parse(
    input: Any, size: Any, footprint: Any, structure: Any, mode: Any, cval: Any, origin: Any, axes: Any
) -> _Grey:
    source = source_of(input)
    place = placement(len(source.shape), axes, origin, mode)
    if structure is None:
        if size is None and footprint is None:
            raise ValueError("size, footprint and structure are all None; give one of them")
        taps = place.footprint(size, footprint)
        return _Grey(source, place, place.sizes(size) if taps is None else taps.shape, taps, None, cval)

    heights = place.table("structure", structure)
    if heights.dtype.kind == "c":
        raise TypeError("structure is complex; give real heights")
    taps = None if footprint is None else place.footprint(size, footprint)
    if taps is not None and taps.shape != heights.shape:
        raise ValueError(f"structure has shape {heights.shape}; give it the footprint's, {taps.shape}")
    # A tap of height -inf never wins, which is how a structure leaves it out.
    taps = (heights != -np.inf) & (True if taps is None else taps)
    heights = np.where(taps, heights.astype(float), 0)
    if not (taps.any() and np.isfinite(heights).all()):
        raise ValueError("structure holds NaN, +inf, or nothing but -inf; give finite heights")
    return _Grey(source, place, taps.shape, taps, heights, cval)
