"""Pooling kernels at memory speed, with one call for NumPy, PyTorch and CuPy."""

from poolkit._ops.blocks import depth_to_space, space_to_depth
from poolkit._ops.gradients import (
    avg_pool_grad,
    max_pool_grad,
    max_pool_grad_from_indices,
    max_pool_grad_grad,
    max_pool_grad_grad_from_indices,
)
from poolkit._ops.pooling import avg_pool, max_pool, min_pool, output_shape, sum_pool
from poolkit._ops.threads import get_num_threads, set_num_threads

__all__ = [
    "avg_pool",
    "avg_pool_grad",
    "depth_to_space",
    "get_num_threads",
    "max_pool",
    "max_pool_grad",
    "max_pool_grad_from_indices",
    "max_pool_grad_grad",
    "max_pool_grad_grad_from_indices",
    "min_pool",
    "output_shape",
    "set_num_threads",
    "space_to_depth",
    "sum_pool",
]
