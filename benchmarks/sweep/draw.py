"""Random cases that resemble real layers and image jobs, odd extents and channel counts included."""

import math
from dataclasses import replace
from random import Random

import ml_dtypes  # noqa: F401  (It gives NumPy the name "bfloat16".)

from ..cases import LAYOUTS, Case, Row

# Each choice with its weight.
OPERATIONS = {"max": 9, "avg": 6, "global": 1, "depth_to_space": 2, "space_to_depth": 2}
DTYPES = {"float32": 8, "float16": 3, "bfloat16": 3, "float64": 1, "uint8": 3, "int8": 1, "uint16": 1}
RANKS = {1: 1, 2: 7, 3: 2}
BLOCKS = {2: 6, 3: 2, 4: 2, 8: 1}
WINDOWS_AND_STRIDES = {
    1: {(2, 2): 3, (3, 1): 1, (3, 2): 2, (4, 4): 2, (5, 1): 1, (5, 3): 1, (8, 8): 1, (16, 4): 1, (25, 1): 1},
    2: {(2, 2): 7, (3, 2): 6, (3, 1): 5, (2, 1): 1, (3, 3): 2, (4, 4): 2, (4, 2): 1, (5, 1): 2, (5, 2): 1}
    | {(5, 3): 1, (7, 1): 1, (7, 2): 1, (8, 8): 1, (9, 1): 1, (13, 1): 1, (16, 16): 1},
    3: {(2, 2): 5, (3, 2): 3, (3, 1): 2, (3, 3): 1, (4, 4): 1},
}
CHANNELS = (1, 1, 2, 3, 3, 4, 5, 8, 12, 16, 17, 21, 24, 32, 40, 48, 64, 64, 67, 96, 128, 144, 255, 256, 512)
EXTENTS = {1: (100, 50_000), 2: (7, 1500), 3: (8, 160)}

# Large enough that the kernel outweighs the call, and small enough for hundreds of cases in two minutes.
BYTES = {"cpu": (2**21, 2**24), "cuda": (2**25, 2**29)}
MOST_TAPS_READ = {"cpu": 10**8, "cuda": 10**10}


def draw_case(seed: int, number: int, device: str) -> Case:
    random = Random(f"{seed}/{number}")
    operation, dtype = _weighted(random, OPERATIONS), _weighted(random, DTYPES)
    mode = "training" if "float" in dtype and random.random() < 0.35 else "forward"
    layout, wanted_bytes = random.choice(LAYOUTS), between(random, *BYTES[device])
    while True:
        row = _draw_row(random, str(number), operation)
        batch = round(wanted_bytes / Case(row, layout, mode, dtype).forward_bytes)
        if 0 < batch * math.prod(row.output_shape) * row.taps <= MOST_TAPS_READ[device]:
            return Case(replace(row, batch=batch), layout, mode, dtype)


def _draw_row(random: Random, name: str, operation: str) -> Row:
    channels = random.choice(CHANNELS)
    if operation == "global":
        side = between(random, 4, 64)
        return Row(name, "avg", (channels, side, side), 1, window=side, stride=side)
    if operation in ("depth_to_space", "space_to_depth"):
        block, extents = _weighted(random, BLOCKS), _draw_extents(random, 2, least=1)
        if operation == "depth_to_space":
            return Row(name, operation, (channels * block**2, *extents), 1, block=block)
        return Row(name, operation, (channels, *(extent * block for extent in extents)), 1, block=block)

    rank = _weighted(random, RANKS)
    window, stride = _weighted(random, WINDOWS_AND_STRIDES[rank])
    padding = (window - 1) // 2 if window > stride and random.random() < 0.7 else 0
    dilation = 2 if operation == "max" and window > stride and random.random() < 0.1 else 1
    extents = _draw_extents(random, rank, least=window * dilation)
    return Row(name, operation, (channels, *extents), 1, window, stride, padding, dilation)


def _draw_extents(random: Random, rank: int, least: int) -> list[int]:
    side = between(random, *EXTENTS[rank])
    is_square = random.random() < 0.5
    return [max(least, side if is_square else round(side * random.uniform(0.6, 1.4))) for _ in range(rank)]


def between(random: Random, low: int, high: int) -> int:
    """Evenly on a logarithmic scale."""
    return round(low * (high / low) ** random.random())


def _weighted(random: Random, weights: dict):
    return random.choices(list(weights), list(weights.values()))[0]


def describe(case: Case) -> str:
    row = case.row
    geometry = f"window {row.window} stride {row.stride}" + f" padding {row.padding}" * (row.padding > 0)
    geometry += f" dilation {row.dilation}" * (row.dilation > 1)
    shape = "x".join(map(str, (row.batch, *row.shape)))
    call = f"{row.op} {f'block {row.block}' if row.moves_blocks else geometry}"
    return f"{call}, {case.dtype} {shape} {case.layout}" + ", with backward" * case.training
