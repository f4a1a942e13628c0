"""Runs a filter into its output, whole or in bands.

A band is a box of results. Its filter reads the box with a halo around it, and the results in the halo are
dropped. So a filter of several steps needs no array of the input's size between them, and a stored input is
never in memory at once.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from poolkit._api.arrays import Argument
from poolkit._arrays import Array
from poolkit._backends import call_cache, stored
from poolkit._backends.base import Backend
from poolkit._backends.memory import MemoryBackend
from poolkit._backends.numpy import NUMPY
from poolkit._backends.outputs import overlap
from poolkit._backends.stored import STORED, StoredArray, loaded
from poolkit._geometry import ceil_divide
from poolkit.ndimage._elements import converted, itemsize, row_major, settled, with_64_bits
from poolkit.ndimage._output import Output
from poolkit.ndimage._window import Side

# A band's temporary arrays may take this share of the result, but need not be smaller than would stay cached
# on a CPU, or than keeps a GPU busy.
_SHARE = 1 / 4
_LEAST_CPU_BYTES, _MOST_CPU_BYTES, _LEAST_GPU_BYTES = 1 << 19, 1 << 25, 1 << 25

# A band is at least this many times as thick as its halo on one side, which bounds the work that is repeated.
_HALOS_PER_BAND = 4

Region = tuple[slice, ...]


class Filter(NamedTuple):
    """A function from arrays of one shape, the input and any mask, to a new array of that shape."""

    apply: Callable[..., Array]
    sides: Sequence[Side]  # of all its steps, one after another
    scratch: int  # the bytes per element that it holds at a time, its result included
    takes_out: bool = False  # whether it is one pooling call, which `out=` lets write in place


def chain(*steps: Filter) -> Filter:
    """Applies each step to the result of the one before. Every step gets the same mask."""
    if len(steps) == 1:
        return steps[0]

    def apply(x: Array, *masks: Array) -> Array:
        for step in steps:
            x = step.apply(x, *masks)
        return x

    sides = [side for step in steps for side in step.sides]
    # A step holds its own arrays, and the result of the one before.
    scratch = max([steps[n - 1].scratch + steps[n].scratch for n in range(1, len(steps))])
    return Filter(apply, sides, scratch)


def conversion(backend: Backend, old: str, new: str) -> list[Filter]:
    """Returns the step that converts between these dtypes, or no step if they are the same."""
    return [] if old == new else [Filter(lambda x, *_: converted(backend, x, new), [], itemsize(new))]


def is_eager(argument: Argument) -> bool:
    """Whether an argument's values are at hand, and nothing records what is done with them."""
    is_plain = argument.backend is STORED or call_cache.key_of(is_eager, [argument.array]) is not None
    return is_plain and not getattr(argument.array, "requires_grad", False)


def run(filter: Filter, target: Output, *inputs: Argument) -> Array:
    """Filters the inputs into the target, and gives what SciPy would return."""
    source = inputs[0]
    if 0 in source.shape:
        empty = source.array.real if "complex" in source.dtype else source.array
        return _deliver(target, converted(source.backend, empty, target.dtype))
    if not all(is_eager(each) for each in inputs) or getattr(target.array, "requires_grad", False):
        return _whole(filter, target, inputs)

    memory = NUMPY if source.backend is STORED else source.backend
    assert isinstance(memory, MemoryBackend)
    sharing = {_sharing(memory, each.array, target) for each in inputs}
    is_row_major = source.order == tuple(range(len(source.shape)))
    if filter.takes_out and source.backend is not STORED and sharing == {"nothing"}:
        if target.array is None and is_row_major:
            return _whole(filter, target, inputs)
        if target.array is not None and memory.dtype(target.array) == target.dtype:
            filter.apply(source.array, out=target.array)
            return target.given
    edges = _edges(filter, target, inputs, is_gpu=memory.device(source.array) is not None)
    if all(len(along) == 2 for along in edges):
        return _whole(filter, target, inputs)

    result = target.array
    if result is None or "some" in sharing:
        result = _empty(memory, source, target.dtype)
    _in_bands(filter, result, inputs, edges, is_in_place=result is target.array and "all" in sharing)
    return _deliver(target, result)


def _whole(filter: Filter, target: Output, inputs: Sequence[Argument]) -> Array:
    backend = inputs[0].backend
    arrays = [settled(backend, loaded(each.array)) for each in inputs]
    with with_64_bits(backend):
        result = filter.apply(*arrays)
    return _deliver(target, row_major(backend, result) if target.array is None else result)


def _deliver(target: Output, result: Array) -> Array:
    if target.array is None:
        return result
    if result is not target.array:
        target.array[...] = result
    return target.given


def _empty(memory: MemoryBackend, like: Argument, dtype: str) -> Array:
    return memory.allocator(like.array, like.shape, dtype, tuple(range(len(like.shape))))(like.array)


def _sharing(memory: MemoryBackend, array: Array, target: Output) -> str:
    """Says whether the output may be the input itself ("all"), may overlap it ("some"), or is apart."""
    if target.array is None:
        return "nothing"
    is_stored, array = (
        isinstance(array, StoredArray),
        array.source if isinstance(array, StoredArray) else array,
    )
    if target.is_foreign or (is_stored and not isinstance(array, np.ndarray)):
        return "all" if is_stored else "some"
    read, written = [(memory.layout(each), memory.address(each)) for each in (array, target.array)]
    return "all" if read == written else "some" if overlap(*read, *written) else "nothing"


def _halos(filter: Filter, rank: int) -> list[int]:
    """Returns a band's halo along each axis.

    Both sides get the longer reach of each step, since a reflection reads as far inward.
    """
    halos = [0] * rank
    for side in filter.sides:
        halos[side.axis] += max(side.before, side.after)
    return halos


def _edges(filter: Filter, target: Output, inputs: Sequence[Argument], *, is_gpu: bool) -> list[list[int]]:
    """Returns where the bands start and stop along each axis. The outermost axes are cut first."""
    source, shape = inputs[0], inputs[0].shape
    stores = [each.array for each in inputs if each.backend is STORED]
    if stores:
        elements = stored.PIECE_BYTES / (filter.scratch + itemsize(source.dtype))
    else:
        share = math.prod(shape) * itemsize(target.dtype) * _SHARE
        room = max(share, _LEAST_GPU_BYTES) if is_gpu else min(max(share, _LEAST_CPU_BYTES), _MOST_CPU_BYTES)
        elements = room / filter.scratch
    edges, excess = [[0, extent] for extent in shape], math.prod(shape) / elements
    grains, halos = stores[0].chunk if stores else (1,) * len(shape), _halos(filter, len(shape))
    for axis in source.order:
        if excess < 2:
            break
        extent, grain, least = shape[axis], grains[axis], max(_HALOS_PER_BAND * halos[axis], 1)
        units = extent // grain
        count = max(min(units // ceil_divide(least, grain), math.ceil(excess)), 1)
        edges[axis] = [units * number // count * grain for number in range(count)] + [extent]
        excess /= count
    return edges


def _in_bands(
    filter: Filter,
    result: Array,
    inputs: Sequence[Argument],
    edges: Sequence[Sequence[int]],
    *,
    is_in_place: bool,
) -> None:
    halos, counts = _halos(filter, len(edges)), [len(along) - 1 for along in edges]
    wrapped = {side.axis for side in filter.sides if side.boundary == "wrap" and counts[side.axis] > 1}
    waiting: list[tuple[tuple[int, ...], Region, Array]] = []
    for place in itertools.product(*map(range, counts)):
        region, reads, kept, last_reader = [], [], [], []
        for axis, number in enumerate(place):
            start, stop, extent = *edges[axis][number : number + 2], edges[axis][-1]
            first, end = start - halos[axis], stop + halos[axis]
            if axis not in wrapped:
                first, end = max(first, 0), min(end, extent)
            region.append(slice(start, stop))
            reads.append(slice(first, end))
            kept.append(slice(start - first, stop - first))
            # The next band reads this one's elements too, and so does the last if the axis wraps around.
            reader = counts[axis] - 1 if axis in wrapped and number == 0 else number + (halos[axis] > 0)
            last_reader.append(min(reader, counts[axis] - 1) if is_in_place else number)
        parts = (_read(each, tuple(reads)) for each in inputs)
        waiting.append((tuple(last_reader), tuple(region), filter.apply(*parts)[tuple(kept)]))
        waiting = _write_those_due(result, waiting, place)


def _write_those_due(
    result: Array, waiting: Sequence[tuple[tuple[int, ...], Region, Array]], place: tuple[int, ...]
) -> list[tuple[tuple[int, ...], Region, Array]]:
    """Writes the bands whose elements no later band reads, and gives the rest."""
    for last_reader, region, values in waiting:
        if last_reader <= place:
            result[region] = values
    return [band for band in waiting if band[0] > place]


def _read(source: Argument, region: Region) -> Array:
    """Reads a region of the source. What lies beyond one end of an axis is taken from the other end."""
    for axis, (along, extent) in enumerate(zip(region, source.shape, strict=True)):
        if along.start < 0 or along.stop > extent:
            parts = [
                _read(source, (*region[:axis], part, *region[axis + 1 :]))
                for part in (slice(along.start % extent, extent), slice(0, along.stop % extent))
            ]
            return source.backend.namespace.concatenate(parts, axis)
    return source.array[region]
