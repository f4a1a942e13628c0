"""Peak memory of the Zarr example, on volumes above its workers' limit: python -m benchmarks.out_of_core

The volume is uint16 in compressed chunks. Its contents repeat, so that it takes little disk space and little
time to write; the workers still decompress, pool and store every element.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import zarr
from distributed import Client

import poolkit as pk
from examples.zarr_pyramid import local_cluster, write_pyramid

from .machine import describe_processor
from .markdown import section

WORKERS, WORKER_MEBIBYTES, LEVELS = 2, 384, 4
CHUNK = (128, 256, 256)
SLAB = (128, 2048, 2048)  # 1 GiB


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.out_of_core", description=__doc__)
    parser.add_argument("--gibibytes", type=int, nargs="+", default=[3, 30], help="the volumes' sizes")
    rows = [_row(gibibytes) for gibibytes in parser.parse_args().gibibytes]
    header = [
        "Volume, GiB",
        "Volume / total limit",
        "Seconds",
        "Peak of each worker, MiB",
        "Peak of the client, MiB",
    ]
    introduction = f"{WORKERS} workers of {WORKER_MEBIBYTES} MiB each, on {describe_processor()}."
    print("\n" + section("Out of core", introduction, header, rows))


def _row(gibibytes: int) -> list[str]:
    ramps = np.ogrid[tuple(map(slice, CHUNK))]
    chunk = (257 * ramps[0] + 3 * ramps[2] + ramps[1] // 64).astype(np.uint16)
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "source"), Path(folder, "levels")
        _write_volume(source, chunk, gibibytes)
        with local_cluster(WORKERS, f"{WORKER_MEBIBYTES}MiB") as cluster, Client(cluster) as client:
            workers = set(client.nthreads())
            start = time.perf_counter()
            write_pyramid(client, source, target, "avg", LEVELS)
            seconds = time.perf_counter() - start
            peaks = client.run(_peak_mebibytes)
        if set(peaks) != workers:
            raise SystemExit("a worker exceeded its memory limit and was restarted")
        top = zarr.open_array(target / str(LEVELS), mode="r")
        expected = pk.avg_pool(chunk, 2**LEVELS, layout="ZYX")
        if not np.array_equal(top[:], np.tile(expected, np.floor_divide(top.shape, expected.shape))):
            raise SystemExit("the top level is wrong")
    return [
        str(gibibytes),
        f"{gibibytes * 1024 / (WORKERS * WORKER_MEBIBYTES):.0f}",
        f"{seconds:.0f}",
        ", ".join(map(str, sorted(peaks.values()))),
        str(_peak_mebibytes()),
    ]


def _write_volume(path: Path, chunk: np.ndarray, gibibytes: int) -> None:
    volume = zarr.create_array(path, shape=(SLAB[0] * gibibytes, *SLAB[1:]), dtype=chunk.dtype, chunks=CHUNK)
    volume.blocks[0, 0, 0] = chunk
    for place in list(np.ndindex(volume.cdata_shape))[1:]:
        file = path.joinpath("c", *map(str, place))
        file.parent.mkdir(parents=True, exist_ok=True)
        file.hardlink_to(path / "c/0/0/0")


def _peak_mebibytes() -> int:
    """The kernel's own high-water mark of resident memory, which sampling could miss. Linux only."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) // 1024


if __name__ == "__main__":
    main()
