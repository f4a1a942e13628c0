"""A whole model's peak memory, with and without the recycling of large results. Linux only."""

import math
import resource
import sys

from ..cases import Row
from ..markdown import section
from .recycling import without_and_with

STEPS = 3
MODELS = {"resnet50": "ResNet-50", "unet3d": "3-D U-Net"}


def report(rows: list[Row]) -> str:
    lines = [
        [title, mode, *(f"{peak / 1024:.0f}" for peak in without_and_with(__name__, name, mode))]
        for name, title in MODELS.items()
        for mode in ("inference", "training")
    ]
    introduction = (
        f"The process's peak of resident memory in MiB, over {STEPS} steps of the accelerated models of "
        "`benchmarks/models.py`. Buffers are kept however long a step takes, which is the worst case."
    )
    return section("Peak memory", introduction, ["Model", "Step", "Without", "With"], lines)


def _peak_kibibytes(name: str, mode: str) -> int:
    import torch

    import poolkit.torch
    from poolkit._backends import recycling

    from .. import models

    recycling._IDLE_SECONDS = math.inf
    build, shape = models.MODELS[name]
    model = poolkit.torch.accelerate(build())
    step = models.make_step(model, torch.randn(shape), trains=mode == "training", compiles=False)
    for _ in range(STEPS):
        step()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


if __name__ == "__main__":
    print(_peak_kibibytes(*sys.argv[1:]))
