"""The launches that a case makes, recorded on a simulated GPU."""

import math

import numpy as np

import poolkit as pk
import simulated_gpu
from poolkit._api.arrays import any_array, apply
from poolkit._api.windows import parse_geometry
from poolkit._geometry import ceil_divide
from poolkit._ops.min_max_pool import MinMaxPool

from ..cases import Case, Row

# The winners of at least this many random elements stand for those of the whole batch.
_DRAWN_ELEMENTS = 1 << 17


def launches_of(case: Case) -> list[tuple[simulated_gpu.Launch, simulated_gpu.Imagined | None]]:
    """Each launch, with what it finds in memory if its addresses may depend on that."""
    row, contents = case.row, None
    channels, *extents = row.shape
    pooled = "DHW"[-row.rank :]
    shape, layout = (
        ((*extents, channels), f"N{pooled}C") if case.channels_last else (row.shape, f"NC{pooled}")
    )
    with simulated_gpu.installed() as cupy, simulated_gpu.recording() as launches:
        x = cupy.empty((row.batch, *shape), case.dtype)
        if row.moves_blocks:
            _move_blocks(case, x, layout)
        elif row.op == "max" and case.training:
            contents = _train_max(row, x, layout)
        else:
            _pool(case, x, layout)
    return [(launch, contents) for launch in launches]


def _move_blocks(case: Case, x, layout: str) -> None:
    there, back = (pk.depth_to_space, pk.space_to_depth)[:: 1 if case.row.op == "depth_to_space" else -1]
    y = there(x, case.row.block, layout=layout, order="CRD")
    if case.training:
        back(y, case.row.block, layout=layout, order="CRD")


def _pool(case: Case, x, layout: str) -> None:
    row = case.row
    geometry = (row.window, row.stride, row.padding)
    options = {"dilation": row.dilation, "layout": layout}
    y = (pk.avg_pool if row.op == "avg" else pk.max_pool)(x, *geometry, **options)
    if case.training:
        pk.avg_pool_grad(y, x.shape, *geometry, **options)


def _train_max(row: Row, x, layout: str) -> simulated_gpu.Imagined:
    """Runs what autograd runs, since no public function returns the taps that it saves.

    It gives taps for the gradient to find: those of random elements, as a CPU computes them.
    """
    source = any_array("x", x)
    pooling = parse_geometry(x.shape, layout, None, row.window, row.stride, row.padding, row.dilation, False)
    forward = MinMaxPool(pooling, True, None, ("values",), source.order).for_training()
    y, taps = apply(forward, source)
    apply(forward.linearized().transpose(x.shape, x.dtype.name), any_array("dy", y), any_array("taps", taps))
    samples = ceil_divide(_DRAWN_ELEMENTS, math.prod(row.shape))
    drawn = np.random.default_rng(0).random((samples, *x.shape[1:]), np.float32)
    _, winners = apply(forward, any_array("x", drawn))
    return simulated_gpu.Imagined(range(taps.data.ptr, taps.data.ptr + taps.nbytes), winners.tobytes())
