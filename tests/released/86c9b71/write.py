"""Wrote the files beside it, with commit 86c9b71. Together the programs call every operator it had."""

import io
import math
import pickle
import zipfile
from pathlib import Path

import torch
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx

import poolkit as pk
import poolkit.torch
from released import outcomes

HERE = Path(__file__).parent

PLANES = {"layout": "NCHW"}


class Forward(nn.Module):
    def forward(self, x):
        y, indices = pk.max_pool(x, 2, return_indices=True, **PLANES)
        keep, labels = x > 0, x.long()
        return (
            pk.min_pool(x, 3, 2, 1, where=keep, nodata=-9.0, min_count=3, boundary="reflect", **PLANES),
            pk.avg_pool(x, 3, 2, 1, nodata=math.nan, boundary=("wrap", 0.5), **PLANES),
            pk.sum_pool(x, 2, where=keep, min_count=0, **PLANES),
            # Some of these windows are empty, and give 0.
            pk.avg_pool(labels, 2, where=x > 1, **PLANES),
            pk.mode_pool(labels, 3, 2, 1, where=x > 1, boundary=(7, "edge"), ties="first", **PLANES),
            pk.adaptive_max_pool(x, 4, **PLANES),
            pk.lp_pool(x, 2, p=3, **PLANES),
            pk.var_pool(x, 3, ddof=1, where=x > -3, **PLANES),
            pk.std_pool(x, 3, 2, 1, boundary="symmetric", **PLANES),
            pk.median_pool(x, 3, where=x > -3, **PLANES),
            pk.quantile_pool(x, 2, q=0.7, method="higher", **PLANES),
            pk.max_unpool(y, indices, 6, **PLANES),
            pk.max_pool_grad_grad(x, x * x, 2, **PLANES),
            pk.max_pool_grad_grad_from_indices(x * x, indices, **PLANES),
            pk.avg_pool_grad(y, 6, 2, **PLANES),
            pk.space_to_depth(x, 2, **PLANES),
        )


def gradient(x):
    x = x.detach().requires_grad_()
    return torch.autograd.grad(sum(y.square().sum() for y in Forward()(x) if y.is_floating_point()), x)[0]


def median_gradient(x):
    """That commit computed this wrongly, but stored the right program for it."""
    x = x.detach().requires_grad_()
    return torch.autograd.grad(pk.median_pool(x, 5, 1, "same").square().sum(), x)[0]


def modules():
    """The drop-ins, and PyTorch's own modules after `accelerate`."""
    drop_ins = poolkit.torch
    accelerated = drop_ins.accelerate(nn.Sequential(nn.ReLU(), nn.MaxPool2d(2, 1)), defer_relu=True)
    return nn.Sequential(accelerated, drop_ins.LPPool2d(2, 2, 1), drop_ins.AdaptiveAvgPool2d(3))


def exported(module, x):
    """Stack traces are left out, since they hold the paths of the machine."""
    program, file = torch.export.export(module, (x,)), io.BytesIO()
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)
    torch.export.save(program, file)
    return file


def traced(module, x):
    return io.BytesIO(torch.jit.trace(module, x, check_trace=False).save_to_buffer())


def save(file, name):
    """Compresses an archive, and leaves out its debug records, which hold the paths of the machine."""
    with zipfile.ZipFile(file) as whole, zipfile.ZipFile(HERE / name, "w", zipfile.ZIP_DEFLATED) as archive:
        for member in whole.namelist():
            if not member.endswith(".debug_pkl"):
                archive.writestr(member, whole.read(member))


if __name__ == "__main__":
    x = torch.randn(1, 2, 6, 6, generator=torch.Generator().manual_seed(0)) * 2
    backward = make_fx(gradient)(x)
    for module, suffix in ((Forward(), ""), (backward, "_backward")):
        save(exported(module, x), f"exported{suffix}.pt2")
        save(traced(module, x), f"traced{suffix}.pt")
    plane = torch.rand(12, 12)
    save(exported(make_fx(median_gradient)(plane), plane), "exported_median_backward.pt2")
    (HERE / "modules.pickle").write_bytes(pickle.dumps(modules()))
    expected = {"x": x, "operators": outcomes(Forward(), x), "modules": outcomes(modules(), x)}
    torch.save(expected, HERE / "expected.pt")
