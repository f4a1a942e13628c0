"""What importing, compiling and planning cost, each time in a new process."""

import os
import statistics
import subprocess
import sys
import tempfile

from ..cases import Row
from ..markdown import section, table

PROCESSES = 3

IMAGES = """
import numpy as np
import poolkit as pk
random = np.random.default_rng(0)
images = [random.integers(256, size=(*random.integers(200, 700, 2), 3), dtype=np.uint8) for _ in range(200)]
"""

STEM = "pk.max_pool(x, 3, 2, 1, layout='NCHW')"

# By name: what is done beforehand, and what is timed.
PROGRAMS = {
    "Import of NumPy alone": ("", "import numpy"),
    "Import, NumPy's included": ("", "import poolkit"),
    "First max 3x3 stride 2, NumPy": (
        "import numpy as np, poolkit as pk\nx = np.zeros((1, 64, 112, 112), np.float32)",
        STEM,
    ),
    "The same and its gradient, PyTorch": (
        "import torch, poolkit as pk\nx = torch.zeros(1, 64, 112, 112, requires_grad=True)\n"
        "x.sum().backward()",
        f"{STEM}.sum().backward()",
    ),
    "The same, forward, JAX": (
        "import jax, poolkit as pk\nx = jax.numpy.zeros((1, 64, 112, 112)).block_until_ready()",
        f"{STEM}.block_until_ready()",
    ),
    "First median 7x7, NumPy": (
        "import numpy as np, poolkit as pk\nx = np.zeros((256, 256), np.float32)",
        "pk.median_pool(x, 7, 1, 'same')",
    ),
    "200 RGB images of different sizes, max 3x3 stride 2": (
        IMAGES,
        "for image in images: pk.max_pool(image, 3, 2, 'same', layout='HWC')",
    ),
    "200 RGB images of different sizes, mean 2x2": (
        IMAGES,
        "for image in images: pk.avg_pool(image, 2, ceil_mode=True, layout='HWC')",
    ),
}

# Prints how much longer the first call on a shape takes than the second, in the median.
NEW_SHAPES = """
import statistics, time, numpy as np, poolkit as pk
pk.set_num_threads(1)
def seconds(x):
    start = time.perf_counter()
    {}
    return time.perf_counter() - start
shapes = np.random.default_rng(0).integers([1, 4, 20, 20], [4, 16, 80, 80], (400, 4))
print(statistics.median(seconds(x := np.ones(shape, np.float32)) - seconds(x) for shape in shapes))
"""

POOLS = {
    "Max 3x3 stride 2": STEM,
    "Adaptive mean to 6x6": "pk.adaptive_avg_pool(x, 6, layout='NCHW')",
    "Global mean": "pk.avg_pool(x, x.shape[2:], layout='NCHW')",
}


def report(rows: list[Row]) -> str:
    lines = [
        [name, *(f"{each:.2f}" for each in _cold_and_warm(*program))] for name, program in PROGRAMS.items()
    ]
    introduction = f"Seconds, the median of {PROCESSES} new processes. A like process warms the disk cache."
    first_calls = section("First calls", introduction, ["Work", "Empty cache", "Warm cache"], lines)
    lines = [[name, f"{1e3 * _printed(NEW_SHAPES.format(pool)):.2f}"] for name, pool in POOLS.items()]
    introduction = "How much longer a call takes because its shape is new: the median over 400 shapes."
    return "\n\n".join([first_calls, introduction, table(["Pool", "Milliseconds"], lines)])


def _cold_and_warm(setup: str, timed: str) -> list[float]:
    program = (
        f"import time\n{setup}\nstart = time.perf_counter()\n{timed}\nprint(time.perf_counter() - start)"
    )
    pairs = []
    for _ in range(PROCESSES):
        with tempfile.TemporaryDirectory() as folder:
            pairs.append([_printed(program, POOLKIT_CACHE_DIR=folder) for _ in range(2)])
    return [statistics.median(times) for times in zip(*pairs, strict=True)]


def _printed(program: str, **settings: str) -> float:
    return float(subprocess.check_output([sys.executable, "-c", program], env=os.environ | settings))
