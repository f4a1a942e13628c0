"""PyTorch, eager and compiled; the copy; and the handling of tensors that poolkit's adapter shares."""

from abc import abstractmethod
from collections.abc import Callable
from functools import cache, partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ..cases import Case, Row
from ..machine import usable_cores
from .adapter import GPU_FLUSH_BYTES, GPU_REPEATS, Adapter, Step

Layer = Callable[[Tensor], Tensor]


class TensorAdapter(Adapter):
    version = str(torch.__version__)

    def __init__(self, device: str) -> None:
        super().__init__(device)
        torch.set_num_threads(usable_cores())

    def hardware(self) -> str:
        if self.device == "cuda":
            return f"{torch.cuda.get_device_name()}, CUDA {torch.version.cuda}"
        return super().hardware()

    def load(self, samples: np.ndarray, batch: int) -> Tensor:
        chosen = torch.arange(batch, device=self.device) % len(samples)
        return torch.from_numpy(samples).to(self.device).index_select(0, chosen)

    def unload(self, case: Case, result: Tensor) -> Tensor:
        return result.detach().movedim(1, -1) if case.channels_last else result.detach()

    def time(self, step: Step, budget: float) -> list[float]:
        if self.device == "cpu":
            return super().time(step, budget)
        events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(GPU_REPEATS)]
        step.call()
        for start, end in events:
            _flushed().add_(1)
            start.record()
            step.call()
            end.record()
        torch.cuda.synchronize()
        return [start.elapsed_time(end) / 1000 for start, end in events]

    def release(self) -> None:
        if self.device == "cuda":
            torch.cuda.empty_cache()


class Copy(TensorAdapter):
    def prepare(self, case: Case, x: Tensor, dy: Tensor | None) -> list[Step]:
        # Four-byte elements whatever the dtype, so that the yardstick depends on the bytes alone.
        source = torch.empty(case.forward_bytes // 8, dtype=torch.int32, device=self.device)
        torch.arange(len(source), out=source)
        target = torch.empty_like(source)
        return [Step(lambda: (target.copy_(source),))]


class LayerAdapter(TensorAdapter):
    """A function of one tensor, differentiated by autograd."""

    @abstractmethod
    def layers(self, row: Row) -> list[Layer]: ...

    def prepare(self, case: Case, x: Tensor, dy: Tensor | None) -> list[Step]:
        # Set once, so that entering and leaving `no_grad` is not timed.
        torch.set_grad_enabled(case.training)
        x = channels_second(case, x)
        return [self._step(case, layer, x, dy) for layer in self.layers(case.row)]

    def _step(self, case: Case, layer: Layer, x: Tensor, dy: Tensor | None) -> Step:
        if dy is None:
            return Step(lambda: (layer(x),))

        x.requires_grad_()
        # In a network, the next layer hands back a gradient laid out like the output that it was given.
        upstream = torch.empty_like(layer(x)).copy_(channels_second(case, dy))

        def both_passes() -> tuple[Tensor, ...]:
            y = layer(x)
            return (y, *torch.autograd.grad(y, x, upstream))

        return Step(both_passes, self.saved_bytes_per_output(layer, x))

    def saved_bytes_per_output(self, layer: Layer, x: Tensor) -> float | None:
        return None


class Eager(LayerAdapter):
    def layers(self, row: Row) -> list[Layer]:
        if row.op == "depth_to_space":
            return [partial(functional.pixel_shuffle, upscale_factor=row.block)]
        if row.op == "space_to_depth":
            return [partial(functional.pixel_unshuffle, downscale_factor=row.block)]
        pool = getattr(functional, f"{row.op}_pool{row.rank}d")
        # Without padding both divisors are the same, and the default one compiles to a constant.
        options = {"dilation": row.dilation} if row.op == "max" else {"count_include_pad": row.padding == 0}
        layers = [partial(pool, kernel_size=row.window, stride=row.stride, padding=row.padding, **options)]
        if row.is_global_average:
            layers.append(partial(getattr(functional, f"adaptive_avg_pool{row.rank}d"), output_size=1))
        return layers


class Compiled(Eager):
    def layers(self, row: Row) -> list[Layer]:
        def compiled(layer: Layer) -> Layer:
            return torch.compile(lambda x: layer(x), fullgraph=True, dynamic=False)

        return [compiled(layer) for layer in super().layers(row)]

    def release(self) -> None:
        # Every case compiles the same lambda, which would soon reach the limit on recompilations.
        torch.compiler.reset()
        super().release()


@cache
def _flushed() -> Tensor:
    """What is written over to empty the GPU's cache. The adapters in one process share it."""
    return torch.zeros(GPU_FLUSH_BYTES // 4, dtype=torch.int32, device="cuda")


def channels_second(case: Case, tensor: Tensor) -> Tensor:
    """To PyTorch, channels-last is a matter of strides: the channels are still axis 1."""
    return tensor.movedim(-1, 1) if case.channels_last else tensor
