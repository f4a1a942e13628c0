"""Time filters and the drop-ins on one thread. Results are checked against the peers' first."""

import argparse

import cv2

import poolkit as pk

from .. import manual
from ..machine import OtherLoad, load_warning
from . import any_window, drop_ins, keywords, medians

TABLES = {
    "medians": medians.beside_peers,
    "morphology": any_window.morphology,
    "disk_medians": any_window.medians,
    "weights": any_window.weighted_sums,
    "ndimage": drop_ins.beside_scipy,
    "xarray": drop_ins.beside_xarray,
    "keywords": keywords.beside_plain_calls,
    "variance": keywords.variance_beside_mean,
}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.filters", description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--write", action="store_true", help="put the tables in the manual")
    options = parser.parse_args()
    pk.set_num_threads(1)
    cv2.setNumThreads(1)
    for name in options.tables:
        load, home = OtherLoad(), manual.XARRAY if name == "xarray" else manual.SCIENCE
        page = home if options.write else None
        text = TABLES[name]()
        manual.publish(page, name, text, f"filters --tables {name}", load_warning(load.cores()))


if __name__ == "__main__":
    main()
