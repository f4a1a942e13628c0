"""poolkit's public functions, on PyTorch tensors and on NumPy arrays."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch

import poolkit as pk

from ..cases import Case, Row
from .adapter import Adapter, Array, Step
from .on_pytorch import Layer, LayerAdapter

VERSION = getattr(pk, "__version__", "from this checkout")


class OnTensors(LayerAdapter):
    version = VERSION

    def layers(self, row: Row) -> list[Layer]:
        return [public_function(row, channels_last=False)]

    def saved_bytes_per_output(self, layer: Layer, x: torch.Tensor) -> float:
        sizes = []

        def count(saved: torch.Tensor) -> torch.Tensor:
            sizes.append(saved.untyped_storage().nbytes())
            return saved.detach()

        with torch.autograd.graph.saved_tensors_hooks(count, lambda saved: saved):
            outputs = layer(x).numel()
        return sum(sizes) / outputs


class OnArrays(Adapter):
    version = VERSION

    def prepare(self, case: Case, x: np.ndarray, dy: None) -> list[Step]:
        function = public_function(case.row, channels_last=case.channels_last)
        return [Step(lambda: (function(x),))]


def public_function(row: Row, *, channels_last: bool) -> Callable[[Array], Array]:
    pooled = {1: "L", 2: "HW", 3: "DHW"}[row.rank]
    layout = f"N{pooled}C" if channels_last else f"NC{pooled}"
    if row.moves_blocks:
        return partial(getattr(pk, row.op), block=row.block, layout=layout, order="CRD")
    pool = getattr(pk, f"{row.op}_pool")
    return lambda x: pool(x, row.window, row.stride, row.padding, dilation=row.dilation, layout=layout)
