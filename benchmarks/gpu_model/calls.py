"""The launches that a case makes, recorded on a simulated GPU."""

import poolkit as pk
import simulated_gpu
from poolkit._api.arrays import any_array, apply
from poolkit._api.windows import parse_geometry
from poolkit._ops.min_max_pool import MinMaxPool

from ..cases import Case


def launches_of(case: Case) -> list[simulated_gpu.Launch]:
    row = case.row
    channels, *extents = row.shape
    pooled = "DHW"[-row.rank :]
    shape, layout = (
        ((*extents, channels), f"N{pooled}C") if case.channels_last else (row.shape, f"NC{pooled}")
    )
    with simulated_gpu.installed() as cupy, simulated_gpu.recording() as launches:
        x = cupy.empty((row.batch, *shape), case.dtype)
        if row.moves_blocks:
            _move_blocks(case, x, layout)
        else:
            _pool(case, x, layout)
    return launches


def _move_blocks(case: Case, x, layout: str) -> None:
    there, back = (pk.depth_to_space, pk.space_to_depth)[:: 1 if case.row.op == "depth_to_space" else -1]
    y = there(x, case.row.block, layout=layout, order="CRD")
    if case.training:
        back(y, case.row.block, layout=layout, order="CRD")


def _pool(case: Case, x, layout: str) -> None:
    row = case.row
    geometry = (row.window, row.stride, row.padding)
    options = {"dilation": row.dilation, "layout": layout}
    if row.op == "avg":
        y = pk.avg_pool(x, *geometry, **options)
        if case.training:
            pk.avg_pool_grad(y, x.shape, *geometry, **options)
    elif not case.training:
        pk.max_pool(x, *geometry, **options)
    else:
        # What autograd runs. No public function returns the taps that it saves.
        source, pooling = (
            any_array("x", x),
            parse_geometry(x.shape, layout, None, *geometry, row.dilation, False),
        )
        forward = MinMaxPool(pooling, True, None, ("values",), source.order).for_training()
        y, taps = apply(forward, source)
        apply(
            forward.linearized().transpose(x.shape, case.dtype), any_array("dy", y), any_array("taps", taps)
        )
