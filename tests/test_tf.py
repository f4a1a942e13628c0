"""`poolkit.tf` beside TensorFlow itself: the same keywords go to both."""

import inspect
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
import torch

import poolkit.tf
import reference
from comparison import assert_equal, assert_matches, assert_same_bits

# Extents, ksize, strides, padding and explicit pads, for the spatial axes alone.
PLANES = {
    "tiles": ((8, 10), (2, 2), (2, 2), "VALID", None),
    "uneven_same": ((8, 11), (3, 4), (2, 3), "SAME", None),
    "skipping_same": ((6, 7), (1, 2), (3, 1), "SAME", None),
}
EXPLICIT = {"explicit": ((7, 9), (3, 2), (2, 1), "EXPLICIT", ((2, 1), (0, 1)))}
VOLUMES = {
    "volume_tiles": ((4, 6, 5), (2, 2, 2), (2, 2, 2), "VALID", None),
    "volume_same": ((5, 4, 7), (3, 2, 3), (2, 1, 2), "SAME", None),
}
LAYERS = PLANES | EXPLICIT | VOLUMES
BATCH, CHANNELS = 2, 8

each_order = pytest.mark.parametrize("channels_last", [True, False], ids=["channels_last", "channels_first"])


def layer(name, channels_last=True):
    """An input shape, the attributes, and the infix of the ops' names."""
    extents, window, stride, padding, pads = LAYERS[name]

    def placed(batch, channels, spatial):
        return [batch, *spatial, channels] if channels_last else [batch, channels, *spatial]

    attributes = {"ksize": placed(1, 1, window), "strides": placed(1, 1, stride), "padding": padding}
    if not channels_last:
        attributes["data_format"] = "NCHW" if len(extents) == 2 else "NCDHW"
    if pads:
        attributes["explicit_paddings"] = np.ravel(placed((0, 0), (0, 0), pads)).tolist()
    return placed(BATCH, CHANNELS, extents), attributes, "3D" * (len(extents) == 3)


def distinct(shape, seed=0):
    """Whole numbers, so sums are exact, and no ties, where TensorFlow's kernels disagree among themselves."""
    return np.random.default_rng(seed).permutation(np.prod(shape)).reshape(shape).astype(np.float32)


def tied(shape):
    return np.random.default_rng(0).integers(-2, 3, shape).astype(np.float32)


def theirs(op, *, xla=False, **keywords):
    """Through XLA where asked, or for a layout that the ordinary CPU kernels refuse."""
    xla = xla or keywords.get("data_format", "NHWC") not in ("NHWC", "NDHWC")
    arrays = {name: keywords.pop(name) for name in list(keywords) if isinstance(keywords[name], np.ndarray)}

    def call(arrays):
        return getattr(tf.raw_ops, op)(**arrays, **keywords)

    # Given a NumPy array, an op would convert it to its default dtype.
    arrays = {name: tf.constant(array) for name, array in arrays.items()}
    result = (tf.function(call, jit_compile=True, autograph=False) if xla else call)(arrays)
    return tuple(part.numpy() for part in result) if isinstance(result, tuple) else result.numpy()


def ours(op, **keywords):
    return getattr(poolkit.tf, op)(**keywords)


def agreed(op, *, xla=False, **keywords):
    expected = theirs(op, xla=xla, **keywords)
    assert_matches(ours(op, **keywords), expected)
    return expected


def agreed_within_rounding(op, taps, **keywords):
    """For input without negative terms, whose result is the magnitude that bounds each side's error."""
    expected = theirs(op, **keywords).astype(np.float64)
    single = np.dtype(np.float32)
    one_side = reference.estimate(expected, expected, taps, single, single, divided=True)
    assert_matches(ours(op, **keywords), reference.Estimate(expected, 2 * one_side.error, single))
    return expected


@pytest.mark.parametrize("op", poolkit.tf.__all__)
def test_signature_is_tensorflows(op):
    mine, original = (
        inspect.signature(getattr(module, op)).parameters for module in (poolkit.tf, tf.raw_ops)
    )
    assert list(mine) == [*original, *["propagate_nans"] * op.startswith("Max")]
    for name, parameter in original.items():
        default = mine[name].default
        assert parameter.default == (list(default) if isinstance(default, tuple) else default)


def test_tensorflow_is_not_imported():
    program = "import sys, poolkit.tf; sys.exit('tensorflow' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)


@each_order
@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.sampled(4)
def test_max_and_its_gradients(name, channels_last):
    shape, attributes, infix = layer(name, channels_last)
    x = distinct(shape) - 1000
    if name in EXPLICIT and not channels_last:
        # XLA takes no explicit padding, so TensorFlow answers in its own layout.
        _, plain, _ = layer(name)
        moved = x.transpose(0, 2, 3, 1)
        y = theirs("MaxPool", input=moved, **plain)
        dx = theirs("MaxPoolGrad", orig_input=moved, orig_output=y, grad=y, **plain)
        y, dx = y.transpose(0, 3, 1, 2), dx.transpose(0, 3, 1, 2)
        assert_equal(ours("MaxPool", input=x, **attributes), y)
        assert_equal(ours("MaxPoolGrad", orig_input=x, orig_output=y, grad=y, **attributes), dx)
        return
    y = agreed(f"MaxPool{infix}", input=x, **attributes)
    agreed(f"MaxPool{infix}Grad", orig_input=x, orig_output=y, grad=distinct(y.shape, 1), **attributes)
    if name not in EXPLICIT:
        # XLA's second-order gradient keeps only the upper 16 bits of each element.
        x = distinct(shape) % 251
        y = theirs(f"MaxPool{infix}", input=x, **attributes)
        agreed(f"MaxPool{infix}GradGrad", orig_input=x, orig_output=y, grad=x + 1, **attributes)


@pytest.mark.parametrize("name", ["uneven_same", "volume_tiles"])
def test_the_first_tie_gets_the_gradient(name):
    shape, attributes, infix = layer(name)
    x = tied(shape)
    y = agreed(f"MaxPool{infix}", input=x, **attributes)
    known = {"orig_input": x, "orig_output": y, **attributes}
    # In 3-D the ordinary kernel gives the whole gradient to every tie.
    agreed(f"MaxPool{infix}Grad", xla=bool(infix), grad=distinct(y.shape), **known)
    agreed(f"MaxPool{infix}GradGrad", grad=distinct(shape), **known)


@each_order
@pytest.mark.parametrize("name", ["tiles", "uneven_same", *VOLUMES])
@pytest.mark.sampled(2)
def test_mean_and_its_gradient(name, channels_last):
    shape, attributes, infix = layer(name, channels_last)
    taps, source = np.prod(attributes["ksize"]), {"input" if infix else "value": distinct(shape)}
    y = agreed_within_rounding(f"AvgPool{infix}", taps, **source, **attributes)
    gradient = {"orig_input_shape": shape, "grad": distinct(y.shape)}
    agreed_within_rounding(f"AvgPool{infix}Grad", taps, **gradient, **attributes)


@pytest.mark.parametrize("include_batch_in_index", [False, True])
@pytest.mark.parametrize("name", PLANES)
def test_argmax_and_its_gradients(name, include_batch_in_index):
    shape, attributes, _ = layer(name)
    x, ddx = tied(shape), distinct(shape)
    numbered = {"input": x, "include_batch_in_index": include_batch_in_index, **attributes}
    y, argmax = agreed("MaxPoolWithArgmax", **numbered)
    agreed("MaxPoolGradWithArgmax", grad=distinct(y.shape), argmax=argmax, **numbered)
    # TensorFlow has no CPU kernel for this op, but its twin without indices must give the same.
    expected = theirs("MaxPoolGradGrad", orig_input=x, orig_output=y, grad=ddx, **attributes)
    assert_equal(ours("MaxPoolGradGradWithArgmax", grad=ddx, argmax=argmax, **numbered), expected)


def test_argmax_may_name_any_element_of_its_image():
    shape, attributes, _ = layer("tiles")
    dy = distinct((BATCH, 4, 5, CHANNELS))
    argmax = np.random.default_rng(0).integers(0, np.prod(shape[1:]), dy.shape)
    agreed("MaxPoolGradWithArgmax", input=distinct(shape), grad=dy, argmax=argmax, **attributes)


@pytest.mark.parametrize("dtype", [tf.int32, np.int32, "int32"], ids=repr)
def test_narrow_argmax(dtype):
    shape, attributes, _ = layer("tiles")
    result = ours("MaxPoolWithArgmax", input=tied(shape), Targmax=dtype, **attributes)
    y, argmax = theirs("MaxPoolWithArgmax", input=tied(shape), **attributes)
    assert_equal(result.output, y)
    assert_equal(result.argmax, argmax.astype(np.int32))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64", "int8", "uint8", "int32"])
def test_other_dtypes(dtype):
    shape, attributes, _ = layer("tiles")
    agreed("MaxPool", input=(distinct(shape) % 100).astype(dtype), **attributes)


@pytest.mark.parametrize("window", [2, 8])
def test_depthwise(window):
    attributes = {"ksize": [1, 1, 1, window], "strides": [1, 1, 1, window], "padding": "VALID"}
    x = distinct((2, 3, 5, 8))
    y = agreed("MaxPool", input=x, **attributes)
    # TensorFlow offers neither the gradient nor the other layout.
    dx = ours("MaxPoolGrad", orig_input=x, orig_output=y, grad=y, **attributes)
    assert_equal(dx, x * (x == y.repeat(window, axis=3)))
    sizes = [1, window, 1, 1]
    first = poolkit.tf.MaxPool(x.transpose(0, 3, 1, 2), sizes, sizes, "SAME", data_format="NCHW")
    assert_equal(first, y.transpose(0, 3, 1, 2))


@pytest.mark.parametrize("name", ["tiles", "uneven_same"])
def test_packed_channels(name):
    (batch, channels, *extents), attributes, _ = layer(name, channels_last=False)
    x = np.random.default_rng(0).integers(-128, 128, (batch, channels // 4, *extents, 4), np.int8)
    agreed("MaxPool", input=x, **attributes | {"data_format": "NCHW_VECT_C"})


@pytest.mark.parametrize("block_size", [2, 3])
@pytest.mark.parametrize("data_format", ["NHWC", "NCHW", "NCHW_VECT_C"])
def test_block_moves(data_format, block_size):
    depth = block_size**2
    shape = {
        "NHWC": (2, 3, 5, 8 * depth),
        "NCHW": (2, 8 * depth, 3, 5),
        "NCHW_VECT_C": (2, 2 * depth, 3, 5, 4),
    }
    x = np.random.default_rng(0).integers(-128, 128, shape[data_format], np.int8)
    wide = agreed("DepthToSpace", input=x, block_size=block_size, data_format=data_format)
    assert_same_bits(agreed("SpaceToDepth", input=wide, block_size=block_size, data_format=data_format), x)


NANS = np.array([[np.nan, 1, 3, 2], [9, np.nan, 3, 2], [1, 3, 2, np.nan], [np.nan] * 4], np.float32)[
    None, ..., None
]
ROWS = {"ksize": [1, 1, 4, 1], "strides": [1, 1, 4, 1], "padding": "VALID"}


def test_nan_is_skipped_as_tensorflow_skips_it():
    agreed("MaxPool", input=NANS[:, :3], **ROWS)


@pytest.mark.parametrize(
    ("propagate_nans", "values", "winners"),
    [(False, [3, 9, 3, np.nan], [2, 4, 9, -1]), (True, [np.nan] * 4, [0, 5, 11, 15])],
)
def test_every_max_op_picks_the_same_winner(propagate_nans, values, winners):
    options = ROWS | {"propagate_nans": propagate_nans}
    y, argmax = np.float32(values).reshape(1, 4, 1, 1), np.reshape(winners, (1, 4, 1, 1))
    dy, ddx = np.ones_like(y), np.arange(1, 17, dtype=np.float32).reshape(NANS.shape)
    dx, ddy = np.isin(ddx - 1, winners).astype(np.float32), (argmax + 1).astype(np.float32)

    assert_matches(poolkit.tf.MaxPoolWithArgmax(NANS, **options), (y, argmax))
    assert_equal(poolkit.tf.MaxPoolGradWithArgmax(NANS, dy, argmax, **options), dx)
    assert_equal(poolkit.tf.MaxPoolGradGradWithArgmax(NANS, ddx, argmax, **options), ddy)
    volume = options | {"ksize": [1, 1, 1, 4, 1], "strides": [1, 1, 1, 4, 1]}
    for suffix, arrays, expected in [
        ("", [NANS], y),
        ("Grad", [NANS, y, dy], dx),
        ("GradGrad", [NANS, y, ddx], ddy),
    ]:
        assert_equal(getattr(poolkit.tf, f"MaxPool{suffix}")(*arrays, **options), expected)
        deeper = [array[None] for array in arrays]
        assert_equal(getattr(poolkit.tf, f"MaxPool3D{suffix}")(*deeper, **volume), expected[None])


def test_defects_are_not_copied():
    def row(value, dtype):
        return np.full((1, 1, 4, 1), value, dtype)

    assert poolkit.tf.MaxPool(row(-np.inf, np.float32), **ROWS).item() == -np.inf
    assert poolkit.tf.AvgPool(row(60000, np.float16), **ROWS).item() == 60000
    near_ties = np.float32([1e-6, 2e-6, 3e-6, 0]).reshape(1, 1, 1, 4, 1)
    one, sizes = np.ones([1] * 5, np.float32), [1, 1, 1, 4, 1]
    dx = poolkit.tf.MaxPool3DGrad(near_ties, one * 3e-6, one, sizes, sizes, "VALID")
    assert dx.ravel().tolist() == [0, 0, 1, 0]


@pytest.mark.parametrize("include_batch_in_index", [False, True])
@pytest.mark.parametrize("shape", [(0, 2, 4, 3), (2, 2, 4, 0)])
def test_empty_input_has_empty_indices(shape, include_batch_in_index):
    x, options = np.ones(shape, np.float32), ROWS | {"include_batch_in_index": include_batch_in_index}
    y, argmax = poolkit.tf.MaxPoolWithArgmax(x, **options)
    assert y.shape == argmax.shape == (shape[0], 2, 1, shape[3])
    assert poolkit.tf.MaxPoolGradWithArgmax(x, y, argmax, **options).shape == shape


def test_pytorch_tensors_stay_tensors_and_keep_their_gradients():
    shape, attributes, _ = layer("tiles")
    x = torch.tensor(tied(shape), requires_grad=True)
    y, argmax = poolkit.tf.MaxPoolWithArgmax(x, Targmax=torch.int32, **attributes)
    assert argmax.dtype == torch.int32
    y.backward(y.detach())
    assert torch.equal(x.grad, poolkit.tf.MaxPoolGradWithArgmax(x.detach(), y.detach(), argmax, **attributes))


@pytest.mark.parametrize("wrap", [tf.constant, tf.Variable])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_eager_tensors_give_numpy(wrap, dtype):
    shape, attributes, _ = layer("tiles")
    x = tied(shape).astype(dtype)
    result = poolkit.tf.MaxPool(wrap(x), **attributes)
    assert type(result) is np.ndarray
    assert_equal(result, theirs("MaxPool", input=x, **attributes))


@pytest.mark.parametrize("spell", [tf.shape, lambda tensor: tensor.shape], ids=["tensor", "TensorShape"])
def test_orig_input_shape_as_tensorflow_gives_it(spell):
    x = tf.ones((1, 1, 4, 1))
    assert_equal(poolkit.tf.AvgPoolGrad(spell(x), 4 * x[:, :, :1], **ROWS), x.numpy())


@pytest.mark.parametrize(
    "pool", [lambda x: poolkit.tf.MaxPool(x, **ROWS), lambda x: poolkit.max_pool(x, 4, axes=2)]
)
def test_a_gradient_is_never_cut_off_in_silence(pool):
    x = tf.ones((1, 1, 4, 1))
    variable = tf.Variable(x)
    with tf.GradientTape() as tape:
        pool(x)
        tape.watch(x)
        for watched in (x, x + 1, variable):
            with pytest.raises(TypeError, match="tape"):
                pool(watched)
    with tf.autodiff.ForwardAccumulator(x, x), pytest.raises(TypeError, match="tape"):
        pool(x)
    with pytest.raises(TypeError, match="symbolic"):
        tf.function(pool, autograph=False)(x)


def test_custom_gradient_puts_poolkit_on_a_tape():
    shape, attributes, _ = layer("uneven_same")

    @tf.custom_gradient
    def pool(x):
        y = poolkit.tf.MaxPool(x.numpy(), **attributes)
        return y, lambda dy: poolkit.tf.MaxPoolGrad(x.numpy(), y, dy.numpy(), **attributes)

    x = tf.Variable(distinct(shape))
    with tf.GradientTape(persistent=True) as tape:
        losses = [tf.reduce_sum(y**2) for y in (pool(x + 0), tf.raw_ops.MaxPool(input=x, **attributes))]
    assert_equal(*(np.asarray(tape.gradient(loss, x)) for loss in losses))


X, Y = np.ones((1, 2, 4, 6), np.float32), np.ones((1, 2, 1, 6), np.float32)
VALID_CALLS = {
    "MaxPool": {"input": X, **ROWS},
    "MaxPoolGrad": {"orig_input": X, "orig_output": Y, "grad": Y, **ROWS},
    "MaxPoolGradGrad": {"orig_input": X, "orig_output": Y, "grad": X, **ROWS},
    "MaxPoolWithArgmax": {"input": X, **ROWS},
    "MaxPoolGradWithArgmax": {"input": X, "grad": Y, "argmax": Y.astype(np.int64), **ROWS},
    "AvgPool": {"value": X, **ROWS},
    "AvgPoolGrad": {"orig_input_shape": X.shape, "grad": Y, **ROWS},
    "SpaceToDepth": {"input": X, "block_size": 2},
}
HUGE = np.broadcast_to(np.int8(0), (1, 2**15, 2**15, 3))


def depthwise(*sizes):
    return {"ksize": sizes, "strides": sizes}


@pytest.mark.parametrize(
    ("op", "error", "named", "changes"),
    [
        ("MaxPool", ValueError, "ksize", {"ksize": [2, 2]}),
        ("MaxPool", TypeError, "ksize", {"ksize": 2}),
        ("MaxPool", ValueError, "ksize", {"ksize": [1, 0, 2, 1]}),
        ("MaxPool", TypeError, "strides", {"strides": [1, 1.0, 1, 1]}),
        ("MaxPool", ValueError, "batch", {"strides": [2, 1, 1, 1]}),
        ("MaxPool", ValueError, "padding", {"padding": "same"}),
        ("MaxPool", ValueError, "data_format", {"data_format": "NDHWC"}),
        ("MaxPool", ValueError, "data_format", {"data_format": "NCHW_VECT_C"}),
        ("MaxPool", ValueError, "data_format", {"input": X[0]}),
        ("MaxPool", ValueError, "explicit_paddings", {"explicit_paddings": [0] * 8}),
        ("MaxPool", ValueError, "explicit_paddings", {"padding": "EXPLICIT"}),
        (
            "MaxPool",
            ValueError,
            "explicit_paddings",
            {"padding": "EXPLICIT", "explicit_paddings": [0] * 7 + [1]},
        ),
        (
            "MaxPool",
            ValueError,
            "ksize",
            {"padding": "EXPLICIT", "explicit_paddings": [0, 0, 0, 0, 4, 0, 0, 0]},
        ),
        ("MaxPool", ValueError, "ksize", depthwise(1, 1, 1, 4)),
        ("MaxPool", ValueError, "ksize", depthwise(1, 2, 1, 2)),
        ("MaxPool", ValueError, "strides", {"ksize": [1, 1, 1, 2], "strides": [1, 1, 1, 1]}),
        ("MaxPool", TypeError, "propagate_nans", {"propagate_nans": "yes"}),
        ("MaxPoolGrad", ValueError, "orig_output", {"orig_output": X}),
        ("MaxPoolGrad", ValueError, "grad", {"grad": X}),
        ("MaxPoolGrad", TypeError, "grad", {"grad": Y.astype(np.float64)}),
        ("MaxPoolGradGrad", ValueError, "grad", {"grad": Y}),
        ("MaxPoolWithArgmax", TypeError, "Targmax", {"Targmax": tf.float32}),
        ("MaxPoolWithArgmax", ValueError, "Targmax", {"input": HUGE, "Targmax": tf.int32}),
        ("MaxPoolGradWithArgmax", TypeError, "argmax", {"argmax": Y}),
        ("MaxPoolGradWithArgmax", ValueError, "argmax", {"argmax": X.astype(np.int64)}),
        ("MaxPoolGradWithArgmax", IndexError, "indices", {"argmax": np.full(Y.shape, X.size)}),
        ("AvgPool", ValueError, "padding", {"padding": "EXPLICIT"}),
        ("AvgPoolGrad", ValueError, "orig_input_shape", {"orig_input_shape": [2, 4]}),
        ("AvgPoolGrad", ValueError, "grad", {"orig_input_shape": [1, 2, 8, 6]}),
        ("SpaceToDepth", ValueError, "block_size", {"block_size": 1}),
    ],
)
def test_fault_is_named_in_tensorflows_words(op, error, named, changes):
    ours(op, **VALID_CALLS[op])
    with pytest.raises(error, match=rf"\b{named}\b"):
        ours(op, **VALID_CALLS[op] | changes)
