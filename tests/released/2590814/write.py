"""Wrote the files beside it, with commit 2590814.

The trace has had its debug records removed, which hold the paths of the machine that wrote it.
"""

import math
import pickle
from pathlib import Path

import torch
from torch import nn

import poolkit as pk
import poolkit.torch
from released import outcomes

HERE = Path(__file__).parent


class EveryOperator(nn.Module):
    def forward(self, x):
        y, indices = pk.max_pool(x, 2, layout="NCHW", return_indices=True)
        return (
            pk.min_pool(x, 3, 2, "same", layout="NCHW", nodata=math.nan),
            pk.avg_pool(x, 3, 2, 1, layout="NCHW", count_include_pad=True, ceil_mode=True),
            pk.adaptive_avg_pool(x, 3, layout="NCHW"),
            pk.lp_pool(x, 2, layout="NCHW", p=3),
            pk.mode_pool(x.long(), 2, layout="NCHW", nodata=0),
            pk.max_unpool(y, indices, 4, layout="NCHW"),
            pk.max_pool_grad(x, y, 2, layout="NCHW"),
            pk.max_pool_grad_grad(x, x * x, 2, layout="NCHW"),
            pk.max_pool_grad_grad_from_indices(x * x, indices, layout="NCHW"),
            pk.avg_pool_grad(y, 4, 2, layout="NCHW"),
            pk.space_to_depth(x, 2, layout="NCHW"),
        )


def modules():
    drop_ins = poolkit.torch
    return nn.Sequential(
        drop_ins.MaxPool2d(2, 1), drop_ins.PixelUnshuffle(3), drop_ins.AvgPool2d(1), drop_ins.PixelShuffle(3)
    )


if __name__ == "__main__":
    x = torch.randn(1, 2, 4, 4, generator=torch.Generator().manual_seed(0)) * 2
    program = torch.export.export(EveryOperator(), (x,))
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # It holds the paths of the machine that wrote it.
    torch.export.save(program, HERE / "exported.pt2")
    torch.jit.trace(EveryOperator(), x).save(HERE / "traced.pt")
    (HERE / "modules.pickle").write_bytes(pickle.dumps(modules()))
    expected = {"x": x, "operators": outcomes(EveryOperator(), x), "modules": outcomes(modules(), x)}
    torch.save(expected, HERE / "expected.pt")
