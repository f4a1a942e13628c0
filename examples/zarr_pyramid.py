"""Build a pyramid from one Zarr store into another, on worker processes with little memory.

    python examples/zarr_pyramid.py volume.zarr levels.zarr --reduce avg

Level k is written to the array "k" of a new group. It needs poolkit's dask extra, distributed and zarr.
"""

import argparse
from pathlib import Path

import dask.array
import zarr
from distributed import Client, LocalCluster, progress

import poolkit as pk


def write_pyramid(client: Client, source: Path, target: Path, reduce: str, levels: int) -> None:
    volume = dask.array.from_zarr(source)
    window = (2,) * volume.ndim
    # Each level's chunks are half as long as the last one's. Joining them makes fewer and larger files.
    pyramid = [
        level.rechunk(volume.chunksize) for level in pk.pyramid(volume, window, reduce=reduce, levels=levels)
    ]

    group = zarr.open_group(target, mode="w-")
    stores = [
        group.create_array(str(number), shape=level.shape, dtype=level.dtype, chunks=level.chunksize)
        for number, level in enumerate(pyramid, start=1)
    ]
    # One computation for all levels reads each chunk of the source once. Each task writes its own file.
    writing = client.compute(dask.array.store(pyramid, stores, lock=False, compute=False))
    progress(writing)
    client.gather(writing)  # raises what a task raised


def local_cluster(workers: int, memory_limit: str) -> LocalCluster:
    return LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        memory_limit=memory_limit,
        host="127.0.0.1",
        dashboard_address=None,
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("source", type=Path, help="a Zarr array, all of whose axes are halved")
    parser.add_argument("target", type=Path, help="where to create the group of levels")
    parser.add_argument("--reduce", choices=["avg", "max", "min", "mode"], default="avg")
    parser.add_argument("--levels", type=int, default=4)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--memory-limit", default="512MiB", help="for each worker")
    options = parser.parse_args()
    if options.target.exists():
        parser.error(f"{options.target} exists; remove it, or name another target")
    with local_cluster(options.workers, options.memory_limit) as cluster, Client(cluster) as client:
        write_pyramid(client, options.source, options.target, options.reduce, options.levels)


if __name__ == "__main__":
    main()
