"""A bad argument gets the right exception, whose message names it.

Each call is a valid one with one thing changed. It carries an `out`, which the backend checks is untouched.
"""

from math import inf, nan

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

from memory import POISON, poisoned

pytestmark = pytest.mark.backends("native", "torch", "torch_cuda", "cupy")
numpy_only = pytest.mark.backends("native")

# For faults that are as much of type as of value.
EITHER = (ValueError, TypeError)

LARGE, SMALL, DEEP = (2, 4, 6, 8), (2, 4, 3, 4), (2, 16, 3, 4)
ARRAYS = ("x", "y", "dy", "ddx", "indices")
REDUCTIONS = ("max_pool", "min_pool", "avg_pool", "sum_pool")
WINDOWED = (*REDUCTIONS, "lp_pool", "mode_pool", "max_pool_grad", "max_pool_grad_grad", "avg_pool_grad")
ADAPTIVE = ("adaptive_max_pool", "adaptive_avg_pool")
SCATTERS = ("max_pool_grad_from_indices", "max_unpool")
GATHER = "max_pool_grad_grad_from_indices"
INDEXED = (*SCATTERS, GATHER)
SIZED = ("avg_pool_grad", *ADAPTIVE, *SCATTERS)
MOVES = ("depth_to_space", "space_to_depth")
POOLING = (*WINDOWED, *ADAPTIVE, *INDEXED)
EVERYTHING = (*POOLING, *MOVES)


def ones(shape, dtype="float32"):
    return np.ones(shape, dtype)


def valid_arguments(function):
    x, dy, indices = ones(LARGE), ones(SMALL), ones(SMALL, "int64")
    arguments, result = {
        **dict.fromkeys((*REDUCTIONS, "lp_pool"), ({"x": x, "window": 2}, SMALL)),
        **dict.fromkeys(ADAPTIVE, ({"x": x, "size": (3, 4)}, SMALL)),
        "mode_pool": ({"x": ones(LARGE, "int32"), "window": 2}, SMALL),
        "max_unpool": ({"y": dy, "indices": indices, "size": (6, 8)}, LARGE),
        "max_pool_grad": ({"x": x, "dy": dy, "window": 2}, LARGE),
        "max_pool_grad_grad": ({"x": x, "ddx": ones(LARGE), "window": 2}, SMALL),
        "avg_pool_grad": ({"dy": dy, "size": (6, 8), "window": 2}, LARGE),
        "max_pool_grad_from_indices": ({"dy": dy, "indices": indices, "size": (6, 8)}, LARGE),
        "max_pool_grad_grad_from_indices": ({"ddx": x, "indices": indices}, SMALL),
        "depth_to_space": ({"x": ones(DEEP), "block": 2}, LARGE),
        "space_to_depth": ({"x": x, "block": 2}, DEEP),
    }[function]
    return arguments | {"layout": "NCHW", "out": poisoned(result, next(iter(arguments.values())).dtype)}


def array_names(function):
    return [name for name in ARRAYS if name in valid_arguments(function)]


def call(backend, function, arguments):
    options = {name: value for name, value in arguments.items() if name not in ARRAYS}
    return backend.call(function, *(arguments[name] for name in array_names(function)), **options)


def assert_refused(backend, function, error, named, changes):
    with pytest.raises(error, match=rf"\b({named})\b"):
        call(backend, function, valid_arguments(function) | changes)


def describe(value):
    if isinstance(value, np.ndarray):
        return f"{value.dtype}{list(value.shape)}"
    return str(tuple(map(describe, value))) if isinstance(value, tuple) else str(value)


def fault(functions, error, named, **changes):
    label = ",".join(f"{name}={describe(value)}" for name, value in changes.items()).replace("'", "")
    functions = [functions] if isinstance(functions, str) else functions
    return [pytest.param(function, error, named, changes, id=f"{function}-{label}") for function in functions]


def each(functions, error, name, *values):
    return [case for value in values for case in fault(functions, error, name, **{name: value})]


# One function of each kind is enough for faults in the geometry, which they all share.
SOME = ("max_pool", "avg_pool_grad")
BYTES = {"x": ones(LARGE, "uint8"), "out": None}

FAULTS = [
    *each(WINDOWED, ValueError, "window", 0, 7),
    *each(SOME, ValueError, "window", -1, (2, 0), (2,), (2, 2, 2), (), 2**62),
    *each(SOME, TypeError, "window", 2.0, True, (2, 2.0), (2, True), np.float32(2), np.True_, "2", None),
    *fault(SOME, TypeError, "window", window=np.array([2.0, 2.0])),
    *each(SOME, ValueError, "stride", 0, -2, (2, 2, 2)),
    *each(SOME, TypeError, "stride", 2.0, True),
    *each(SOME, ValueError, "dilation", 0, -1, (1, 1, 1)),
    *each(SOME, TypeError, "dilation", 1.0, True),
    *fault(SOME, ValueError, "dilation|window", dilation=6),
    *each(
        SOME, ValueError, "padding", -1, "full", (0, 0, 0), [(0, 0)], [(0, -1), (0, 0)], [(0, 0, 0), (0, 0)]
    ),
    *each(SOME, TypeError, "padding", 0.0, False, [(0, 0.5), (0, 0)]),
    *each(EVERYTHING, ValueError, "layout", "NHW", "NCDHW", "NCHH", "NCHW_VECT_C"),
    *each(SOME, ValueError, "layout", "", "NCLW"),
    *each(EVERYTHING, TypeError, "layout", 4),
    *fault(POOLING, ValueError, "axes", layout="NCHT"),
    *fault(POOLING, EITHER, "axes", axes=(2, 3)),
    *fault(POOLING, ValueError, "axes", layout=None, axes=(2, 4)),
    *fault(SOME, ValueError, "axes", layout=None, axes=(2, -5)),
    *fault(SOME, ValueError, "axes", layout=None, axes=(3, -1)),
    *fault(SOME, TypeError, "axes", layout=None, axes=(2, 3.0)),
    *fault(SOME, TypeError, "axes", layout=None, axes=True),
    *fault(REDUCTIONS, ValueError, "layout|axes", layout=None),
    *fault(REDUCTIONS, ValueError, "window", layout=None, window=(2, 2)),
    *fault("max_pool", ValueError, "axes", layout=None, window=(1, 1, 2, 2), return_indices=True, out=None),
    *fault(SCATTERS, ValueError, "axes", layout=None, size=LARGE),
    *fault(ADAPTIVE, ValueError, "layout|axes", layout=None, size=1),
    *fault(ADAPTIVE[0], ValueError, "axes", layout=None, size=SMALL, return_indices=True, out=None),
    *fault(ADAPTIVE, ValueError, "x|axis", x=ones((2, 4, 0, 8))),
    *fault(ADAPTIVE[1], TypeError, "dtype", dtype="int32", out=None),
    *fault(ADAPTIVE[1], TypeError, "dtype", x=ones(LARGE, "bool"), out=None),
    *each("lp_pool", ValueError, "p", 0, -1, nan, -inf),
    *each("lp_pool", TypeError, "p", "2", None, (2, 2), 2j),
    *fault("lp_pool", TypeError, "x", x=ones(LARGE, "int32"), out=None),
    *fault("mode_pool", ValueError, "ties", ties="last"),
    *fault("max_pool_grad_grad_from_indices", ValueError, "axes", layout=None),
    *fault("max_pool", ValueError, "layout|x", x=ones((2, 1, 6, 8, 3)), layout="NCHW_VECT_C", out=None),
    *fault(REDUCTIONS, ValueError, "x|axis", x=ones((2, 4, 0, 8)), padding=2, out=None),
    *fault(REDUCTIONS, ValueError, "x|axis", x=ones((2, 4, 0, 8)), padding="same", out=None),
    *fault(REDUCTIONS, TypeError, "x|dtype", x=ones(LARGE, "complex64"), out=None),
    *[
        case
        for nodata in (256, -1, 0.5, nan, inf)
        for case in fault(("max_pool", "avg_pool", "mode_pool"), ValueError, "nodata", nodata=nodata, **BYTES)
    ],
    *fault(("avg_pool", "sum_pool"), ValueError, "nodata", nodata=255, dtype="int8", **BYTES),
    *fault((*REDUCTIONS, "max_pool_grad"), EITHER, "nodata", nodata="none"),
    *each(("avg_pool", "avg_pool_grad"), ValueError, "divisor", 0),
    *each(("avg_pool", "avg_pool_grad"), TypeError, "divisor", 2.0, True),
    *fault(("avg_pool", "sum_pool"), TypeError, "dtype", dtype="int32", out=poisoned(SMALL, "int32")),
    *fault(("avg_pool", "sum_pool"), TypeError, "dtype", dtype="complex64", out=None),
    *fault(("avg_pool", "sum_pool"), TypeError, "dtype", dtype="bool", **BYTES),
    *fault("avg_pool", TypeError, "dtype", x=ones(LARGE, "bool"), out=None),
    *each("max_pool_grad", ValueError, "dy", ones((2, 4, 3, 3)), ones((1, 4, 3, 4)), ones((4, 3, 4))),
    *each("max_pool_grad", EITHER, "dy", ones(SMALL, "float64")),
    *each("max_pool_grad_grad", ValueError, "ddx", ones(SMALL)),
    *each("max_pool_grad_grad", EITHER, "ddx", ones(LARGE, "float16")),
    *fault("max_pool_grad", TypeError, "x|dy", x=ones(LARGE, "int32"), dy=ones(SMALL, "int32"), out=None),
    *fault(
        "max_pool_grad_grad", TypeError, "x|ddx", x=ones(LARGE, "int8"), ddx=ones(LARGE, "int8"), out=None
    ),
    *fault(("avg_pool_grad", SCATTERS[0]), TypeError, "dy", dy=ones(SMALL, "int32"), out=None),
    *fault(GATHER, TypeError, "ddx", ddx=ones(LARGE, "int32"), out=None),
    *each(INDEXED, TypeError, "indices", ones(SMALL), ones(SMALL, "bool")),
    *each(INDEXED, ValueError, "indices", ones((2, 3, 3, 4), "int64"), ones((4, 3, 4), "int64")),
    *each(SCATTERS, ValueError, "indices", ones((2, 4, 3, 3), "int64")),
    *each(SIZED, ValueError, "size", (4, 6, 8), (6, -8), (6, 0), (2, 5, 6, 8)),
    *each(SIZED, TypeError, "size", (6.0, 8.0), (6, True)),
    *fault("avg_pool_grad", ValueError, "size", size=(8, 8), out=None),
    *each(MOVES, ValueError, "block", 0, -2, 5, (2, 2, 2), (2,), 2**62),
    *each(MOVES, TypeError, "block", 2.0, True),
    *each(MOVES, ValueError, "order", "RCD"),
    *each(MOVES, ValueError, "layout", "NDHW", "CCHW"),
    *each(MOVES, EITHER, "layout", None),
    *fault(
        "depth_to_space", ValueError, "block|layout", x=ones((1, 2, 3, 3, 4)), layout="NCHW_VECT_C", out=None
    ),
    *each(EVERYTHING, ValueError, "out", ones((2, 4, 3, 5)), ones((1, *SMALL))),
    *each(EVERYTHING, TypeError, "out", [0.0]),
    *fault("sum_pool", EITHER, "out", x=ones(LARGE, "uint8"), out=ones(SMALL, "uint8")),
    *fault("max_pool", EITHER, "out", out=(ones(SMALL), ones(SMALL, "int64"))),
    *fault("max_pool", EITHER, "out", return_indices=True),
    *fault("max_pool", EITHER, "out", return_indices=True, out=(poisoned(SMALL, "f4"), ones(SMALL, "int32"))),
    *fault(
        "max_pool", ValueError, "out", return_indices=True, out=(poisoned(SMALL, "f4"), ones(LARGE, "int64"))
    ),
]


@pytest.mark.parametrize("function", EVERYTHING)
def test_the_unchanged_call_is_valid(backend, function):
    out = call(backend, function, valid_arguments(function))
    assert not (out.view(np.uint8) == POISON).any()


@pytest.mark.parametrize(("function", "error", "named", "changes"), FAULTS)
def test_fault_is_named(backend, function, error, named, changes):
    assert_refused(backend, function, error, named, changes)


@pytest.mark.parametrize("function", EVERYTHING)
def test_out_of_another_dtype(backend, function):
    out = poisoned(valid_arguments(function)["out"].shape, "float64")
    assert_refused(backend, function, EITHER, "out", {"out": out})


each_array = pytest.mark.parametrize(
    ("function", "name"), [(function, name) for function in EVERYTHING for name in array_names(function)]
)


@each_array
@pytest.mark.parametrize("shared", ["start", "last element"])
def test_out_overlapping_an_input(backend, function, name, shared):
    arguments = valid_arguments(function)
    source, out = arguments[name], arguments["out"]
    buffer = np.zeros(source.nbytes + out.nbytes, np.uint8)
    start = 0 if shared == "start" else source.nbytes - out.itemsize
    changes = {
        name: np.ndarray(source.shape, source.dtype, buffer),
        "out": np.ndarray(out.shape, out.dtype, buffer, start),
    }
    assert_refused(backend, function, ValueError, "out", changes)


@pytest.mark.parametrize("function", EVERYTHING)
@pytest.mark.parametrize("row_stride", [0, 4], ids=["broadcast", "sliding"])
def test_out_overlapping_itself(backend, function, row_stride):
    out = valid_arguments(function)["out"]
    folded = as_strided(out, strides=(*out.strides[:2], row_stride, out.itemsize))
    assert_refused(backend, function, ValueError, "out", {"out": folded})


def test_values_overlapping_indices(backend):
    indices = poisoned(SMALL, "int64")
    changes = {"x": ones(LARGE, "float64"), "return_indices": True, "out": (indices.view("float64"), indices)}
    assert_refused(backend, "max_pool", ValueError, "out", changes)


@numpy_only
@pytest.mark.parametrize("function", EVERYTHING)
def test_read_only_out(backend, function):
    out = valid_arguments(function)["out"]
    out.flags.writeable = False
    assert_refused(backend, function, ValueError, "out", {"out": out})


@numpy_only
@each_array
def test_a_mask_that_cannot_be_kept_is_refused(backend, function, name):
    """Reductions keep the mask of `x`, and so refuse the plain `out`."""
    masked = np.ma.masked_equal(valid_arguments(function)[name], 1)
    assert_refused(backend, function, TypeError, "mask", {name: masked})


@numpy_only
@pytest.mark.parametrize(
    ("function", "dtype"),
    [
        ("max_pool", "O"),
        ("max_pool", "U1"),
        ("avg_pool", "m8[s]"),
        ("space_to_depth", "O"),
        ("space_to_depth", "S17"),
    ],
)
def test_dtype_that_is_not_served(backend, function, dtype):
    assert_refused(backend, function, TypeError, "x|dtype", {"x": ones(LARGE, dtype), "out": None})


@numpy_only
@pytest.mark.parametrize("function", EVERYTHING)
def test_input_that_is_no_array(backend, function):
    name = array_names(function)[0]
    assert_refused(backend, function, TypeError, name, {name: None})
