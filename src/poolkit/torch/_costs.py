"""Leaves to PyTorch the calls on which its kernel is the faster one."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor
from torch._subclasses.functional_tensor import FunctionalTensor

from poolkit._backends.torch.autograd import needs_gradient
from poolkit.torch._aten import Declined, Operator
from poolkit.torch._compilers import compiler
from poolkit.torch._formats import row_major, suggested_order

# With fewer steps than this, PyTorch's loop is done before a call through Python would be.
FEWEST_STEPS = 1 << 14

# How many elements one step reads, where that loop is vectorised.
_LANES = 16

# Inductor fuses a pool with its neighbours. Unless windows overlap, that saves more than we would.
_LEAST_OVERLAP_UNFUSED = 4


def check_worthwhile(operator: Operator, x: Tensor, arguments: Sequence[Any]) -> None:
    overlap, elements = operator.overlap(arguments), x.numel()
    # Asking for a symbolic size would tie the compiled program to it.
    is_known = type(elements) is int
    if is_known and (elements == 0 or elements * overlap < FEWEST_STEPS * _lanes(operator, x, arguments)):
        raise Declined("small tensor")
    if type(x) is FunctionalTensor and overlap < _LEAST_OVERLAP_UNFUSED and compiler() == "inductor":
        raise Declined("fused by the compiler")


def _lanes(operator: Operator, x: Tensor, arguments: Sequence[Any]) -> int:
    is_plain_mean = operator.name.startswith("adaptive_avg") and all(bins == 1 for bins in arguments[0])
    if is_plain_mean or operator.is_unpool or (operator.rank == 1 and not needs_gradient(x)):
        return _LANES
    is_channels_last = operator.rank > 1 and suggested_order(x, operator.rank) != row_major(x)
    return min(x.shape[1], _LANES) if is_channels_last else 1
