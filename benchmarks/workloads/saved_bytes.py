"""Count the bytes that PyTorch models save for their backward pass, with and without poolkit."""

import copy
import itertools

import torch
from torch import Tensor, nn

import poolkit.torch

from ..markdown import section
from ..models import MODELS


def plain_network() -> nn.Module:
    stages = [
        (nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(2))
        for inputs, outputs in itertools.pairwise((3, 32, 64, 128, 256))
    ]
    return nn.Sequential(*itertools.chain(*stages))


NETWORKS = {
    "Four stages of convolution, BatchNorm, ReLU and pool": (plain_network, (8, 3, 128, 128)),
    "ResNet-50": MODELS["resnet50"],
    "3-D U-Net": MODELS["unet3d"],
}


def saved_bytes(model: nn.Module, x: Tensor) -> int:
    """Each storage counts once, and the weights do not."""
    storages = {}

    def pack(saved: Tensor) -> Tensor:
        storages[saved.untyped_storage().data_ptr()] = saved.untyped_storage()
        return saved.detach()

    with torch.autograd.graph.saved_tensors_hooks(pack, lambda saved: saved):
        model.train()(x)
    weights = {weight.untyped_storage().data_ptr() for weight in model.state_dict().values()}
    return sum(storage.nbytes() for address, storage in storages.items() if address not in weights)


def main() -> None:
    rows = []
    for title, (build, shape) in NETWORKS.items():
        model, x = build(), torch.randn(shape)
        deferred = poolkit.torch.accelerate(copy.deepcopy(model), defer_relu=True)
        stock = saved_bytes(model, x)
        with poolkit.torch.enable():
            enabled = saved_bytes(model, x)
        sizes = [f"{size / 2**20:.1f}" for size in (stock, enabled, saved_bytes(deferred, x))]
        rows.append([title, "x".join(map(str, shape)), *sizes])
    header = ["Network", "Input", "PyTorch", "`enable()`", "`defer_relu=True`"]
    print(section("Saved for the backward pass", f"MiB, with PyTorch {torch.__version__}.", header, rows))


if __name__ == "__main__":
    main()
