"""Dask: an operation as a graph, with one task for each chunk of the result."""

from collections.abc import Sequence

from poolkit._buffers import Array
from poolkit._buffers.dask import DASK
from poolkit._frameworks.dask.graph import lazy_results
from poolkit._problem import Extremum, Mode, Move, Norm, Operation, Total


def apply_to_dask_arrays(
    operation: Operation, inputs: Sequence[Array], out: Sequence[Array] | None
) -> tuple[Array, ...]:
    is_for_gradient = isinstance(operation, Extremum) and "taps" in operation.results
    if is_for_gradient or not isinstance(operation, (Extremum, Total, Norm, Mode, Move)):
        raise TypeError(
            "gradients and max_unpool are not offered for a Dask array; call compute() on it first, "
            "or use map_blocks with the pooled axes in one chunk"
        )
    if out is not None:
        DASK.refuse_out()
    return lazy_results(operation, inputs[0])
