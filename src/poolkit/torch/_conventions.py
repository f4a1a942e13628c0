"""Where PyTorch's arithmetic is not poolkit's: its int64 mean truncates, and its Lp pool keeps signs."""

import math
from typing import Any

import torch
from torch import Tensor

from poolkit._buffers.torch import TORCH
from poolkit._buffers.traced import as_operand
from poolkit._frameworks.torch import apply_to_tensors
from poolkit._geometry import Pooling
from poolkit._problem import Divisor, Extremum, Norm, Operation, Total
from poolkit.torch._formats import HALVES, max_pool_order, planar_order, row_major


def truncated_mean(x: Tensor, mean: Total) -> Tensor:
    total = _apply(mean._replace(divisor=1), x)
    if not isinstance(mean.divisor, str):
        return total.div(as_operand(mean.divisor), rounding_mode="trunc")
    count = _over_ones(x, mean.pooling, 1) / _over_ones(x, mean.pooling, mean.divisor)
    # A window of padding alone gives 0 / 0, and its total is 0 whatever it is divided by.
    quotient = total.div(count.nan_to_num(1).round().long(), rounding_mode="trunc")
    return total.copy_(quotient)


def signed_norm(x: Tensor, pooling: Pooling, power: Any) -> Tensor:
    """(taps * mean(x**power)) ** (1 / power), which scales a clipped window up to full size."""
    rank, taps = len(pooling.axes), as_operand(pooling.taps)
    is_number = isinstance(power, (int, float))
    if is_number and power == 0:
        raise ValueError("norm_type is 0; use any other number")
    if is_number and power in (math.inf, -math.inf):
        order = max_pool_order(x, rank, with_indices=False)
        return _apply(Extremum(pooling, power > 0, None, ("values",), order), x.abs())
    if is_number and power > 0 and power % 2 == 0 and x.is_floating_point():
        norm = _apply(Norm(pooling, float(power), planar_order(x, rank)), x)
        if not pooling.ceil_mode:
            return norm
        return norm.mul_((taps / _over_ones(x, pooling, 1)) ** (1 / power))

    # Powers soon overflow 16 bits.
    is_narrow = x.dtype in HALVES
    powers = (x.float() if is_narrow else x).pow(power)
    averaging = Total(pooling, "real", None, TORCH.dtype(powers), planar_order(powers, rank))
    mean = _apply(averaging, powers) if powers.is_floating_point() else truncated_mean(powers, averaging)
    # The same value, but with gradient 0 where it is 0, at which the root's own gradient is infinite.
    root = (mean.sign() * mean.abs().relu() * taps).pow(1.0 / power)
    return root.to(x.dtype) if is_narrow else root


def _apply(operation: Operation, x: Tensor) -> Tensor:
    return apply_to_tensors(operation, (x,))[0]


def _over_ones(x: Tensor, pooling: Pooling, divisor: Divisor) -> Tensor:
    """The totals of one channel of ones."""
    shape = [x.shape[axis] if axis in pooling.axes else 1 for axis in range(x.dim())]
    ones = torch.ones(shape, dtype=torch.float64, device=x.device)
    return _apply(Total(pooling, divisor, None, "float64", row_major(x)), ones)
