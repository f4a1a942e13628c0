"""Layers with large results, with and without the recycling of their memory."""

import json
import os
import subprocess
import sys

from ..cases import Case, Row, load_rows
from ..libraries import POOLKIT
from ..markdown import factor, milliseconds, section
from ..tensors import inputs
from ..timing import median_seconds

CASES = [
    Case(row, "last", mode, "float32")
    for row in load_rows("cpu")
    for mode in {"resnet_stem": ["training"], "unet_down": ["training"], "edsr_upscale": ["forward"]}.get(
        row.name, []
    )
]


def without_and_with(module: str, *arguments: str) -> list:
    """What the module prints as JSON in a process that does not recycle, and in one that does."""
    command = [sys.executable, "-m", module, *arguments]
    return [
        json.loads(subprocess.check_output(command, env={**os.environ, "POOLKIT_RECYCLE_MIB": setting}))
        for setting in ("0", "")
    ]


def report(rows: list[Row]) -> str:
    lines = [
        [str(case), milliseconds(fresh), milliseconds(recycled), factor(fresh / recycled)]
        for case, fresh, recycled in zip(CASES, *without_and_with(__name__), strict=True)
    ]
    introduction = "Milliseconds for a call in a loop, with `POOLKIT_RECYCLE_MIB=0` and by default."
    return section("Time", introduction, ["Case", "Without", "With", "Speed-up"], lines)


if __name__ == "__main__":
    adapter = POOLKIT.open("cpu")
    print([median_seconds(adapter.prepare(case, *inputs(case))[0].call, 0.3) for case in CASES])
