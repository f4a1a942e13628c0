"""Time whole PyTorch models, and measure their peak memory, before and after `poolkit.torch.accelerate`.

Run it as `python -m benchmarks.models`. Peak memory is the most that PyTorch's allocator holds during one
step, beyond what it held before: activations, gradients and scratch space, but not the weights.
"""

import argparse
import copy
import itertools
import statistics
import time
from collections.abc import Callable

import torch
from torch import Tensor, nn

import poolkit.torch

from . import manual
from .machine import OtherLoad, load_warning
from .markdown import section
from .timing import elapsed

RESNET = "microsoft/resnet-50"


class ResNet50(nn.Module):
    """The pretrained classifier, from images to logits."""

    def __init__(self) -> None:
        from transformers import ResNetForImageClassification

        super().__init__()
        self.network = ResNetForImageClassification.from_pretrained(RESNET)

    def forward(self, images: Tensor) -> Tensor:
        return self.network(images).logits


class UNet3d(nn.Module):
    """Two levels of max pooling down, and of transposed convolutions up."""

    def __init__(self, width: int = 8) -> None:
        super().__init__()
        widths = (width, 2 * width)
        self.encoders = nn.ModuleList([_block(1, width), _block(width, 2 * width)])
        self.pool = nn.MaxPool3d(2)
        self.bottom = _block(2 * width, 4 * width)
        self.upsamplers = nn.ModuleList(nn.ConvTranspose3d(2 * each, each, 2, 2) for each in reversed(widths))
        self.decoders = nn.ModuleList(_block(2 * each, each) for each in reversed(widths))
        self.head = nn.Conv3d(width, 1, 1)

    def forward(self, x: Tensor) -> Tensor:
        skips = []
        for encoder in self.encoders:
            skips.append(encoder(x))
            x = self.pool(skips[-1])
        x = self.bottom(x)
        for upsampler, decoder in zip(self.upsamplers, self.decoders, strict=True):
            x = decoder(torch.cat([skips.pop(), upsampler(x)], dim=1))
        return self.head(x)


def _block(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Conv3d(inputs, outputs, 3, padding=1), nn.ReLU(inplace=True))


MODELS = {"resnet50": (ResNet50, (4, 3, 224, 224)), "unet3d": (UNet3d, (2, 1, 64, 64, 64))}


def make_step(model: nn.Module, x: Tensor, *, trains: bool, compiles: bool) -> Callable[[], Tensor]:
    model.train(trains)
    forward = torch.compile(model, fullgraph=True) if compiles else model

    def step() -> Tensor:
        with torch.set_grad_enabled(trains):
            y = forward(x)
        if trains:
            y.square().mean().backward()
            model.zero_grad()
        if x.is_cuda:
            torch.cuda.synchronize()
        return y.detach()

    return step


def peak_bytes(step: Callable[[], Tensor], device: str) -> int:
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        step()
        return torch.cuda.max_memory_allocated() - before
    time.sleep(2)  # The profiler would not see results that take recycled memory.
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True) as run:
        step()
    events = [event for event in run.profiler.kineto_results.events() if event.name() == "[memory]"]
    events.sort(key=lambda event: event.start_ns())
    return max(itertools.accumulate(event.nbytes() for event in events))


def measure(name: str, mode: str, execution: str, options: argparse.Namespace) -> list[str]:
    torch.manual_seed(0)
    torch.compiler.reset()
    build, shape = MODELS[name]
    original, x = build().to(options.device), torch.randn(shape, device=options.device)
    models = (original, poolkit.torch.accelerate(copy.deepcopy(original)))
    steps = [
        make_step(model, x, trains=mode == "training", compiles=execution == "compiled") for model in models
    ]
    torch.testing.assert_close(steps[1](), steps[0](), rtol=1e-3, atol=1e-3)

    # Taking turns spreads any drift in the machine's speed over both.
    rounds = [[elapsed(step) for step in steps] for _ in range(options.rounds + 1)][1:]
    before, after = (statistics.median(times) * 1e3 for times in zip(*rounds, strict=True))
    peaks = [f"{peak_bytes(step, options.device) / 2**20:.0f}" for step in steps]
    return [name, mode, execution, f"{before:.0f}", f"{after:.0f}", f"{before / after:.2f}", *peaks]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.models", description=__doc__)
    choices = {"model": list(MODELS), "mode": ["inference", "training"], "execution": ["eager", "compiled"]}
    for option, values in choices.items():
        parser.add_argument(f"--{option}", nargs="+", choices=values, default=values)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--rounds", type=int, default=9, help="timed steps of each version")
    parser.add_argument("--write", action="store_true", help="put the table in the manual")
    options, load = parser.parse_args(), OtherLoad()
    if options.write and any(set(getattr(options, name)) != set(values) for name, values in choices.items()):
        parser.error("--write needs every model, mode and execution")

    header = ["Model", "Step", "Execution", "Before, ms", "After, ms", "Speed", "Before, MiB", "After, MiB"]
    cases = itertools.product(options.model, options.mode, options.execution)
    rows = [measure(*case, options) for case in cases]
    device = torch.cuda.get_device_name() if options.device == "cuda" else "the CPU"
    introduction = (
        f"PyTorch {torch.__version__} on {device}. Medians of {options.rounds} steps, taken by turns."
    )
    text = section("Time and memory", introduction, header, rows)
    manual.publish(
        manual.PYTORCH if options.write else None, "models", text, "models", load_warning(load.cores())
    )


if __name__ == "__main__":
    main()
