"""Translates the arguments of PyTorch's functions to poolkit's operations. `rank` counts the pooled axes.

None stands for a call that has nothing to compute, whose empty result is left to PyTorch.
"""

from typing import Any

from torch import Tensor

from poolkit._api.arrays import real_array
from poolkit._api.axes import PooledAxes
from poolkit._api.scalars import flag, integer, is_sequence, parse_divisor
from poolkit._api.windows import parse_pooling
from poolkit._backends.torch import TORCH
from poolkit._dtypes import FLOAT_BITS
from poolkit._geometry import Order, Pooling, Shape, adaptive_window
from poolkit._ops.depth_space import DepthSpace
from poolkit._ops.indexed import Scatter
from poolkit._ops.min_max_pool import MinMaxPool
from poolkit._ops.sum_pool import Divisor, SumPool
from poolkit.torch._formats import max_pool_order, planar_order, row_major, suggested_order


def max_pool(
    x: Tensor,
    rank: int,
    kernel_size: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    ceil_mode: Any,
    indices: Any,
) -> MinMaxPool:
    pooling = windows(x, rank, kernel_size, stride, padding, dilation, ceil_mode)
    results = _results(indices)
    return MinMaxPool(pooling, True, None, results, max_pool_order(x, rank, with_indices=len(results) == 2))


def avg_pool(
    x: Tensor,
    rank: int,
    kernel_size: Any,
    stride: Any,
    padding: Any,
    ceil_mode: Any,
    count_include_pad: Any,
    divisor_override: Any = None,
) -> SumPool:
    pooling = windows(x, rank, kernel_size, stride, padding, 1, ceil_mode)
    divisor = parse_divisor(count_include_pad, divisor_override)
    return _mean(x, pooling, divisor, planar_order(x, rank))


def adaptive_max_pool(x: Tensor, rank: int, output_size: Any, indices: Any) -> MinMaxPool | None:
    pooling = _bins(x, rank, output_size)
    return (
        None if pooling is None else MinMaxPool(pooling, True, None, _results(indices), planar_order(x, rank))
    )


def adaptive_avg_pool(x: Tensor, rank: int, output_size: Any) -> SumPool | None:
    pooling = _bins(x, rank, output_size)
    if pooling is None:
        return None
    is_global = all([window.bins == 1 for window in pooling.windows])  # noqa: C419  (torch.compile needs the list)
    order = suggested_order(x, rank) if is_global else planar_order(x, rank)
    return _mean(x, pooling, "real", order)


def max_unpool(
    x: Tensor, indices: Any, rank: int, kernel_size: Any, stride: Any, padding: Any, output_size: Any
) -> Scatter:
    axes = _pooled_axes(x, rank)
    shape = TORCH.shape(x)
    sizes = _integers("kernel_size", kernel_size, rank, least=1)
    strides = sizes if _is_omitted(stride) else _integers("stride", stride, rank, least=1)
    pads = _integers("padding", padding, rank, least=0)
    if output_size is not None:
        whole = is_sequence(output_size) and len(output_size) in (rank + 1, rank + 2)
        output_size = _integers("output_size", output_size[-rank:] if whole else output_size, rank, least=1)

    size = []
    for number, axis in enumerate(axes):
        default = (shape[axis] - 1) * strides[number] + sizes[number] - 2 * pads[number]
        extent = default if output_size is None else output_size[number]
        if shape[axis] < 1 or extent < 1:
            raise ValueError(
                f"input has shape {shape}, which leaves axis {axis} of the result empty; pad less"
            )
        if not default - strides[number] < extent < default + strides[number]:
            raise ValueError(
                f"output_size {output_size} does not pool to shape {shape}; on axis {axis}, use a length "
                f"between {default - strides[number]} and {default + strides[number]}"
            )
        size.append(extent)
    return unpool_to(x, rank, indices, tuple(size))


def unpool_to(x: Tensor, rank: int, indices: Any, size: Shape) -> Scatter:
    axes, shape = _pooled_axes(x, rank), TORCH.shape(x)
    real_array("input", x).indices(indices)
    if TORCH.shape(indices) != shape:
        raise ValueError(f"indices has shape {TORCH.shape(indices)}; give it the input's shape, {shape}")
    order = suggested_order(x, rank) if rank == 2 and not x.is_cuda else row_major(x)
    return Scatter(axes, size, False, order)


def pixel_shuffle(x: Tensor, rank: int, upscale_factor: Any) -> DepthSpace:
    return _move(x, rank, "upscale_factor", upscale_factor, to_space=True)


def pixel_unshuffle(x: Tensor, rank: int, downscale_factor: Any) -> DepthSpace:
    return _move(x, rank, "downscale_factor", downscale_factor, to_space=False)


def windows(
    x: Tensor, rank: int, kernel_size: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: Any
) -> Pooling:
    pooled = PooledAxes(_pooled_axes(x, rank), False)
    sizes = _integers("kernel_size", kernel_size, rank, least=1)
    strides = sizes if _is_omitted(stride) else _integers("stride", stride, rank, least=1)
    pads = padding if isinstance(padding, str) else _entries("padding", padding, rank)
    dilations = _integers("dilation", dilation, rank, least=1)
    return parse_pooling(TORCH.shape(x), pooled, sizes, strides, pads, dilations, ceil_mode)


def _bins(x: Tensor, rank: int, output_size: Any) -> Pooling | None:
    axes = _pooled_axes(x, rank)
    shape = TORCH.shape(x)
    if is_sequence(output_size) and len(output_size) != rank:
        raise ValueError(f"output_size is {output_size!r}; give an integer, or {rank} of them")
    fitted = []
    for number, entry in enumerate(_entries("output_size", output_size, rank)):
        extent = shape[axes[number]]
        bins = extent if entry is None else integer("output_size", entry, least=0)
        if extent < 1:
            raise ValueError(
                f"input has shape {shape}, with an empty pooled axis; pool only axes with elements"
            )
        if bins == 0:
            return None
        fitted.append(adaptive_window(extent, bins))
    return Pooling(axes, tuple(fitted))


def _pooled_axes(x: Tensor, rank: int) -> tuple[int, ...]:
    real_array("input", x)
    if x.dim() not in (rank + 1, rank + 2):
        raise ValueError(
            f"input has shape {TORCH.shape(x)}; give it {rank + 2} axes, or {rank + 1} without the batch"
        )
    return tuple(range(x.dim() - rank, x.dim()))


def _is_omitted(stride: Any) -> bool:
    return stride is None or (is_sequence(stride) and len(stride) == 0)


def _entries(name: str, value: Any, rank: int) -> list[Any]:
    if not is_sequence(value):
        return [value] * rank
    if len(value) not in (1, rank):
        raise ValueError(f"{name} is {value!r}; give an integer, or {rank} of them")
    return list(value) * (rank // len(value))


def _integers(name: str, value: Any, rank: int, *, least: int) -> list[int]:
    return [integer(name, entry, least=least) for entry in _entries(name, value, rank)]


def _results(return_indices: Any) -> tuple[str, ...]:
    return ("values", "indices") if flag("return_indices", return_indices) else ("values",)


def _mean(x: Tensor, pooling: Pooling, divisor: Divisor, order: Order) -> SumPool:
    mean = SumPool(pooling, divisor, None, TORCH.dtype(x), order)
    if mean.dtype == "bool":
        raise TypeError(
            f"input has dtype bool, which holds no mean; convert it to one of {tuple(FLOAT_BITS)}"
        )
    mean.check([TORCH.meta("input", x)])
    return mean


def _move(x: Tensor, rank: int, name: str, factor: Any, *, to_space: bool) -> DepthSpace:
    if x.dim() < 3:
        raise ValueError(f"input has shape {TORCH.shape(x)}; give it at least channels, height and width")
    block, last = integer(name, factor, least=1, most=2**30), x.dim() - 1
    order = row_major(x) if x.is_cuda else suggested_order(x, rank)
    move = DepthSpace(to_space, last - 2, (last - 1, last), (block, block), False, False, order)
    move.check([TORCH.meta("input", x)], name)
    return move
