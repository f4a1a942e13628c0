"""The pooling functions of `torch.nn.functional`, under the same names and signatures."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from poolkit._api.axes import Integers
from poolkit._api.windows import Padding
from poolkit._backends.call_cache import remembered
from poolkit._backends.torch import TORCH
from poolkit.torch import _operations
from poolkit.torch._conventions import signed_norm, truncated_mean
from poolkit.torch._dispatch import dispatch, is_served
from poolkit.torch._formats import autocast_to_float32

# None keeps an axis's extent.
OutputSize = int | Sequence[int | None] | None


def max_pool1d(
    input: Tensor,
    kernel_size: Integers,
    stride: Integers | None = None,
    padding: Padding = 0,
    dilation: Integers = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """Replaces `torch.nn.functional.max_pool1d`. For training, it saves only each winner's tap.

    >>> max_pool1d(torch.tensor([[3.0, 4, 0, 2]]), 2)
    tensor([[4., 2.]])
    """
    arguments = (kernel_size, stride, padding, dilation, ceil_mode, return_indices)
    return dispatch(functional.max_pool1d, _operations.max_pool, 1, input, *arguments)


def max_pool2d(
    input: Tensor,
    kernel_size: Integers,
    stride: Integers | None = None,
    padding: Padding = 0,
    dilation: Integers = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """Replaces `torch.nn.functional.max_pool2d`. For training, it saves only each winner's tap.

    >>> max_pool2d(torch.tensor([[[3.0, 4], [0, 0]]]), 2)
    tensor([[[4.]]])
    """
    arguments = (kernel_size, stride, padding, dilation, ceil_mode, return_indices)
    return dispatch(functional.max_pool2d, _operations.max_pool, 2, input, *arguments)


def max_pool3d(
    input: Tensor,
    kernel_size: Integers,
    stride: Integers | None = None,
    padding: Padding = 0,
    dilation: Integers = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """Replaces `torch.nn.functional.max_pool3d`. For training, it saves only each winner's tap.

    >>> max_pool3d(torch.arange(8.0).view(1, 2, 2, 2), 2)
    tensor([[[[7.]]]])
    """
    arguments = (kernel_size, stride, padding, dilation, ceil_mode, return_indices)
    x = input if return_indices else autocast_to_float32(input)
    return dispatch(functional.max_pool3d, _operations.max_pool, 3, x, *arguments)


def avg_pool1d(
    input: Tensor,
    kernel_size: Integers,
    stride: Integers | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    """Replaces `torch.nn.functional.avg_pool1d`.

    >>> avg_pool1d(torch.tensor([[3.0, 4, 0, 2]]), 2)
    tensor([[3.5000, 1.0000]])
    """
    # PyTorch's own avg_pool1d refuses None for the stride.
    arguments = (() if stride is None else stride, padding, ceil_mode, count_include_pad)
    return _avg_pool(functional.avg_pool1d, 1, input, kernel_size, *arguments)


def avg_pool2d(
    input: Tensor,
    kernel_size: Integers,
    stride: Integers | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """Replaces `torch.nn.functional.avg_pool2d`.

    >>> avg_pool2d(torch.tensor([[[3.0, 4], [0, 0]]]), 2)
    tensor([[[1.7500]]])
    """
    arguments = (padding, ceil_mode, count_include_pad, divisor_override)
    return _avg_pool(functional.avg_pool2d, 2, input, kernel_size, stride, *arguments)


def avg_pool3d(
    input: Tensor,
    kernel_size: Integers,
    stride: Integers | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """Replaces `torch.nn.functional.avg_pool3d`.

    >>> avg_pool3d(torch.arange(8.0).view(1, 2, 2, 2), 2)
    tensor([[[[3.5000]]]])
    """
    arguments = (padding, ceil_mode, count_include_pad, divisor_override)
    return _avg_pool(functional.avg_pool3d, 3, autocast_to_float32(input), kernel_size, stride, *arguments)


def adaptive_max_pool1d(input: Tensor, output_size: OutputSize, return_indices: bool = False) -> Any:
    """Replaces `torch.nn.functional.adaptive_max_pool1d`.

    >>> adaptive_max_pool1d(torch.tensor([[3.0, 4, 0, 2]]), 2)
    tensor([[4., 2.]])
    """
    original = functional.adaptive_max_pool1d
    return dispatch(original, _operations.adaptive_max_pool, 1, input, output_size, return_indices)


def adaptive_max_pool2d(input: Tensor, output_size: OutputSize, return_indices: bool = False) -> Any:
    """Replaces `torch.nn.functional.adaptive_max_pool2d`.

    >>> adaptive_max_pool2d(torch.tensor([[[3.0, 4], [0, 0]]]), 1)
    tensor([[[4.]]])
    """
    original = functional.adaptive_max_pool2d
    return dispatch(original, _operations.adaptive_max_pool, 2, input, output_size, return_indices)


def adaptive_max_pool3d(input: Tensor, output_size: OutputSize, return_indices: bool = False) -> Any:
    """Replaces `torch.nn.functional.adaptive_max_pool3d`.

    >>> adaptive_max_pool3d(torch.arange(8.0).view(1, 2, 2, 2), 1)
    tensor([[[[7.]]]])
    """
    original = functional.adaptive_max_pool3d
    return dispatch(
        original, _operations.adaptive_max_pool, 3, autocast_to_float32(input), output_size, return_indices
    )


def adaptive_avg_pool1d(input: Tensor, output_size: OutputSize) -> Tensor:
    """Replaces `torch.nn.functional.adaptive_avg_pool1d`.

    >>> adaptive_avg_pool1d(torch.tensor([[3.0, 4, 0, 2]]), 2)
    tensor([[3.5000, 1.0000]])
    """
    return _single(functional.adaptive_avg_pool1d, _operations.adaptive_avg_pool, 1, input, output_size)


def adaptive_avg_pool2d(input: Tensor, output_size: OutputSize) -> Tensor:
    """Replaces `torch.nn.functional.adaptive_avg_pool2d`.

    >>> adaptive_avg_pool2d(torch.tensor([[[3.0, 4], [0, 0]]]), 1)
    tensor([[[1.7500]]])
    """
    return _single(functional.adaptive_avg_pool2d, _operations.adaptive_avg_pool, 2, input, output_size)


def adaptive_avg_pool3d(input: Tensor, output_size: OutputSize) -> Tensor:
    """Replaces `torch.nn.functional.adaptive_avg_pool3d`.

    >>> adaptive_avg_pool3d(torch.arange(8.0).view(1, 2, 2, 2), 1)
    tensor([[[[3.5000]]]])
    """
    return _single(
        functional.adaptive_avg_pool3d,
        _operations.adaptive_avg_pool,
        3,
        autocast_to_float32(input),
        output_size,
    )


def lp_pool1d(
    input: Tensor,
    norm_type: float,
    kernel_size: Integers,
    stride: Integers | None = None,
    ceil_mode: bool = False,
) -> Tensor:
    """Replaces `torch.nn.functional.lp_pool1d`. Unlike `poolkit.lp_pool`, it takes no absolute values.

    >>> lp_pool1d(torch.tensor([[3.0, 4, 0, 2]]), 2, 2)
    tensor([[5., 2.]])
    """
    return _lp_pool(functional.lp_pool1d, 1, input, norm_type, kernel_size, stride, ceil_mode)


def lp_pool2d(
    input: Tensor,
    norm_type: float,
    kernel_size: Integers,
    stride: Integers | None = None,
    ceil_mode: bool = False,
) -> Tensor:
    """Replaces `torch.nn.functional.lp_pool2d`. Unlike `poolkit.lp_pool`, it takes no absolute values.

    >>> lp_pool2d(torch.tensor([[[3.0, 4], [0, 0]]]), 2, 2)
    tensor([[[5.]]])
    """
    return _lp_pool(functional.lp_pool2d, 2, input, norm_type, kernel_size, stride, ceil_mode)


def lp_pool3d(
    input: Tensor,
    norm_type: float,
    kernel_size: Integers,
    stride: Integers | None = None,
    ceil_mode: bool = False,
) -> Tensor:
    """Replaces `torch.nn.functional.lp_pool3d`. Unlike `poolkit.lp_pool`, it takes no absolute values.

    >>> lp_pool3d(torch.arange(8.0).view(1, 2, 2, 2), 1, 2)
    tensor([[[[28.]]]])
    """
    return _lp_pool(
        functional.lp_pool3d, 3, autocast_to_float32(input), norm_type, kernel_size, stride, ceil_mode
    )


def max_unpool1d(
    input: Tensor,
    indices: Tensor,
    kernel_size: Integers,
    stride: Integers | None = None,
    padding: Integers = 0,
    output_size: Sequence[int] | None = None,
) -> Tensor:
    """Replaces `torch.nn.functional.max_unpool1d`.

    The last of repeated indices wins, and only it gets a gradient.

    >>> y, indices = max_pool1d(torch.tensor([[3.0, 4, 0, 2]]), 2, return_indices=True)
    >>> max_unpool1d(y, indices, 2)
    tensor([[0., 4., 0., 2.]])
    """
    return _max_unpool(functional.max_unpool1d, 1, input, indices, kernel_size, stride, padding, output_size)


def max_unpool2d(
    input: Tensor,
    indices: Tensor,
    kernel_size: Integers,
    stride: Integers | None = None,
    padding: Integers = 0,
    output_size: Sequence[int] | None = None,
) -> Tensor:
    """Replaces `torch.nn.functional.max_unpool2d`.

    The last of repeated indices wins, and only it gets a gradient.

    >>> y, indices = max_pool2d(torch.tensor([[[3.0, 4], [0, 0]]]), 2, return_indices=True)
    >>> max_unpool2d(y, indices, 2)
    tensor([[[0., 4.],
             [0., 0.]]])
    """
    return _max_unpool(functional.max_unpool2d, 2, input, indices, kernel_size, stride, padding, output_size)


def max_unpool3d(
    input: Tensor,
    indices: Tensor,
    kernel_size: Integers,
    stride: Integers | None = None,
    padding: Integers = 0,
    output_size: Sequence[int] | None = None,
) -> Tensor:
    """Replaces `torch.nn.functional.max_unpool3d`.

    The last of repeated indices wins, and only it gets a gradient.

    >>> y, indices = max_pool3d(torch.arange(8.0).view(1, 2, 2, 2), 2, return_indices=True)
    >>> max_unpool3d(y, indices, 2).flatten()
    tensor([0., 0., 0., 0., 0., 0., 0., 7.])
    """
    return _max_unpool(functional.max_unpool3d, 3, input, indices, kernel_size, stride, padding, output_size)


def pixel_shuffle(input: Tensor, upscale_factor: int) -> Tensor:
    """Replaces `torch.nn.functional.pixel_shuffle`.

    >>> pixel_shuffle(torch.arange(4.0).view(4, 1, 1), 2)
    tensor([[[0., 1.],
             [2., 3.]]])
    """
    return _single(functional.pixel_shuffle, _operations.pixel_shuffle, 2, input, upscale_factor)


def pixel_unshuffle(input: Tensor, downscale_factor: int) -> Tensor:
    """Replaces `torch.nn.functional.pixel_unshuffle`.

    >>> pixel_unshuffle(torch.zeros(3, 8, 8), 2).shape
    torch.Size([12, 4, 4])
    """
    return _single(functional.pixel_unshuffle, _operations.pixel_unshuffle, 2, input, downscale_factor)


# For the calls that always give one tensor.
_single: Callable[..., Tensor] = dispatch


def _avg_pool(original: Callable[..., Tensor], rank: int, x: Tensor, *arguments: Any) -> Tensor:
    if getattr(x, "dtype", None) is torch.int64 and is_served(x):
        return truncated_mean(x, _operations.avg_pool(x, rank, *arguments))
    return _single(original, _operations.avg_pool, rank, x, *arguments)


def _lp_pool(
    original: Callable[..., Tensor],
    rank: int,
    x: Tensor,
    norm_type: Any,
    kernel_size: Any,
    stride: Any,
    ceil_mode: Any,
) -> Tensor:
    if not is_served(x):
        return original(x, norm_type, kernel_size, stride, ceil_mode)
    pooling = remembered(_operations.windows, (x,), rank, kernel_size, stride, 0, 1, ceil_mode)
    return signed_norm(x, pooling, norm_type)


def _max_unpool(original: Callable[..., Tensor], rank: int, x: Tensor, indices: Tensor, *rest: Any) -> Tensor:
    if not is_served(x):
        return original(x, indices, *rest)
    x = autocast_to_float32(x)
    return TORCH.apply(remembered(_operations.max_unpool, (x, indices), rank, *rest), (x, indices))[0]
