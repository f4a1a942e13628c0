"""The memory format and dtype that PyTorch gives a result."""

import torch
from torch import Tensor

from poolkit._backends.torch import TORCH
from poolkit._backends.torch.autograd import needs_gradient
from poolkit._geometry import Order

FLOATS_16 = (torch.float16, torch.bfloat16)


def row_major(x: Tensor) -> Order:
    return tuple(range(x.dim()))


def suggested_order(x: Tensor, rank: int) -> Order:
    """Returns channels-last for a batch of `rank` spatial axes with such strides, and else row-major."""
    if x.dim() != rank + 2:
        return row_major(x)
    shape, strides = TORCH.shape(x), x.stride()
    order = (0, *range(2, rank + 2), 1)
    # The tests on the strides come first: they settle a row-major tensor without a guard on symbolic extents.
    if strides[1] == 0 or strides[1] > strides[-1]:
        return row_major(x)
    reach = 0
    for axis in reversed(order):
        if strides[axis] < reach or shape[axis] == 0 or (axis == 0 and reach == strides[1]):
            return row_major(x)
        reach = strides[axis] * shape[axis]
    return order


def max_pool_order(x: Tensor, rank: int, *, with_indices: bool) -> Order:
    if rank == 1 and x.is_cpu and not with_indices and not needs_gradient(x):
        return row_major(x)
    if rank == 3 and x.dim() == 4 and not x.is_contiguous() and x.permute(1, 2, 3, 0).is_contiguous():
        return (1, 2, 3, 0)
    return suggested_order(x, rank)


def planar_order(x: Tensor, rank: int) -> Order:
    """Returns the order of a pool that PyTorch runs channels-last only in up to two dimensions."""
    return suggested_order(x, rank) if rank < 3 else row_major(x)


def autocast_to_float32(x: Tensor) -> Tensor:
    """Widens 16-bit floats as CPU autocast does for the 3-D pools and the unpools."""
    if torch.is_autocast_enabled("cpu") and isinstance(x, Tensor) and x.is_cpu and x.dtype in FLOATS_16:
        return x.float()
    return x


def autocast_for_power(x: Tensor) -> Tensor:
    """Widens 16-bit floats as CUDA autocast does for `pow`, and so for the Lp pools.

    It leaves all other pooling alone.
    """
    return x.float() if x.is_cuda and x.dtype in FLOATS_16 and torch.is_autocast_enabled("cuda") else x
