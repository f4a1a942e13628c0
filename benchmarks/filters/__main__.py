"""Time medians, masks, edges and the drop-ins on one thread. Results are checked against the peers' first."""

import argparse

import cv2

import poolkit as pk

from ..machine import OtherLoad, describe_processor, load_warning
from . import drop_ins, keywords, medians

TABLES = {
    "medians": medians.beside_peers,
    "ndimage": drop_ins.beside_scipy,
    "xarray": drop_ins.beside_xarray,
    "keywords": keywords.beside_plain_calls,
    "variance": keywords.variance_beside_mean,
}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.filters", description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    names = parser.parse_args().tables
    pk.set_num_threads(1)
    cv2.setNumThreads(1)
    load = OtherLoad()
    for name in names:
        print(TABLES[name](), end="\n\n", flush=True)
    print(f"One thread of {describe_processor()}.{load_warning(load.cores())}")


if __name__ == "__main__":
    main()
