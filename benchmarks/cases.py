"""What is measured: the rows of workloads.toml, and the cases that they expand to."""

import math
import tomllib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

LAYOUTS = ("first", "last")
MODES = {"forward": "Forward", "training": "Forward + backward"}


@dataclass(frozen=True)
class Row:
    """One layer on one device. `shape` is (channels, *spatial)."""

    name: str
    op: str
    shape: tuple[int, ...]
    batch: int
    window: int = 1
    stride: int = 1
    padding: int = 0
    dilation: int = 1
    block: int = 1

    @property
    def rank(self) -> int:
        return len(self.shape) - 1

    @property
    def span(self) -> int:
        return (self.window - 1) * self.dilation + 1

    @property
    def taps(self) -> int:
        return self.window**self.rank

    @property
    def moves_blocks(self) -> bool:
        return self.op in ("depth_to_space", "space_to_depth")

    @property
    def is_global_average(self) -> bool:
        """Most peers have a faster spelling for this than a window that covers everything."""
        return self.op == "avg" and self.padding == 0 and set(self.shape[1:]) == {self.window}

    @property
    def output_shape(self) -> tuple[int, ...]:
        channels, *extents = self.shape
        if self.op == "depth_to_space":
            return (channels // self.block**self.rank, *(extent * self.block for extent in extents))
        if self.op == "space_to_depth":
            return (channels * self.block**self.rank, *(extent // self.block for extent in extents))
        return (channels, *((extent + 2 * self.padding - self.span) // self.stride + 1 for extent in extents))


@dataclass(frozen=True)
class Case:
    """A row with its channels first or last, forward alone or with its backward pass."""

    row: Row
    layout: str
    mode: str
    dtype: str

    @property
    def channels_last(self) -> bool:
        return self.layout == "last"

    @property
    def training(self) -> bool:
        return self.mode == "training"

    @property
    def forward_bytes(self) -> int:
        """The least that the forward pass can move: its input and its output, once each."""
        elements = math.prod(self.row.shape) + math.prod(self.row.output_shape)
        return self.row.batch * elements * np.dtype(self.dtype).itemsize

    def __str__(self) -> str:
        return f"{self.row.name}, channels-{self.layout}, {MODES[self.mode].lower()}"


def load_rows(device: str, file: str = "workloads.toml") -> list[Row]:
    table = tomllib.loads((Path(__file__).parent / file).read_text())
    batch_key = "cpu" if device == "cpu" else "gpu"
    return [
        Row(name, **{**fields, "shape": tuple(fields["shape"]), "batch": fields["batch"][batch_key]})
        for name, fields in table.items()
    ]
