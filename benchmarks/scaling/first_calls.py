"""What importing and compiling cost, each time in a new process."""

import statistics
import subprocess
import sys

from ..cases import Row
from ..markdown import section

PROCESSES = 3

IMAGES = """
import numpy as np
import poolkit as pk
random = np.random.default_rng(0)
images = [random.integers(256, size=(*random.integers(200, 700, 2), 3), dtype=np.uint8) for _ in range(200)]
"""

# By name: what is done beforehand, and what is timed.
PROGRAMS = {
    "Import of NumPy alone": ("", "import numpy"),
    "Import, NumPy's included": ("", "import poolkit"),
    "Import and a first call": (
        "",
        "import numpy as np, poolkit as pk\n"
        "pk.max_pool(np.zeros((1, 64, 112, 112), np.float32), 3, 2, 1, layout='NCHW')",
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


def report(rows: list[Row]) -> str:
    lines = [[name, f"{_seconds(*program):.2f}"] for name, program in PROGRAMS.items()]
    introduction = f"The median of {PROCESSES} new processes, compilation included."
    return section("First calls", introduction, ["Work", "Seconds"], lines)


def _seconds(setup: str, timed: str) -> float:
    program = (
        f"import time\n{setup}\nstart = time.perf_counter()\n{timed}\nprint(time.perf_counter() - start)"
    )
    command = [sys.executable, "-c", program]
    return statistics.median(float(subprocess.check_output(command)) for _ in range(PROCESSES))
