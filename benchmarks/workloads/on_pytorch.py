"""PyTorch code that is bound by pooling."""

import functools
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from . import Step, Workload


def peaks(heat: Tensor) -> Tensor:
    """Keypoint detectors keep each score that is the highest of its neighbourhood."""
    return heat * (functional.max_pool2d(heat, 11, stride=1, padding=5) == heat)


def soft_skeleton(volume: Tensor, iterations: int = 5) -> Tensor:
    """What an opening removes from each successive erosion, as in centre-line losses for vessels."""

    def erode(x: Tensor) -> Tensor:
        return -functional.max_pool3d(-x, 3, 1, 1)

    def ridge(x: Tensor) -> Tensor:
        return functional.relu(x - functional.max_pool3d(erode(x), 3, 1, 1))

    skeleton = ridge(volume)
    for _ in range(iterations):
        volume = erode(volume)
        found = ridge(volume)
        skeleton = skeleton + functional.relu(found - skeleton * found)
    return skeleton


def skeleton_loss(logits: Tensor, truth: Tensor) -> Tensor:
    predicted = logits.sigmoid()
    ours, theirs = soft_skeleton(predicted), soft_skeleton(truth)
    precision = ((ours * truth).sum() + 1) / (ours.sum() + 1)
    recall = ((theirs * predicted).sum() + 1) / (theirs.sum() + 1)
    return 1 - 2 * precision * recall / (precision + recall)


def boundary_loss(logits: Tensor, mask: Tensor) -> Tensor:
    """Cross-entropy that weighs a pixel by how much it differs from its 31x31 neighbourhood."""
    weight = 1 + 5 * (functional.avg_pool2d(mask, 31, stride=1, padding=15) - mask).abs()
    return functional.binary_cross_entropy_with_logits(logits, mask, weight)


def similarity_loss(x: Tensor, y: Tensor) -> Tensor:
    """SSIM from the local means and variances of 7x7 windows."""
    mean = functools.partial(functional.avg_pool2d, kernel_size=7, stride=1)
    mean_x, mean_y = mean(x), mean(y)
    variances = mean(x * x) - mean_x**2 + mean(y * y) - mean_y**2
    covariance = mean(x * y) - mean_x * mean_y
    brightness = (2 * mean_x * mean_y + 1e-4) / (mean_x**2 + mean_y**2 + 1e-4)
    return 1 - (brightness * (2 * covariance + 9e-4) / (variances + 9e-4)).mean()


def scaled(shape: tuple[int, ...], scale: float) -> tuple[int, ...]:
    return (max(round(shape[0] * scale), 1), *shape[1:])


def find_peaks(compiles: bool, scale: float = 1) -> Step:
    torch.manual_seed(0)
    heat = torch.rand(scaled((8, 17, 128, 128), scale))
    find = torch.compile(peaks) if compiles else peaks
    return lambda: [find(heat)]


def train(
    loss: Callable[[Tensor, Tensor], Tensor], shape: tuple[int, ...], compiles: bool, scale: float = 1
) -> Step:
    torch.manual_seed(0)
    shape = scaled(shape, scale)
    x, target = torch.rand(shape, requires_grad=True), torch.rand(shape).round()
    loss = torch.compile(loss) if compiles else loss

    def step() -> list[Tensor]:
        value = loss(x, target)
        return [value.detach(), *torch.autograd.grad(value, x)]

    return step


_BUILDERS = {
    "peaks": ("Peaks of 8x17x128x128 heat maps by an 11x11 max pool", find_peaks),
    "skeleton": (
        "Soft-skeleton loss of 2x1x64x64x64 by 3x3x3 pools, with backward",
        functools.partial(train, skeleton_loss, (2, 1, 64, 64, 64)),
    ),
    "boundary": (
        "Boundary-weighted loss of 8x1x352x352 by a 31x31 mean, with backward",
        functools.partial(train, boundary_loss, (8, 1, 352, 352)),
    ),
    "similarity": (
        "SSIM loss of 4x3x256x256 by 7x7 means, with backward",
        functools.partial(train, similarity_loss, (4, 3, 256, 256)),
    ),
}


def eager_and_compiled(builders: dict[str, tuple[str, Callable[..., Step]]]) -> dict[str, Workload]:
    return {
        name + "_compiled" * compiles: Workload(
            "The same, compiled" if compiles else title, functools.partial(build, compiles)
        )
        for name, (title, build) in builders.items()
        for compiles in (False, True)
    }


HEADING = f"PyTorch {torch.__version__}"
WORKLOADS = eager_and_compiled(_BUILDERS)
