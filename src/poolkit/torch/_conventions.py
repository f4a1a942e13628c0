"""Where PyTorch's arithmetic is not poolkit's: its int64 mean truncates, and its Lp pool keeps signs."""

import math
from typing import Any

import torch
from torch import Tensor

from poolkit._backends.torch import TORCH
from poolkit._backends.torch.traced import as_operand
from poolkit._geometry import Pooling
from poolkit._ops.base import Operation
from poolkit._ops.lp_pool import LpPool
from poolkit._ops.min_max_pool import MinMaxPool
from poolkit._ops.sum_pool import SumPool
from poolkit.torch._formats import FLOATS_16, autocast_for_power, max_pool_order, planar_order, row_major


def truncated_mean(x: Tensor, mean: SumPool) -> Tensor:
    total = _apply(mean.replace(divisor=1), x)
    if not isinstance(mean.divisor, str):
        return total.div(as_operand(mean.divisor), rounding_mode="trunc")
    count = _count(x, mean.pooling, padded=mean.divisor == "padded")
    # A window of padding alone has a total of 0, whatever that is divided by.
    return total.copy_(total.div(count.nan_to_num(1).round().long().clamp(min=1), rounding_mode="trunc"))


def signed_norm(x: Tensor, pooling: Pooling, power: Any) -> Tensor:
    """Computes PyTorch's Lp pool: `(taps * mean(x**power)) ** (1 / power)`.

    This scales a clipped window up to full size.
    """
    rank, taps = len(pooling.axes), as_operand(pooling.taps)
    is_number = isinstance(power, (int, float))
    if is_number and power == 0:
        raise ValueError("norm_type is 0; use any other number")
    if is_number and power in (math.inf, -math.inf):
        order = max_pool_order(x, rank, with_indices=False)
        return _apply(MinMaxPool(pooling, power > 0, None, ("values",), order), x.abs())
    x = autocast_for_power(x)
    if is_number and power > 0 and power % 2 == 0 and x.is_floating_point():
        norm = _apply(LpPool(pooling, float(power), planar_order(x, rank)), x)
        if not pooling.ceil_mode:
            return norm
        return norm.mul_((taps / _count(x, pooling)) ** (1 / power))

    # Powers soon overflow 16 bits.
    is_narrow = x.dtype in FLOATS_16
    powers = (x.float() if is_narrow else x).pow(power)
    averaging = SumPool(pooling, "real", None, TORCH.dtype(powers), planar_order(powers, rank))
    mean = _apply(averaging, powers) if powers.is_floating_point() else truncated_mean(powers, averaging)
    # The same value, but with gradient 0 where it is 0, at which the root's own gradient is infinite.
    root = (mean.sign() * mean.abs().relu() * taps).pow(1.0 / power)
    return root.to(x.dtype) if is_narrow else root


def _apply(operation: Operation, x: Tensor) -> Tensor:
    return TORCH.apply(operation, (x,))[0]


def _count(x: Tensor, pooling: Pooling, *, padded: bool = False) -> Tensor:
    """Counts each window's taps by pooling ones, so that a trace follows other extents and windows."""
    shape = [x.shape[axis] if axis in pooling.axes else 1 for axis in range(x.dim())]
    ones = torch.ones(shape, dtype=torch.float64, device=x.device)
    count = _apply(SumPool(pooling, 1, None, "float64", row_major(x)), ones)
    return (
        count / _apply(SumPool(pooling, "padded", None, "float64", row_major(x)), ones) if padded else count
    )
