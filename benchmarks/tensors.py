"""Random inputs for the benchmarks that run in one process."""

import math

import torch

from .cases import Case


def random_tensor(shape: tuple[int, ...], dtype: str, device: str = "cpu") -> torch.Tensor:
    # Drawing every element would take longer than the timing. A prime period lines up with no row.
    period = torch.rand(min(math.prod(shape), 1_000_003), generator=torch.Generator().manual_seed(0))
    period = (period * (1 if "float" in dtype else 127)).to(device, getattr(torch, dtype))
    return period.repeat(-(-math.prod(shape) // len(period)))[: math.prod(shape)].view(shape)


def inputs(case: Case, device: str = "cpu") -> tuple[torch.Tensor, torch.Tensor | None]:
    """x, and dy when training, with their axes in memory order as an adapter takes them."""

    def batch_of(channels: int, *extents: int) -> torch.Tensor:
        sample = (*extents, channels) if case.channels_last else (channels, *extents)
        return random_tensor((case.row.batch, *sample), case.dtype, device)

    return batch_of(*case.row.shape), batch_of(*case.row.output_shape) if case.training else None
