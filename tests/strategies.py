"""Random cases for each public function: a geometry, with dtypes, contents, memory and options."""

import dataclasses
import functools
import math
from math import inf, nan

import numpy as np

import reference
from cases import Case, Input
from geometries import (
    ARRANGEMENTS,
    MOST_ELEMENTS,
    MOST_WINDOWS,
    between,
    chance,
    draw_adaptive,
    draw_extents,
    draw_frame,
    draw_geometry,
    draw_selection,
    pick,
    shuffled,
)
from memory import Memory
from reference import is_float, limits
from values import DTYPES, FLOATS, INTEGERS, kinds_for

# Every dtype, and the ones that most users hold more often.
POOLED_DTYPES = (*DTYPES, "float32", "float32", "float32", "float16", "bfloat16", "uint8", "int8")
GRADIENT_DTYPES = (*FLOATS, "float32")
MOVED_DTYPES = (*POOLED_DTYPES, "complex64", "complex128", "complex128")
BOUNDARIES = ("skip", "reflect", "symmetric", "edge", "wrap")
POWERS = (1, 2, 2, 2, 3, 4, 0.5, 1.5, 7.25, 100, inf)
# The reference takes each mode on its own, in Python.
MOST_MODES = 4000
DIVISORS = (1, 2, 3, 7, 255, 1000, -1, -2, -9, 65536, 2**31, 2**32 + 1, -(2**40), 2**62 + 1)


def itemsize(dtype):
    return np.dtype(dtype).itemsize


def draw_memory(generator, frame, dtype, *, writable=False):
    """Usually the frame's own dense order, since that is what reaches the fast paths."""
    rank, order = len(frame.order), frame.order
    if chance(generator, 0.9 if frame.aligned else 0.5):
        return Memory(order)

    def on_some_axes(choices, otherwise):
        certain = generator.integers(rank)
        return tuple(
            pick(generator, choices) if axis == certain or chance(generator, 0.25) else otherwise
            for axis in range(rank)
        )

    twists = [
        {"order": tuple(reversed(range(rank)))},
        {"order": shuffled(generator, order)},
        {"gaps": on_some_axes([1, 3, 16], 0)},
        {"gaps": on_some_axes([1, 4], 0), "offset": itemsize(dtype)},
        {"steps": on_some_axes([2, 3], 1)},
        {"steps": on_some_axes([-1, -1, -2], 1)},
        {"steps": on_some_axes([2 if writable else 0], 1)},
        {"offset": itemsize(dtype) * pick(generator, [1, 2, 3, 5])},
        {"offset": pick(generator, [1, 3])},
    ]
    second = pick(generator, twists) if chance(generator, 0.3) else {}
    return Memory(**{"order": order} | pick(generator, twists) | second)


def draw_input(generator, frame, shape, dtype, *, summed):
    kind = pick(generator, kinds_for(dtype, summed=summed))
    return Input(shape, dtype, kind, draw_memory(generator, frame, dtype))


def finish(generator, function, frame, inputs, options):
    """Adds `out` to some cases, and the seed of the contents."""
    dtypes = [options.get("dtype", inputs[0].dtype)] + ["int64"] * options.get("return_indices", False)
    if function == "sum_pool" and "dtype" not in options and not is_float(dtypes[0]):
        dtypes = ["int64"]
    out = [draw_memory(generator, frame, dtype, writable=True) for dtype in dtypes]
    return Case(
        function, inputs, options, out if chance(generator, 0.35) else None, between(generator, 1, 9999)
    )


def draw_nodata(generator, dtype, result=None):
    if not chance(generator, 0.25):
        return {}
    if dtype == "bool":
        choices = [False, True]
    elif result:
        # The result must hold it too.
        choices = [0, 1, 3] + [nan, nan] * is_float(dtype)
    elif is_float(dtype):
        choices = [nan, nan, nan, 0.0, -1, 0.1, -9999, -inf, inf]
    else:
        choices = [0, 1, *limits(dtype)]
    return {"nodata": pick(generator, choices)}


def draw_divisor(generator):
    options = {"count_include_pad": True} if chance(generator, 0.35) else {}
    return options | ({"divisor": pick(generator, DIVISORS)} if chance(generator, 0.2) else {})


def draw_result_dtype(generator, dtype, *, required):
    if required or chance(generator, 0.3):
        return {"dtype": pick(generator, FLOATS if is_float(dtype) else FLOATS + INTEGERS)}
    return {}


def draw_size(generator, shape, options):
    axes = reference.pooled_axes(len(shape), options.get("layout"), options.get("axes"))
    return {"size": pick(generator, [shape, tuple(shape[axis] for axis in axes)])}


def extreme_case(generator, regime, *, indices):
    dtype = pick(generator, POOLED_DTYPES)
    geometry = draw_geometry(generator, regime, itemsize(dtype))
    options = geometry.options(generator, indices=indices) | draw_nodata(generator, dtype)
    if indices:
        options["return_indices"] = True
    x = draw_input(generator, geometry.frame, geometry.shape, dtype, summed=False)
    return finish(generator, pick(generator, ["max_pool", "min_pool"]), geometry.frame, [x], options)


def additive_case(generator, regime, function):
    dtype = pick(generator, POOLED_DTYPES)
    geometry = draw_geometry(generator, regime, itemsize(dtype))
    options = geometry.options(generator) | (draw_divisor(generator) if function == "avg_pool" else {})
    options |= draw_result_dtype(generator, dtype, required=(dtype, function) == ("bool", "avg_pool"))
    options |= draw_nodata(generator, dtype, options.get("dtype"))
    if function == "sum_pool" and dtype in ("int64", "uint64"):
        options.setdefault("dtype", dtype)  # It then saturates on every device.
    x = draw_input(generator, geometry.frame, geometry.shape, dtype, summed=True)
    return finish(generator, function, geometry.frame, [x], options)


def variance_case(generator, regime):
    dtype = pick(generator, POOLED_DTYPES)
    geometry = draw_geometry(generator, regime, itemsize(dtype), MOST_ELEMENTS // 10)
    options = geometry.options(generator) | pick(generator, [{}, {}, {"ddof": 1}, {"ddof": 2.5}])
    options |= {"dtype": pick(generator, FLOATS)} if chance(generator, 0.3) else {}
    options |= draw_nodata(generator, dtype, options.get("dtype"))
    kinds = [kind for kind in kinds_for(dtype, summed=True) if kind != "uneven"] + ["offset"] * 4 * (
        dtype != "bool"
    )
    x = Input(geometry.shape, dtype, pick(generator, kinds), draw_memory(generator, geometry.frame, dtype))
    return finish(generator, pick(generator, ["var_pool", "std_pool"]), geometry.frame, [x], options)


def norm_case(generator, regime):
    dtype = pick(generator, GRADIENT_DTYPES)
    geometry = draw_geometry(generator, regime, itemsize(dtype), MOST_ELEMENTS // 10)
    options = geometry.options(generator) | ({"p": pick(generator, POWERS)} if chance(generator, 0.9) else {})
    kind = pick(
        generator, [*kinds_for(dtype, summed=True), "far_from_one", "far_from_one", "masked", "extreme"]
    )
    x = Input(geometry.shape, dtype, kind, draw_memory(generator, geometry.frame, dtype))
    return finish(generator, "lp_pool", geometry.frame, [x], options)


def mode_case(generator, regime):
    dtype = pick(generator, (*INTEGERS, "bool", "uint8", "uint32", "uint64", "float32", "float16"))
    geometry = draw_geometry(generator, regime, itemsize(dtype), MOST_MODES)
    options = (
        geometry.options(generator)
        | pick(generator, [{"ties": "smallest"}, {"ties": "first"}])
        | draw_nodata(generator, dtype)
    )
    kind = (
        pick(generator, kinds_for(dtype, summed=False))
        if chance(generator, 0.4) or is_float(dtype)
        else "labels"
    )
    x = Input(geometry.shape, dtype, kind, draw_memory(generator, geometry.frame, dtype))
    return finish(generator, "mode_pool", geometry.frame, [x], options)


def quantile_case(generator, regime):
    dtype = pick(generator, POOLED_DTYPES)
    geometry = draw_geometry(generator, regime, itemsize(dtype), MOST_MODES // 2)
    options = geometry.options(generator) | draw_result_dtype(generator, dtype, required=False)
    options |= draw_nodata(generator, dtype, options.get("dtype"))
    options |= pick(generator, [{}, {}, {}, {"method": "lower"}, {"method": "higher"}])
    # Past 2**53, integers are interpolated exactly only at such shares as these.
    shares = [0, 0.25, 0.75, 1] + [0.1, 1 / 3, 0.99] * (
        is_float(dtype) or is_float(options.get("dtype", dtype))
    )
    options |= pick(generator, [{}, {"q": pick(generator, shares)}])
    x = draw_input(generator, geometry.frame, geometry.shape, dtype, summed=False)
    return finish(
        generator, "quantile_pool" if "q" in options else "median_pool", geometry.frame, [x], options
    )


def selecting_case(generator, regime, families):
    """A case of one of these families, with some of `where`, `min_count`, `boundary` and `fill`."""
    while True:
        case = WINDOWED[pick(generator, families)](generator, regime)
        x, options = case.inputs[0], {**case.options, "boundary": "skip"}
        if math.prod(x.shape) <= MOST_ELEMENTS // 4:
            break
    rank = len(reference.pooled_axes(len(x.shape), options.get("layout"), options.get("axes")))
    numbers = [0, 1] + [-2.5, inf, nan] * is_float(x.dtype) + [limits(x.dtype)[1]] * (not is_float(x.dtype))
    if chance(generator, 0.6):
        each = [pick(generator, [*BOUNDARIES, pick(generator, numbers)]) for _ in range(rank)]
        options["boundary"] = pick(generator, [each[0], tuple(each)])
    if chance(generator, 0.4) and ("nodata" in options or is_float(case.dtypes[-1])):
        taps = np.broadcast_to(options["window"], rank).prod()
        options["min_count"] = int(pick(generator, [0, 1, 2, taps // 2, taps, taps + 300]))
    shape = tuple(1 if chance(generator, 0.2) else extent for extent in x.shape)
    where = (
        Input(shape, "bool", memory=Memory(x.memory.order))
        if chance(generator, 0.8)
        else Input(shape[-1:], "bool")
    )
    masked = chance(generator, 0.5) or options == {**case.options, "boundary": "skip"}
    is_floating = is_float(case.dtypes[-1]) or case.function in ("var_pool", "std_pool")
    is_marked = is_floating or "nodata" in options or case.function in ("max_pool", "min_pool", "sum_pool")
    if chance(generator, 0.25) or (masked and not is_marked):
        options["fill"] = 1
    return dataclasses.replace(case, inputs=[x, where] if masked else [x], options=options)


def adaptive_case(generator, function):
    dtype, summed = pick(generator, POOLED_DTYPES), function == "adaptive_avg_pool"
    frame, extents, bins = draw_adaptive(generator, itemsize(dtype))
    indices = not summed and chance(generator, 0.5)
    options = draw_selection(generator, frame, indices=indices)
    one_serves = options and len(set(bins)) == 1
    options |= {"size": bins[0]} if one_serves else draw_size(generator, frame.shape(bins), options)
    if indices:
        options["return_indices"] = True
    if summed:
        options |= draw_result_dtype(generator, dtype, required=dtype == "bool")
    x = draw_input(generator, frame, frame.shape(extents), dtype, summed=summed)
    return finish(generator, function, frame, [x], options)


def max_gradient_case(generator, regime, function):
    dtype = pick(generator, GRADIENT_DTYPES)
    geometry = draw_geometry(generator, regime, itemsize(dtype))
    frame, options = geometry.frame, geometry.options(generator)
    first_order = function == "max_pool_grad"
    shape = reference.output_shape(geometry.shape, **options) if first_order else geometry.shape
    inputs = [
        draw_input(generator, frame, geometry.shape, dtype, summed=False),
        draw_input(generator, frame, shape, dtype, summed=True),
    ]
    return finish(generator, function, frame, inputs, options | draw_nodata(generator, dtype))


def mean_gradient_case(generator, regime):
    dtype = pick(generator, GRADIENT_DTYPES)
    geometry = draw_geometry(generator, regime, itemsize(dtype))
    frame, options = geometry.frame, geometry.options(generator)
    dy = draw_input(generator, frame, reference.output_shape(geometry.shape, **options), dtype, summed=True)
    options |= draw_size(generator, geometry.shape, options) | draw_divisor(generator)
    return finish(generator, "avg_pool_grad", frame, [dy], options)


def indexed_case(generator, function):
    """The indices are any that fit, not only those that a pooling could give."""
    dtype = pick(generator, POOLED_DTYPES if function == "max_unpool" else GRADIENT_DTYPES)
    index_dtype = pick(generator, INTEGERS + ("int64",) * 8)
    while True:
        rank = pick(generator, [1, 2, 2, 2, 3, 4])
        frame = draw_frame(generator, rank, itemsize(dtype), pick(generator, ARRANGEMENTS))
        pooled = draw_extents(generator, frame)
        extents = [max(int(extent * pick(generator, [0.3, 1, 2, 2, 3])), 1) for extent in pooled]
        if math.prod(pooled) <= MOST_WINDOWS and math.prod(frame.shape(extents)) <= MOST_ELEMENTS:
            break
    options = draw_selection(generator, frame, indices=True)
    memory = draw_memory(generator, frame, index_dtype)
    indices = Input(frame.shape(pooled), index_dtype, memory=memory, plane_size=math.prod(extents))
    if function != "max_pool_grad_grad_from_indices":
        gradient = draw_input(generator, frame, frame.shape(pooled), dtype, summed=True)
        options |= draw_size(generator, frame.shape(extents), options)
    else:
        gradient = draw_input(generator, frame, frame.shape(extents), dtype, summed=True)
    return finish(generator, function, frame, [gradient, indices], options)


def block_case(generator, function, block):
    """`block` is the size along the last axis; the other axes mostly share it."""
    dtype, arrangement = pick(generator, MOVED_DTYPES), pick(generator, [*ARRANGEMENTS, "vector"])
    while True:
        rank = 2 if arrangement == "vector" else pick(generator, [1, 2, 2, 2, 3])
        frame = draw_frame(generator, rank, itemsize(dtype), arrangement)
        uniform = chance(generator, 0.7)
        blocks = [block if uniform else between(generator, 1, 4) for _ in range(rank - 1)] + [block]
        extents = [between(generator, 1, 4) for _ in range(rank - 1)] + [frame.row]
        if function == "depth_to_space":
            shape = frame.shape(extents, frame.channels * math.prod(blocks))
        else:
            shape = frame.shape([extent * size for extent, size in zip(extents, blocks, strict=True)])
        if "C" in frame.letters and math.prod(shape) <= 4 * MOST_ELEMENTS:
            break
    options = {"block": block if uniform else tuple(blocks), "layout": frame.layout(generator)}
    options |= pick(generator, [{}, {"order": "DCR"}, {"order": "CRD"}, {"order": "CRD"}])
    x = Input(shape, dtype, "any_bits", draw_memory(generator, frame, dtype))
    return finish(generator, function, frame, [x], options)


BLOCKS = (1, 2, 3, 4, 5, 8, 16)

# Each takes a generator and a regime.
WINDOWED = {
    "extreme": lambda generator, regime: extreme_case(generator, regime, indices=False),
    "extreme_with_indices": lambda generator, regime: extreme_case(generator, regime, indices=True),
    "avg_pool": lambda generator, regime: additive_case(generator, regime, "avg_pool"),
    "sum_pool": lambda generator, regime: additive_case(generator, regime, "sum_pool"),
    "max_pool_grad": lambda generator, regime: max_gradient_case(generator, regime, "max_pool_grad"),
    "max_pool_grad_grad": lambda generator, regime: max_gradient_case(
        generator, regime, "max_pool_grad_grad"
    ),
    "avg_pool_grad": mean_gradient_case,
    "variance": variance_case,
    "lp_pool": norm_case,
    "mode_pool": mode_case,
    "quantile": quantile_case,
    "selected_extreme": functools.partial(selecting_case, families=["extreme", "extreme_with_indices"]),
    "selected_sum": functools.partial(
        selecting_case, families=["avg_pool", "avg_pool", "sum_pool", "variance"]
    ),
    "selected_rank": functools.partial(selecting_case, families=["mode_pool", "quantile"]),
}

# Each takes a generator and its own name.
UNWINDOWED = {
    **dict.fromkeys(("adaptive_max_pool", "adaptive_avg_pool"), adaptive_case),
    **dict.fromkeys(
        ("max_pool_grad_from_indices", "max_pool_grad_grad_from_indices", "max_unpool"), indexed_case
    ),
}
