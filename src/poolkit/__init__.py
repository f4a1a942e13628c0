"""Fast pooling kernels, with one call for NumPy, PyTorch, CuPy, JAX and Dask."""

from poolkit._api.blocks import depth_to_space, space_to_depth
from poolkit._api.explain import explain
from poolkit._api.gradients import (
    avg_pool_grad,
    max_pool_grad,
    max_pool_grad_from_indices,
    max_pool_grad_grad,
    max_pool_grad_grad_from_indices,
    max_unpool,
)
from poolkit._api.pooling import (
    adaptive_avg_pool,
    adaptive_max_pool,
    avg_pool,
    lp_pool,
    max_pool,
    median_pool,
    min_pool,
    mode_pool,
    output_shape,
    quantile_pool,
    std_pool,
    sum_pool,
    var_pool,
)
from poolkit._api.pyramid import pyramid
from poolkit._api.threads import get_num_threads, set_num_threads
from poolkit._switch import disable, enable, usage

__version__ = "0.2.0"

__all__ = [
    "adaptive_avg_pool",
    "adaptive_max_pool",
    "avg_pool",
    "avg_pool_grad",
    "depth_to_space",
    "disable",
    "enable",
    "explain",
    "get_num_threads",
    "lp_pool",
    "max_pool",
    "max_pool_grad",
    "max_pool_grad_from_indices",
    "max_pool_grad_grad",
    "max_pool_grad_grad_from_indices",
    "max_unpool",
    "median_pool",
    "min_pool",
    "mode_pool",
    "output_shape",
    "pyramid",
    "quantile_pool",
    "set_num_threads",
    "space_to_depth",
    "std_pool",
    "sum_pool",
    "usage",
    "var_pool",
]
