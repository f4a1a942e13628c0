"""How each operation is computed in pieces, for Dask arrays and for stores that may not fit in memory."""

from collections.abc import Sequence

from poolkit._geometry import Shape
from poolkit._ops.base import Operation
from poolkit._ops.depth_space import DepthSpace
from poolkit._ops.indexed import Gather, Scatter
from poolkit._ops.select_at_argmax import SelectAtArgmax
from poolkit._ops.splits.adaptive import AdaptiveSplit
from poolkit._ops.splits.base import Split
from poolkit._ops.splits.blocks import BlockSplit
from poolkit._ops.splits.boundaries import BoundarySplit
from poolkit._ops.splits.indexed import GatherSplit, ScatterSplit
from poolkit._ops.splits.windows import BackwardSplit, ReductionSplit, SelectionSplit
from poolkit._ops.windowed import Backward, Reduction


def split_of(operation: Operation, shapes: Sequence[Shape]) -> Split:
    """Returns the `Split` for an operation on inputs of these shapes."""
    match operation:
        case Reduction() if operation.pooling.is_adaptive:
            return AdaptiveSplit(operation, shapes)
        case Reduction():
            return (BoundarySplit if operation.pooling.boundary else ReductionSplit)(operation, shapes)
        case SelectAtArgmax():
            return SelectionSplit(operation, shapes)
        case Backward():
            return BackwardSplit(operation, shapes)
        case DepthSpace():
            return BlockSplit(operation, shapes)
        case Scatter():
            return ScatterSplit(operation, shapes)
        case Gather():
            return GatherSplit(operation, shapes)
    return Split(operation, shapes)
