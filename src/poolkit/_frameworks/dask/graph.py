"""The tasks of one operation. Neighbours send each other only the halo, cut out where the chunk lies."""

# Parts of Dask have no annotations.
# mypy: allow-untyped-calls

import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any

import dask.array
import numpy as np
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef

from poolkit._buffers import Array
from poolkit._frameworks.dask.pieces import Part, Piece, Reduction, chunk_edges, parts_of, pieces_by_axis
from poolkit._frameworks.dask.tasks import ChunkTask, Region, cut_halo
from poolkit._primitives.rules import result_dtypes
from poolkit._problem import Move


def lazy_results(operation: Reduction | Move, x: Array) -> tuple[Array, ...]:
    pieces = pieces_by_axis(operation, x.chunks)
    name = f"poolkit-{type(operation).__name__.lower()}-{tokenize(repr(operation), x.name, x.chunks)}"
    graph = HighLevelGraph.from_collections(name, _layer(name, operation, x, pieces), dependencies=[x])
    chunks = tuple(tuple(piece.length for piece in along) for along in pieces)
    metas = [np.empty((0,) * x.ndim, dtype or x.dtype) for dtype in result_dtypes(operation)]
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
    name: str, operation: Reduction | Move, x: Array, pieces: Sequence[Sequence[Piece]]
) -> dict[Any, Task]:
    edges = [chunk_edges(sizes) for sizes in x.chunks]
    parts = [[parts_of(piece, edges[axis]) for piece in along] for axis, along in enumerate(pieces)]
    layer = {}
    for place in np.ndindex(*map(len, pieces)):
        own = [pieces[axis][number] for axis, number in enumerate(place)]
        boxes = list(itertools.product(*(parts[axis][number] for axis, number in enumerate(place))))
        # The task will run where its largest part lies, so that one is not worth a copy.
        largest = max(boxes, key=_volume)
        references, moves = [], []
        for number, box in enumerate(boxes):
            key: Any = (x.name, *(part.chunk for part in box))
            region: Region = tuple(slice(part.start, part.stop) for part in box)
            is_whole = all(
                part.stop - part.start == x.chunks[axis][part.chunk] for axis, part in enumerate(box)
            )
            if box is not largest and not is_whole:
                halo = (f"halo-{name}", *place, number)
                layer[halo] = Task(halo, cut_halo, TaskRef(key), region)
                key, region = halo, ()
            offsets = [edges[axis][part.chunk] - own[axis].start for axis, part in enumerate(box)]
            target = tuple(
                slice(part.start + offset, part.stop + offset)
                for part, offset in zip(box, offsets, strict=True)
            )
            references.append(TaskRef(key))
            moves.append((region, target))
        layer[name, *place] = Task((name, *place), ChunkTask(operation, x.shape, own, moves), *references)
    return layer


def _volume(box: Sequence[Part]) -> int:
    return math.prod(part.stop - part.start for part in box)
