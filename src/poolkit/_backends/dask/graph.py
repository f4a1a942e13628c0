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
from poolkit._backends.dask.tasks import ChunkTask, Region, apply_to_pieces, cut_halo
from poolkit._ops.base import Operation
from poolkit._ops.pieces import Piece
from poolkit._runtime import override


class _Part(NamedTuple):
    """Elements `start` up to `stop` of one chunk along one axis, which go to `place` in their piece."""

    chunk: int
    start: int
    stop: int
    place: int


def lazy_results(operation: Operation, inputs: Sequence[Array], like: Array) -> tuple[Array, ...]:
    """For inputs of one shape, however chunked. The tasks follow `like`: the first, before any padding."""
    x = inputs[0]
    edges = [[*along[:-1], extent] for along, extent in zip(_edges(like), x.shape, strict=True)]
    pieces = operation.pieces([*map(_thick_edges, edges, operation.pieces(edges))])
    if override().dry_run:
        largest = [max(along, key=lambda piece: piece.stop - piece.start) for along in pieces]
        shape = [piece.stop - piece.start for piece in largest]
        apply_to_pieces(operation, x.shape, largest, [np.empty(shape, each.dtype) for each in inputs])
    name = (
        f"poolkit-{operation.name}-{tokenize(repr(operation), [(each.name, each.chunks) for each in inputs])}"
    )
    graph = HighLevelGraph.from_collections(
        name, _layer(name, operation, inputs, pieces), dependencies=inputs
    )
    chunks = tuple(tuple(piece.length for piece in along) for along in pieces)
    metas = [np.empty((0,) * x.ndim, dtype or x.dtype) for dtype in operation.result_dtypes()]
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
    name: str, operation: Operation, inputs: Sequence[Array], pieces: Sequence[Sequence[Piece]]
) -> dict[Any, Task]:
    parts = [
        [[_parts(piece, edges) for piece in pieces[axis]] for axis, edges in enumerate(_edges(x))]
        for x in inputs
    ]
    layer = {}
    for place in np.ndindex(*map(len, pieces)):
        references: list[TaskRef] = []
        moves: list[list[tuple[Region, Region]]] = [[] for _ in inputs]
        for operand, x in enumerate(inputs):
            boxes = list(
                itertools.product(*(parts[operand][axis][number] for axis, number in enumerate(place)))
            )
            # The task will run where its largest part lies, so that one is not worth a copy.
            largest = max(boxes, key=_volume)
            for box in boxes:
                key: Any = (x.name, *(part.chunk for part in box))
                region: Region = tuple(slice(part.start, part.stop) for part in box)
                volume = math.prod(x.chunks[axis][part.chunk] for axis, part in enumerate(box))
                if box is not largest and _volume(box) < volume:
                    halo = (f"halo-{name}", *place, len(references))
                    layer[halo] = Task(halo, cut_halo, TaskRef(key), region)
                    key, region = halo, ()
                references.append(TaskRef(key))
                target = tuple(slice(part.place, part.place + part.stop - part.start) for part in box)
                moves[operand].append((region, target))
        task = ChunkTask(
            operation,
            inputs[0].shape,
            [pieces[axis][n] for axis, n in enumerate(place)],
            moves,
            inputs[0].dtype,
        )
        layer[name, *place] = Task((name, *place), task, *references)
    return layer


def _edges(x: Array) -> list[list[int]]:
    return [[0, *itertools.accumulate(sizes)] for sizes in x.chunks]


def _thick_edges(edges: list[int], pieces: Sequence[Piece]) -> list[int]:
    """The edges of groups of chunks that are half as thick as the halo, or more.

    A task for each thin chunk would join and read a whole window's worth of them.
    """
    halo = max((before.stop - after.start for before, after in itertools.pairwise(pieces)), default=0)
    kept = edges[:1]
    for edge in edges[1:-1]:
        if 2 * (edge - kept[-1]) >= halo:
            kept.append(edge)
    return [*kept, edges[-1]]


def _parts(piece: Piece, edges: Sequence[int]) -> list[_Part]:
    """Where the piece's elements lie. A piece without any gets an empty part, to have a shape and dtype."""
    parts = []
    for chunk in range(bisect.bisect_right(edges, piece.start) - 1, bisect.bisect_left(edges, piece.stop)):
        start, stop = max(piece.start, edges[chunk]), min(piece.stop, edges[chunk + 1])
        parts += [_Part(chunk, start - edges[chunk], stop - edges[chunk], start - piece.start)] * (
            start < stop
        )
    return parts or [_Part(0, 0, 0, 0)]


def _volume(box: Sequence[_Part]) -> int:
    return math.prod(part.stop - part.start for part in box)
