"""Makes a max give the first of -0 and +0, as PyTorch's does. Only kernels that find taps promise that."""

from collections.abc import Sequence

import torch
from torch import Tensor

from poolkit._backends.call_cache import Call
from poolkit._backends.torch import TORCH
from poolkit._ops.base import Operation

# From here on, finding taps costs well over a search of the input for -0, which mostly shows it needless.
_LEAST_OVERLAP_SEARCHED = 16

_BITS = {2: torch.int16, 4: torch.int32, 8: torch.int64}


def prepare_maximum(operation: Operation, x: Tensor, overlap: float) -> Call:
    """Returns a max pool for plain float tensors like `x`. It records no gradient."""
    with_taps = operation.for_training()
    if overlap < _LEAST_OVERLAP_SEARCHED or not x.is_cpu:
        return TORCH.bind((with_taps,), (x,), ())
    bits = _BITS[x.itemsize]

    def call(x: Tensor) -> Sequence[Tensor]:
        has_negative_zero = x.view(bits).amin().item() == torch.iinfo(bits).min
        return TORCH.launch((with_taps if has_negative_zero else operation,), (x,), ())

    return call
