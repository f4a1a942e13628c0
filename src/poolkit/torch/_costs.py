"""Leaves to PyTorch the calls on which its kernel is the faster one."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.functional_tensor import FunctionalTensor

from poolkit import _runtime
from poolkit._backends.gpu_gains import why_no_gain_on_gpu
from poolkit._backends.torch.autograd import needs_gradient
from poolkit.torch._aten import Declined, Operator
from poolkit.torch._compilers import compiler
from poolkit.torch._formats import row_major, suggested_order

SMALL = "small tensor"

# With fewer steps than this, PyTorch's loop is done before a call through Python would be.
FEWEST_STEPS = 1 << 14

# How many elements one step reads, where that loop is vectorised.
_LANES = 16

# Inductor fuses a pool with its neighbours. Unless windows overlap, that saves more than we would.
_LEAST_OVERLAP_UNFUSED = 4

# A tensor whose size is symbolic is taken for one of this many elements.
_LARGE = 1 << 30


def check_worthwhile(operator: Operator, x: Tensor, arguments: Sequence[Any]) -> None:
    """Declines a call on which PyTorch's kernel is faster.

    In deterministic mode speed is no reason, since PyTorch refuses its unpools and several gradients there.
    """
    # Asking for a symbolic size would tie the compiled program to it.
    elements = x.numel() if type(x.numel()) is int else _LARGE
    if elements == 0:
        raise Declined(SMALL)
    if not torch.are_deterministic_algorithms_enabled():
        overlap = operator.overlap(arguments)
        if x.is_cuda:
            _check_gain_on_gpu(operator, x, arguments, elements, overlap)
        elif elements * overlap < FEWEST_STEPS * _lanes(operator, x, arguments):
            raise Declined(SMALL)
        if type(x) is FunctionalTensor and overlap < _LEAST_OVERLAP_UNFUSED and compiler() == "inductor":
            raise Declined("fused by the compiler")
    if x.is_cuda:
        _check_gpu(x.device.index)


def _check_gain_on_gpu(
    operator: Operator, x: Tensor, arguments: Sequence[Any], elements: int, overlap: float
) -> None:
    reads = int(elements * overlap)
    if overlap > 1 and type(x.numel()) is int:
        pool: Any = operator.describe(x, operator.rank, *arguments)
        reads = math.prod(pool.result_shape([tuple(x.shape)])) * pool.pooling.taps
    if reason := why_no_gain_on_gpu(elements, reads, overlap):
        raise Declined(reason)


def _check_gpu(device: int) -> None:
    """Declines a GPU that poolkit cannot use. In a compiled program, finding that out later is too late."""
    try:
        _runtime.for_device(device)
    except ImportError:
        raise Declined("cuda-bindings is not installed") from None
    except RuntimeError:
        raise Declined("unsupported GPU or driver") from None


def _lanes(operator: Operator, x: Tensor, arguments: Sequence[Any]) -> int:
    if (
        operator.is_global_mean(arguments)
        or operator.is_unpool
        or (operator.rank == 1 and not needs_gradient(x))
    ):
        return _LANES
    is_channels_last = operator.rank > 1 and suggested_order(x, operator.rank) != row_major(x)
    return min(x.shape[1], _LANES) if is_channels_last else 1
