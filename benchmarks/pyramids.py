"""Time pyramids of means and modes beside tinybrain, OpenCV and scikit-image: python -m benchmarks.pyramids

Every result is checked first. The peers round and break ties in their own ways, so the check allows for that.
"""

import argparse
import statistics
from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np
import tinybrain
from skimage.measure import block_reduce

import poolkit as pk

from . import manual
from .driver import ROUNDS
from .machine import OtherLoad, load_warning, usable_cores
from .markdown import factor, milliseconds, section
from .timing import median_seconds

SHAPES = {2: (4096, 4096), 3: (256, 256, 256)}
PEERS = ("tinybrain", "OpenCV", "scikit-image")


class Case(NamedTuple):
    reduce: str
    dtype: str
    rank: int
    levels: int


CASES = [
    Case(reduce, dtype, rank, levels)
    for reduce, dtype in (("avg", "uint8"), ("avg", "uint16"), ("mode", "uint32"))
    for rank in SHAPES
    for levels in (1, 4)
]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.pyramids", description=__doc__)
    parser.add_argument("--threads", type=int, default=usable_cores(), help="for poolkit and OpenCV")
    parser.add_argument("--write", action="store_true", help="put the table in the manual")
    options, load = parser.parse_args(), OtherLoad()
    pk.set_num_threads(options.threads)
    cv2.setNumThreads(options.threads)
    header = ["Case", "Levels", "poolkit", *PEERS, "Fastest peer / poolkit", "scikit-image / poolkit"]
    introduction = (
        f"Median milliseconds, over rounds in which the libraries take turns. poolkit and OpenCV have "
        f"{options.threads} threads, and the others one."
    )
    text = section("Speed", introduction, header, [_row(case) for case in CASES])
    page = manual.DASK if options.write else None
    manual.publish(page, "pyramids", text, "pyramids", load_warning(load.cores()))


def _row(case: Case) -> list[str]:
    x = _sample(case)
    builders = _builders(case, x)
    for name, build in builders.items():
        _check(name, case, x, build())
    rounds = [{name: median_seconds(build, 0.05) for name, build in builders.items()} for _ in range(ROUNDS)]
    seconds = {name: statistics.median(each[name] for each in rounds) for name in builders}
    ours, fastest = seconds["poolkit"], min(seconds[name] for name in PEERS if name in seconds)
    return [
        f"{case.dtype} {case.reduce}, {'x'.join('2' * case.rank)}",
        str(case.levels),
        *(milliseconds(seconds.get(name)) for name in ("poolkit", *PEERS)),
        factor(fastest / ours),
        factor(seconds["scikit-image"] / ours) if "scikit-image" in seconds else "",
    ]


def _sample(case: Case) -> np.ndarray:
    generator, shape = np.random.default_rng(0), SHAPES[case.rank]
    if case.reduce == "avg":
        return generator.integers(0, np.iinfo(case.dtype).max, shape, case.dtype, endpoint=True)
    # Segments 11 elements across. Noise would defeat the branches of tinybrain's mode, as real labels do not.
    segments = generator.integers(1, 2**31, [extent // 11 + 1 for extent in shape], case.dtype)
    return segments[np.ix_(*(np.arange(extent) // 11 for extent in shape))]


def _builders(case: Case, x: np.ndarray) -> dict[str, Callable[[], list[np.ndarray]]]:
    window = (2,) * case.rank
    downsample = (
        tinybrain.downsample_with_averaging if case.reduce == "avg" else tinybrain.downsample_segmentation
    )
    # tinybrain's fast paths take four axes in Fortran order, which the transpose has without a copy.
    fortran = x.T.reshape(*x.shape, *[1] * (4 - case.rank), order="F")

    def level_by_level(halve: Callable[[np.ndarray], np.ndarray]) -> list[np.ndarray]:
        levels = [x]
        for _ in range(case.levels):
            levels.append(halve(levels[-1]))
        return levels[1:]

    builders = {
        "poolkit": lambda: pk.pyramid(x, window, reduce=case.reduce, levels=case.levels),
        "tinybrain": lambda: [
            level.squeeze().T for level in downsample(fortran, (*window, 1, 1)[:4], num_mips=case.levels)
        ],
    }
    if case.reduce == "avg":
        builders["scikit-image"] = lambda: level_by_level(
            lambda x: block_reduce(x, 2, np.mean).astype(x.dtype)
        )
    if case.reduce == "avg" and case.rank == 2:
        builders["OpenCV"] = lambda: level_by_level(
            lambda x: cv2.resize(x, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        )
    return builders


def _check(name: str, case: Case, x: np.ndarray, levels: list[np.ndarray]) -> None:
    exact = x
    for number, level in enumerate(levels, start=1):
        corners = np.ndindex((2,) * case.rank)
        taps = [exact[tuple(slice(start, None, 2) for start in corner)] for corner in corners]
        if case.reduce == "avg":
            exact = sum(tap.astype(np.float64) for tap in taps) / len(taps)
            is_right = abs(level - exact) <= (0.5 if name == "poolkit" else number)
        else:
            exact, is_right = level, sum(level == tap for tap in taps) > 0
        if len(levels) != case.levels or level.dtype != x.dtype or not is_right.all():
            raise SystemExit(f"{name} gives a wrong level {number} for {case}")


if __name__ == "__main__":
    main()
