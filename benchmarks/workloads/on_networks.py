"""Two PyTorch networks that are not bound by pooling."""

import functools

import torch

from ..models import MODELS, make_step
from . import Step
from .on_pytorch import eager_and_compiled, scaled


def run_network(name: str, trains: bool, compiles: bool, scale: float = 1) -> Step:
    torch.manual_seed(0)
    build, shape = MODELS[name]
    step = make_step(build(), torch.randn(scaled(shape, scale)), trains=trains, compiles=compiles)
    return lambda: [step()]


HEADING = f"Networks in PyTorch {torch.__version__}"
WORKLOADS = eager_and_compiled(
    {
        name + "_training" * trains: (
            f"{title} on {'x'.join(map(str, MODELS[name][1]))}, {'training' if trains else 'inference'}",
            functools.partial(run_network, name, trains),
        )
        for name, title in (("resnet50", "ResNet-50"), ("unet3d", "A 3-D U-Net"))
        for trains in (False, True)
    }
)
