"""One small call of each reducer and of each GPU schedule, against the reference."""

from functools import partial

from backends import backend_named
from cases import Case, Input, check

STEM = {"window": 3, "stride": 2, "padding": 1, "layout": "CHW"}
HALVING = {"window": 2, "layout": "CHW"}
SLIDING = {"stride": 1, "padding": "same", "layout": "CHW"}
X, Y, HALVES = Input((4, 16, 32), "float32"), Input((4, 8, 16), "float32"), Input((10, 12, 16), "float16")
LABELS, INDICES = Input(X.shape, "uint8", "labels"), Input(Y.shape, "int64", plane_size=16 * 32)
SCATTERING = {"size": X.shape, "layout": "CHW"}

FAMILIES = {
    "max along a row": Case("max_pool", [X], STEM),
    "max across channels": Case("max_pool", [HALVES], STEM | {"layout": "HWC"}),
    "max with indices": Case("max_pool", [HALVES], STEM | {"layout": "HWC", "return_indices": True}),
    "min in a staged tile": Case("min_pool", [X], SLIDING | {"window": 13}),
    "sum of a volume, with boundaries": Case(
        "sum_pool", [X], SLIDING | {"window": 3, "layout": "DHW", "boundary": ("wrap", 1, "reflect")}
    ),
    "max of odd channels": Case("max_pool", [Input((9, 11, 5), "float16")], STEM | {"layout": "HWC"}),
    "mean": Case("avg_pool", [HALVES], STEM),
    "integer mean with nodata": Case("avg_pool", [LABELS], HALVING | {"nodata": 0}),
    "sum by a team of threads": Case("sum_pool", [X], HALVING | {"window": (16, 32)}),
    "sum by a whole block": Case(
        "sum_pool", [Input((28, 28, 16), "float32")], {"window": 28, "layout": "HWC"}
    ),
    "sum in pieces": Case("sum_pool", [Input((70_000,), "float32")], {"window": 70_000}),
    "adaptive mean": Case("adaptive_avg_pool", [X], {"size": 5, "layout": "CHW"}),
    "variance": Case("std_pool", [X], STEM),
    "median by a network": Case("median_pool", [X], STEM | {"boundary": "reflect"}),
    "quantile by bisection": Case("quantile_pool", [X], HALVING | {"window": (4, 10), "q": 0.25}),
    "median by a shared network": Case("median_pool", [X], SLIDING | {"window": 5, "boundary": "edge"}),
    "quantile in a sorted tile": Case("quantile_pool", [X], SLIDING | {"window": 9, "q": 0.25}),
    "mode by a table": Case("mode_pool", [LABELS], HALVING | {"window": (4, 8)}),
    "norm": Case("lp_pool", [X], HALVING | {"p": 2.5}),
    "mode": Case("mode_pool", [LABELS], HALVING),
    "gradient of a max": Case("max_pool_grad", [X, Y], STEM),
    "gradient of a max, by axis": Case("max_pool_grad", [X, X], SLIDING | {"window": 5}),
    "gradient of a max, sent to the winners": Case("max_pool_grad", [X, X], SLIDING | {"window": 13}),
    "second gradient of a max": Case("max_pool_grad_grad", [X, X], STEM),
    "gradient of a mean": Case("avg_pool_grad", [Y], STEM | {"size": X.shape}),
    "gather": Case("max_pool_grad_grad_from_indices", [X, INDICES], {"layout": "CHW"}),
    "scatter that adds": Case("max_pool_grad_from_indices", [Y, INDICES], SCATTERING),
    "scatter that keeps the last": Case("max_unpool", [Y, INDICES], SCATTERING),
    "depth to space": Case("depth_to_space", [X], {"block": 2, "layout": "CHW"}),
    "space to depth": Case("space_to_depth", [HALVES], {"block": 2, "layout": "HWC"}),
}


def run(session, backend):
    session.run({name: partial(check, backend_named(backend), case) for name, case in FAMILIES.items()})
