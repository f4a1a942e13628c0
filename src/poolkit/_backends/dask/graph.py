"""The tasks of one operation. Neighbours send each other only the halo, cut out where the chunk lies."""

# Parts of Dask have no annotations.
# mypy: allow-untyped-calls

import bisect
import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import dask.array
import numpy as np
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef

from poolkit._arrays import Array
from poolkit._backends.base import numpy_dtype
from poolkit._backends.dask.tasks import CHUNK, ChunkTask, Gathering, cut_halo, unmasked
from poolkit._backends.pieces.parts import Region, is_masked, plan_largest, with_mask
from poolkit._backends.pieces.tiling import pieces_along
from poolkit._ops.base import Operation
from poolkit._ops.splits import split_of
from poolkit._ops.splits.base import Piece, Split
from poolkit._runtime import override


class _Part(NamedTuple):
    """Elements `start` up to `stop` of one chunk along one axis, which go to `place` in their piece."""

    chunk: int
    start: int
    stop: int
    place: int


def without_masks(x: Array, name: str = "x") -> Array:
    """Returns the same array, except that computing a masked chunk raises `TypeError`."""
    return x.map_blocks(unmasked, name, meta=unmasked(x._meta, name))


def lazy_results(operation: Operation, inputs: Sequence[Array]) -> tuple[Array, ...]:
    """Returns an operation's results as Dask arrays.

    The inputs may be chunked differently, and the tasks follow the chunks of the first.
    """
    x, split = inputs[0], split_of(operation, [each.shape for each in inputs])
    pieces = [
        pieces_along(split, axis, _thick_edges(edges, split.halo(axis)))
        for axis, edges in enumerate(_edges(x))
    ]
    if override().dry_run:
        plan_largest(CHUNK, split, pieces, [each.dtype for each in inputs])
    token = tokenize(repr(operation), [(each.name, each.chunks, str(each.dtype)) for each in inputs])
    name = f"poolkit-{operation.name}-{token}"
    graph = HighLevelGraph.from_collections(name, _layer(name, split, inputs, pieces), dependencies=inputs)
    chunks = tuple(tuple(len(piece.wanted) for piece in along) for along in pieces)
    metas = [np.empty((0,) * x.ndim, numpy_dtype(dtype or x.dtype)) for dtype in operation.result_dtypes()]
    metas[0] = with_mask(metas[0], x._meta)
    if len(metas) == 1:
        return (dask.array.Array(graph, name, chunks, meta=metas[0]),)

    results = []
    for number, meta in enumerate(metas):
        member = f"result{number}-{name}"
        layer: dict[Any, Task] = {
            (member, *place): Task((member, *place), operator.getitem, TaskRef((name, *place)), number)
            for place in np.ndindex(*map(len, pieces))
        }
        dependencies = {**graph.dependencies, member: {name}}
        extended = HighLevelGraph({**graph.layers, member: layer}, dependencies)
        results.append(dask.array.Array(extended, member, chunks, meta=meta))
    return tuple(results)


def _layer(
    name: str, split: Split, inputs: Sequence[Array], pieces: Sequence[Sequence[Piece]]
) -> dict[Any, Task]:
    parts = [
        [
            [_parts(piece.reads[operand], edges) for piece in pieces[axis]]
            for axis, edges in enumerate(_edges(x))
        ]
        for operand, x in enumerate(inputs)
    ]
    metas = [x._meta if is_masked(x._meta) else np.empty(0, x.dtype) for x in inputs]
    layer = {}
    for place in np.ndindex(*map(len, pieces)):
        references: list[TaskRef] = []
        gatherings = []
        for operand, x in enumerate(inputs):
            boxes = list(
                itertools.product(*(parts[operand][axis][number] for axis, number in enumerate(place)))
            )
            # The task will run where its largest part lies, so that one is not worth a copy.
            largest, taken = max(boxes, key=_volume), []
            for box in boxes:
                key: Any = (x.name, *(part.chunk for part in box))
                region: Region = tuple(slice(part.start, part.stop) for part in box)
                volume = math.prod(x.chunks[axis][part.chunk] for axis, part in enumerate(box))
                if box is not largest and _volume(box) < volume:
                    halo = (f"halo-{name}", *place, len(references))
                    layer[halo] = Task(halo, cut_halo, TaskRef(key), region)
                    key, region = halo, ()
                references.append(TaskRef(key))
                taken.append(region)
            places = [
                tuple(slice(part.place, part.place + part.stop - part.start) for part in box) for box in boxes
            ]
            gatherings.append(Gathering(metas[operand], taken, places))
        task = ChunkTask(split, [pieces[axis][number] for axis, number in enumerate(place)], gatherings)
        layer[name, *place] = Task((name, *place), task, *references)
    return layer


def _edges(x: Array) -> list[list[int]]:
    return [[0, *itertools.accumulate(sizes)] for sizes in x.chunks]


def _thick_edges(edges: list[int], halo: int) -> list[int]:
    """Groups chunks until each group is at least half as thick as the halo, and returns the edges.

    A task for each thin chunk would join and read a whole window's worth of them.
    """
    kept = edges[:1]
    for edge in edges[1:-1]:
        if 2 * (edge - kept[-1]) >= halo:
            kept.append(edge)
    return [*kept, edges[-1]]


def _parts(ranges: Sequence[range], edges: Sequence[int]) -> list[_Part]:
    """Finds the parts of chunks that hold these elements.

    A piece with none gets one empty part, which gives it a shape and a dtype.
    """
    parts, place = [], 0
    for each in ranges:
        for chunk in range(bisect.bisect_right(edges, each.start) - 1, bisect.bisect_left(edges, each.stop)):
            start, stop = max(each.start, edges[chunk]), min(each.stop, edges[chunk + 1])
            if start < stop:
                parts.append(_Part(chunk, start - edges[chunk], stop - edges[chunk], place))
                place += stop - start
    return parts or [_Part(0, 0, 0, 0)]


def _volume(box: Sequence[_Part]) -> int:
    return math.prod(part.stop - part.start for part in box)
