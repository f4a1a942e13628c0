"""Splits of operations whose windows have one size, and skip their padding."""

from collections.abc import Sequence

import numpy as np

from poolkit._arrays import Array
from poolkit._frozen import frozen
from poolkit._geometry import Pooling, Shape, Window, ceil_divide, extents_of
from poolkit._ops.min_max_pool import MinMaxPool
from poolkit._ops.splits.base import Apply, Piece, Split
from poolkit._ops.windowed import Backward, Reduction, WindowOperation
from poolkit._plan.builder import PlanBuilder, View
from poolkit._plan.loop_nest import Windows, windows_by_axis


def window_piece(window: Window, ceil_mode: bool, extent: int, wanted: range, reach: int = 1) -> Piece:
    """Returns the piece for these windows. It reads from the first one's start, and at least to `reach`."""
    # A piece must hold an element, so a window that starts past the data cannot be its first.
    first = min(wanted.start, (extent - 1 + window.before) // window.stride)
    start = first * window.stride - window.before
    stop = max((wanted.stop - 1) * window.stride - window.before + window.span, reach)
    elements, local = window.between(start, stop, extent)
    count = min(local.outputs(len(elements), ceil_mode), window.outputs(extent, ceil_mode) - first)
    return Piece(wanted, range(first, first + count), [[elements]], local)


class _WindowSplit(Split):
    operation: WindowOperation

    def _window(self, axis: int) -> Window:
        pooling = self.operation.pooling
        return pooling.windows[pooling.axes.index(axis)]

    def _local(self, pieces: Sequence[Piece]) -> Pooling:
        pooling = self.operation.pooling
        return pooling._replace(windows=tuple(pieces[axis].window for axis in pooling.axes), boundary=())


class _ForwardSplit(_WindowSplit):
    def halo(self, axis: int) -> int:
        window = self._window(axis) if axis in self.operation.coupled_axes else Window()
        return max(window.span - window.stride, 0)

    def _cuts(self, axis: int, edges: Sequence[int]) -> list[int]:
        """Puts window `i` with the chunk that holds element `i * stride`, so aligned chunks stay aligned."""
        return [ceil_divide(edge, self._window(axis).stride) for edge in edges]

    def _piece(self, axis: int, wanted: range) -> Piece:
        return window_piece(
            self._window(axis), self.operation.pooling.ceil_mode, self.shapes[0][axis], wanted
        )


class SelectionSplit(_ForwardSplit):
    """Splits `SelectAtArgmax`, whose second input has one element for each window."""

    def _piece(self, axis: int, wanted: range) -> Piece:
        piece = super()._piece(axis, wanted)
        return piece._replace(reads=[*piece.reads, [piece.computed]])

    def _run(self, apply: Apply, pieces: Sequence[Piece], parts: Sequence[Array]) -> Sequence[Array]:
        return apply(self.operation.replace(pooling=self._local(pieces)), parts)


class ReductionSplit(_ForwardSplit):
    operation: Reduction

    def _piece(self, axis: int, wanted: range) -> Piece:
        piece = super()._piece(axis, wanted)
        return piece._replace(reads=[*piece.reads] * len(self.shapes))

    def _run(self, apply: Apply, pieces: Sequence[Piece], parts: Sequence[Array]) -> Sequence[Array]:
        operation, shape = self.operation.replace(pooling=self._local(pieces)), self.shapes[0]
        if operation.indices_result is None:
            return apply(operation, parts)
        results = apply(_MinMaxOfPiece(**vars(operation), whole=shape), parts)

        # The piece's first index is added here, so that pieces of one shape share their plan.
        indices, whole = results[operation.indices_result], windows_by_axis(self.operation.pooling, shape)
        first = sum(pieces[axis].reads[0][0].start * each.index_stride for axis, each in whole.items())
        indices += first if indices.min(initial=0) == 0 else (indices >= 0) * np.int64(first)
        return results

    def _run_on_copies(
        self, apply: Apply, operation: Reduction, parts: Sequence[Array], origins: Sequence[Array]
    ) -> Sequence[Array]:
        """Runs an operation on rearranged parts, and renumbers its indices as the whole input's.

        For each pooled axis, `origins` holds the position that each element was copied from, or -1.
        """
        results = apply(operation, parts)
        if operation.indices_result is not None:
            indices = results[operation.indices_result]
            places = np.unravel_index(np.maximum(indices, 0), [len(each) for each in origins])
            sources = [each[place] for each, place in zip(origins, places, strict=True)]
            is_absent = np.any([indices < 0, *(source < 0 for source in sources)], axis=0)
            extents = extents_of(self.shapes[0], operation.pooling.axes)
            indices[...] = np.where(is_absent, -1, np.ravel_multi_index(sources, extents, mode="clip"))
        return results


@frozen
class _MinMaxOfPiece(MinMaxPool):
    """Pools a piece, but numbers its indices with the strides of an input of the shape `whole`."""

    whole: Shape = ()

    def reduce(
        self, plan: PlanBuilder, sources: Sequence[View], results: Sequence[View], windows: Windows
    ) -> None:
        step = 1
        for axis in reversed(self.pooling.axes):
            windows[axis], step = windows[axis]._replace(index_stride=step), step * self.whole[axis]
        super().reduce(plan, sources, results, windows)


class BackwardSplit(_WindowSplit):
    """Splits a backward pass. Each piece reads the gradients of all the windows that cover its results."""

    operation: Backward

    def halo(self, axis: int) -> int:
        window = self._window(axis) if axis in self.operation.coupled_axes else Window()
        return (window.span - 1) // window.stride

    def _cuts(self, axis: int, edges: Sequence[int]) -> list[int]:
        return [edge * self._window(axis).stride for edge in edges]

    def _piece(self, axis: int, wanted: range) -> Piece:
        window, last = self._window(axis), self.shapes[0][axis] - 1
        # Where the wanted results begin between two windows, the piece begins with the earlier one.
        first = (wanted.start + window.before - max(window.span - window.stride, 0)) // window.stride
        final = (wanted.stop - 1 + window.before) // window.stride
        covering = range(min(max(first, 0), last), min(final, last) + 1)
        ceil_mode, extent = self.operation.pooling.ceil_mode, self.result_shape[axis]
        forward = window_piece(window, ceil_mode, extent, covering, reach=wanted.stop)
        return Piece(wanted, forward.reads[0][0], [[forward.computed]] * len(self.shapes), forward.window)

    def _run(self, apply: Apply, pieces: Sequence[Piece], parts: Sequence[Array]) -> Sequence[Array]:
        size = tuple(len(pieces[axis].computed) for axis in self.operation.coupled_axes)
        return apply(self.operation.replace(pooling=self._local(pieces), size=size), parts)
