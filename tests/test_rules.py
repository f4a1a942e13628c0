"""The documented rules one by one, with answers written out rather than taken from the reference."""

from math import inf, nan

import numpy as np
import pytest

from comparison import assert_equal, assert_matches, assert_memory_order, assert_same_bits
from memory import Memory, placed, poisoned

# These arrays are shorter than a vector, so another vector width would add little.
pytestmark = pytest.mark.backends("native", "simulated_gpu", "torch", "torch_cuda", "cupy")

INT64_MIN, INT64_MAX, UINT64_MAX = -(2**63), 2**63 - 1, 2**64 - 1


def floats(*values):
    return np.array(values, np.float32)


def typed(dtype, *values):
    return np.array(values, dtype)


def indices(*values):
    return np.array(values, np.int64)


def rule(name, function, arrays, expected, **options):
    arrays = arrays if isinstance(arrays, list) else [arrays]
    if isinstance(expected, tuple):
        options["return_indices"] = True
    return pytest.param(function, arrays, options, expected, id=name)


# Of the three windows over two elements, the first and the last hold padding alone.
BARE = {"window": 2, "padding": 2}
# Windows of 2 real taps + 1 of padding, 3 real taps, and 1 real tap + 1 of padding + 1 of overhang.
RAGGED = {"window": 3, "padding": 1, "ceil_mode": True}
TWELVES = floats(12, 12, 12, 12, 12, 12)
SQUARE = floats([0, 7], [7, 0])

# fmt: off
RULES = [
    rule("same pads after", "sum_pool", floats(1, 2, 4), floats(3, 6, 4), window=2, stride=1, padding="same"),
    rule("same_lower pads before", "sum_pool", floats(1, 2, 4), floats(1, 3, 6),
         window=2, stride=1, padding="Same_Lower"),
    rule("same is clamped at 0", "max_pool", floats(0, 1, 2, 3, 4, 5), floats(0, 3),
         window=1, stride=3, padding="same"),
    rule("same ignores ceil_mode", "max_pool", floats(0, 1, 2, 3, 4, 5), floats(0, 3),
         window=1, stride=3, padding="same", ceil_mode=True),
    rule("ceil_mode admits one partial window", "sum_pool", floats(1, 2, 4), floats(7),
         window=4, stride=2, ceil_mode=True),
    rule("a pair of paddings means two axes", "sum_pool", floats([5]), floats([0, 5, 0]),
         window=1, padding=(0, 1)),
    rule("per-axis values follow axes", "sum_pool", floats([1, 2], [4, 8]), floats([3], [12]),
         window=(2, 1), axes=(1, 0)),
    rule("numpy integers and arrays count", "sum_pool", floats([1, 2], [4, 8]), floats([3], [12]),
         window=np.array([1, 2]), stride=[np.int8(1), np.uint64(2)], padding=np.int64(0), axes=np.arange(2)),

    rule("max of padding alone", "max_pool", floats(3, 5), (floats(-inf, 5, -inf), indices(-1, 1, -1)),
         **BARE),
    rule("min of padding alone", "min_pool", floats(3, 5), (floats(inf, 3, inf), indices(-1, 0, -1)), **BARE),
    rule("integer max of padding alone", "max_pool", typed("int8", 3, 5), typed("int8", -128, 5, -128),
         **BARE),
    rule("integer min of padding alone", "min_pool", typed("uint16", 3, 5), typed("uint16", 65535, 3, 65535),
         **BARE),
    rule("bool min of padding alone", "min_pool", typed(bool, 0, 1), typed(bool, 1, 0, 1), **BARE),
    rule("mean of padding alone", "avg_pool", floats(3, 5), floats(0, 4, 0), **BARE),
    rule("integer mean of padding alone", "avg_pool", typed("uint8", 3, 5), typed("uint8", 0, 4, 0), **BARE),
    rule("nodata fills padding alone", "sum_pool", floats(3, 5), floats(-9, 8, -9), nodata=-9, **BARE),
    rule("no max gradient from padding alone", "max_pool_grad", [floats(3, 5), floats(nan, 2, inf)],
         floats(0, 2), **BARE),
    rule("no second order from padding alone", "max_pool_grad_grad", [floats(3, 5), floats(nan, 2)],
         floats(0, 2, 0), **BARE),
    rule("no mean gradient from padding alone", "avg_pool_grad", floats(nan, 2, inf), floats(1, 1),
         size=(2,), **BARE),
    rule("dilation steps over the whole input", "max_pool", floats(3, 5), (floats(-inf), indices(-1)),
         window=2, dilation=3, padding=1),
    rule("padding loses to the least integer", "max_pool", typed("int8", -128, -128),
         (typed("int8", -128, -128), indices(0, 1)), window=2, padding=1),

    rule("the first tie wins", "max_pool", SQUARE, (floats([7]), indices([1])), window=2),
    rule("ties ignore memory order", "max_pool", np.asfortranarray(SQUARE), (floats([7]), indices([1])),
         window=2),
    rule("ties ignore the order of axes", "max_pool", SQUARE, (floats([7]), indices([1])),
         window=2, axes=(1, 0)),
    rule("zeros tie", "max_pool", floats(-0.0, 0, 0, -0.0), (floats(0, 0), indices(0, 2)), window=2),
    rule("zeros tie in min", "min_pool", floats(-0.0, 0, 0, -0.0), (floats(0, 0), indices(0, 2)), window=2),
    rule("the last nan wins", "max_pool", floats([nan, nan], [nan, inf]), (floats([nan]), indices([2])),
         window=2),
    rule("the last nan wins min", "min_pool", floats([nan, nan], [nan, -inf]), (floats([nan]), indices([2])),
         window=2),
    rule("the last nan takes the gradient", "max_pool_grad", [floats(nan, 9, nan, 1), floats(2)],
         floats(0, 0, 2, 0), window=4),
    rule("-inf wins at its first real element", "max_pool", floats(-inf, -inf, -inf),
         (floats(-inf, -inf, -inf), indices(0, 0, 1)), window=3, stride=1, padding=1),
    rule("a nan gradient reaches only the winner", "max_pool_grad", [floats(1, 2, 4, 3), floats(nan, inf)],
         floats(0, nan, inf, 0), window=2),

    rule("nodata skips nan", "max_pool", floats(nan, 1, nan, nan), (floats(1, nan), indices(1, -1)),
         window=2, nodata=nan),
    rule("other nodata keeps nan", "max_pool", floats(9, nan, 9, 1, 9, 9),
         (floats(nan, 1, 9), indices(1, 3, -1)), window=2, nodata=9),
    rule("nodata is rounded to the input", "max_pool", typed("float16", 0.1, -1), typed("float16", -1),
         window=2, nodata=0.1),
    rule("nodata 0 skips -0", "min_pool", floats(-0.0, 4), floats(4), window=2, nodata=0),
    rule("nodata is exact in 64 bits", "max_pool", typed("uint64", UINT64_MAX, UINT64_MAX - 1),
         typed("uint64", UINT64_MAX - 1), window=2, nodata=UINT64_MAX),
    rule("nodata is not counted", "avg_pool", typed("uint8", 255, 4, 8, 255, 255, 255),
         typed("uint8", 6, 255), window=3, nodata=255),
    rule("padding is counted beside nodata", "avg_pool", floats(9, 8, 9, 9), floats(4, 9),
         window=3, padding=1, nodata=9, count_include_pad=True),
    rule("nodata gets no gradient", "max_pool_grad", [floats(9, 1, 9, 9), floats(2, 3)], floats(0, 2, 0, 0),
         window=2, nodata=9),

    rule("the divisor counts real elements", "avg_pool", TWELVES.astype("int32"), typed("int32", 12, 12, 12),
         **RAGGED),
    rule("padding counts but overhang does not", "avg_pool", TWELVES.astype("int32"),
         typed("int32", 8, 12, 6), count_include_pad=True, **RAGGED),
    rule("divisor overrides both", "avg_pool", TWELVES, floats(-6, -9, -3),
         count_include_pad=True, divisor=-4, **RAGGED),
    rule("the mean's gradient has the same divisor", "avg_pool_grad", floats(4, 8), floats(1, 1, 1, 4),
         size=(4,), window=4, padding=1, ceil_mode=True, count_include_pad=True),

    rule("float16 accumulates in float32", "sum_pool", typed("float16", 2048, 1, 1, 1, 1),
         typed("float16", 2052), window=5),
    rule("bfloat16 accumulates in float32", "sum_pool", typed("bfloat16", 256, 1, 1, 1, 1),
         typed("bfloat16", 260), window=5),
    rule("a float16 sum may overflow", "sum_pool", typed("float16", 6e4, 6e4), typed("float16", inf),
         window=2),
    rule("dtype widens a float16 sum", "sum_pool", typed("float16", 6e4, 6e4), floats(12e4),
         window=2, dtype="float32"),

    rule("means round half to even", "avg_pool", typed("int8", 0, 1, 1, 2, 2, 3, 0, -1, -1, -2, -2, -3),
         typed("int8", 0, 2, 2, 0, -2, -2), window=2),
    rule("a negative divisor rounds half to even", "avg_pool", typed("int16", 1, 3, 5, -1, -3),
         typed("int16", 0, -2, -2, 0, 2), window=1, divisor=-2),
    rule("int64 means do not overflow", "avg_pool",
         typed("int64", INT64_MAX, INT64_MAX, INT64_MIN, INT64_MIN, INT64_MAX, INT64_MAX - 1),
         typed("int64", INT64_MAX, INT64_MIN, INT64_MAX - 1), window=2),
    rule("uint64 means do not overflow", "avg_pool", typed("uint64", UINT64_MAX, UINT64_MAX, UINT64_MAX - 3),
         typed("uint64", UINT64_MAX - 1), window=3),
    rule("int64 sums saturate once", "sum_pool",
         typed("int64", INT64_MAX, 1, 1, INT64_MIN, -1, -1, INT64_MAX, INT64_MAX, INT64_MIN),
         typed("int64", INT64_MAX, INT64_MIN, INT64_MAX - 1), window=3, dtype="int64"),
    rule("uint64 sums stay uint64", "sum_pool", typed("uint64", UINT64_MAX - 1, 1, 2**63, 1),
         typed("uint64", UINT64_MAX, 2**63 + 1), window=2),
    rule("uint8 sums are int64", "sum_pool", typed("uint8", 255, 255), typed("int64", 510), window=2),
    rule("bool sums count", "sum_pool", typed(bool, 1, 1, 0, 1), typed("int64", 2, 1), window=2),
    rule("a narrow dtype saturates", "sum_pool", typed("int16", 200, 200, -5, 1), typed("uint8", 255, 0),
         window=2, dtype="uint8"),
    rule("a divisor can saturate a mean", "avg_pool", typed("int8", -128, 5), typed("int8", 127, -5),
         window=1, divisor=-1),
    rule("a huge divisor is exact", "avg_pool", typed("int64", 2**61, 2**61 + 1, 3 * 2**61 - 1, 3 * 2**61),
         typed("int64", 0, 1, 1, 2), window=1, divisor=2**62),
    rule("a float dtype gives the true quotient", "avg_pool", typed("uint8", 1, 2), floats(1.5),
         window=2, dtype="float32"),
    rule("a bool mean is a fraction", "avg_pool", typed(bool, 1, 0, 0, 0), floats(0.25),
         window=4, dtype="float32"),

    rule("adaptive windows overlap", "adaptive_max_pool", floats(1, 2, 9, 4, 9),
         (floats(9, 9), indices(2, 2)), size=2),
    rule("adaptive windows may outnumber elements", "adaptive_avg_pool", floats(2, 6), floats(2, 4, 6),
         size=3),
    rule("size may be a whole shape", "adaptive_avg_pool", floats([1, 3], [5, 7]), floats([2], [6]),
         size=(2, 1), axes=1),
    rule("an adaptive mean rounds half to even", "adaptive_avg_pool", typed("uint8", 0, 1, 2),
         typed("uint8", 0, 2), size=2),

    rule("a norm takes absolute values", "lp_pool", floats(-3, -4), floats(7), window=2, p=1),
    rule("the infinite norm", "lp_pool", floats(3, -4, nan, inf), floats(4, nan), window=2, p=inf),
    rule("a norm of zeros, infinities or nan", "lp_pool", floats(0, -0.0, -inf, inf, inf, nan, nan, inf),
         floats(0, inf, nan, nan), window=2, p=3),
    rule("norm of padding alone", "lp_pool", floats(3, 5), floats(0, 8, 0), p=1, **BARE),

    rule("a tied mode is the smallest", "mode_pool", typed("int8", 5, -3, 5, -3, 9, 7, 8, 10),
         typed("int8", -3, 7), window=4),
    rule("a tied mode is ordered unsigned", "mode_pool", typed("uint64", UINT64_MAX, 1), typed("uint64", 1),
         window=2),
    rule("a tied bool mode is false", "mode_pool", typed(bool, 1, 0, 1, 1), typed(bool, 0, 1), window=2),
    rule("padding has no vote", "mode_pool", typed("uint8", 3, 5), typed("uint8", 3, 5), window=3, padding=2),
    rule("mode of padding alone", "mode_pool", typed("int16", 3, 5), typed("int16", 0, 3, 0), **BARE),
    rule("nodata has no vote", "mode_pool", typed("uint32", 9, 9, 4, 9, 9, 9), typed("uint32", 4, 9),
         window=3, nodata=9),

    rule("the last repeated index unpools", "max_unpool", [floats(1, 2, 4, nan), indices(2, 0, 2, -1)],
         floats(2, 0, 4), size=3),
    rule("repeated indices add", "max_pool_grad_from_indices", [floats(1, 2, 4, nan), indices(2, 0, 2, -1)],
         floats(2, 0, 5), size=(3,)),
    rule("repeated float16 gradients round once", "max_pool_grad_from_indices",
         [typed("float16", 2048, 1, 1, 1, 1), indices(1, 1, 1, 1, 1)], typed("float16", 0, 2052), size=(2,)),
    rule("index -1 picks 0", "max_pool_grad_grad_from_indices", [floats(1, 2, nan), indices(1, -1, 1, 0)],
         floats(2, 0, 2, 1)),
    rule("uint8 index 255 is not -1", "max_pool_grad_grad_from_indices",
         [np.arange(300, dtype=np.float32), typed("uint8", 255)], floats(255)),
]
# fmt: on


@pytest.mark.parametrize(("function", "arrays", "options", "expected"), RULES)
def test_rule(backend, function, arrays, options, expected):
    if not backend.supports(arrays[0].dtype):
        pytest.skip(f"{backend.name} has no {arrays[0].dtype}")
    assert_matches(backend.call(function, *arrays, **options), expected)


def test_geometry_may_be_positional(backend):
    assert_equal(backend.call("sum_pool", floats(1, 2, 4), 2, 1, 1), floats(1, 3, 6, 4))


@pytest.mark.parametrize("passed", [(0, 4), (2, 0)], ids=["no batch", "no channels"])
def test_empty_input_gives_empty_result(backend, passed):
    def call(function, *arguments, **options):
        return backend.call(function, *arguments, layout="NCHW", **options)

    batch, channels = passed
    x, y = np.zeros((*passed, 4, 6), np.float32), np.zeros((*passed, 2, 3), np.float32)
    winners, deep = y.astype(np.int64), np.zeros((batch, channels * 4, 2, 3), np.float32)
    for function in ("max_pool", "min_pool", "avg_pool", "sum_pool", "lp_pool"):
        assert_equal(call(function, x, 2), y)
    for function in ("adaptive_max_pool", "adaptive_avg_pool"):
        assert_equal(call(function, x, (2, 3)), y)
    assert_equal(call("mode_pool", x.astype(np.int64), 2), winners)
    assert_equal(call("max_unpool", y, winners, (4, 6)), x)
    assert_matches(call("max_pool", x, 2, return_indices=True), (y, winners))
    assert_equal(call("max_pool_grad", x, y, 2), x)
    assert_equal(call("max_pool_grad_grad", x, x, 2), y)
    assert_equal(call("max_pool_grad_from_indices", y, winners, (4, 6)), x)
    assert_equal(call("max_pool_grad_grad_from_indices", x, winners), y)
    assert_equal(call("avg_pool_grad", y, (4, 6), 2), x)
    assert_equal(call("space_to_depth", x, 2), deep)
    assert_equal(call("depth_to_space", deep, 2), x)


@pytest.mark.parametrize(
    ("dtype", "stray"),
    [
        ("int64", 6),
        ("int64", -2),
        ("int64", 2**32 + 1),
        ("int64", INT64_MIN),
        ("int64", INT64_MAX),
        ("int8", -128),
        ("uint8", 255),
        ("uint32", 2**32 - 1),
        ("uint64", UINT64_MAX),
    ],
)
@pytest.mark.parametrize(
    "function", ["max_pool_grad_from_indices", "max_pool_grad_grad_from_indices", "max_unpool"]
)
# A real GPU's context would be lost; test_torch_enable_cuda.py tries that in a process of its own.
@pytest.mark.backends("native", "simulated_gpu", "torch")
def test_index_out_of_range_is_an_error(backend, function, dtype, stray):
    # In the first plane, where one past the end would land in the second plane and not fault.
    winners = typed(dtype, [stray, 1], [5, 2])
    if function != "max_pool_grad_grad_from_indices":
        arguments, shape = (floats([1, 2], [3, 4]), winners, (6,)), (2, 6)
    else:
        arguments, shape = (np.arange(1, 13, dtype=np.float32).reshape(2, 6), winners), (2, 2)
    error, words = (RuntimeError, "trap") if backend.follows_gpu_rules else (IndexError, r"\bind(ex|ices)\b")
    with pytest.raises(error, match=words):
        backend.call(function, *arguments, axes=1, out=poisoned(shape, np.float32))


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 2, 3, 1), (3, 2, 1, 0), (1, 2, 0, 3)], ids=str)
def test_results_keep_the_memory_order(backend, order):
    x = placed(np.arange(2 * 8 * 4 * 6, dtype=np.float32).reshape(2, 8, 4, 6), Memory(order))
    y, winners = backend.call("max_pool", x, 2, layout="NCHW", return_indices=True)
    for result in (
        y,
        winners,
        backend.call("max_pool_grad", x, np.ascontiguousarray(y), 2, layout="NCHW"),
        backend.call("avg_pool_grad", y, (4, 6), 2, layout="NCHW"),
        backend.call("depth_to_space", x, 2, layout="NCHW"),
    ):
        assert_memory_order(result, x)


def test_out_may_share_an_allocation_with_the_input(backend):
    both = floats(1, 2, 4, 3, 0, 0)
    backend.call("max_pool", both[:4], 2, out=both[4:])
    assert_equal(both, floats(1, 2, 4, 3, 2, 4))


@pytest.mark.backends("native")
@pytest.mark.parametrize("dtype", ["S3", "V5", "U3", "V15", "u1,f4", ">i4", "datetime64[s]"])
def test_block_moves_take_any_plain_dtype(backend, dtype):
    dtype = np.dtype(dtype)
    x = np.frombuffer(np.random.default_rng(0).bytes(8 * dtype.itemsize), dtype).copy()
    deep, wide = x.reshape(4, 1, 2), x[[0, 2, 1, 3, 4, 6, 5, 7]].reshape(1, 2, 4)
    assert_same_bits(backend.call("depth_to_space", deep, 2, layout="CHW"), wide)
    assert_same_bits(backend.call("space_to_depth", wide, 2, layout="CHW"), deep)
