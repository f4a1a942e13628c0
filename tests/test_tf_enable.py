"""TensorFlow's own ops with poolkit switched on, beside the same ops with it off."""

import os
import signal
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import poolkit as pk
import poolkit.tf

PLANE, VOLUME = (2, 64, 65, 32), (2, 15, 16, 17, 16)
POOL = {"ksize": [1, 3, 3, 1], "strides": [1, 2, 2, 1], "padding": "SAME"}


def distinct(shape, dtype="float32"):
    """Whole numbers, so that sums are exact, and no ties."""
    return tf.constant(np.random.default_rng(0).permutation(np.prod(shape)).reshape(shape).astype(dtype))


def outcomes():
    return {(op, outcome) for framework, op, outcome in pk.usage() if framework == "tensorflow"}


def served(*ops):
    return {(op, "served") for op in ops}


def assert_close(actual, expected):
    for mine, theirs in zip(tf.nest.flatten(actual), tf.nest.flatten(expected), strict=True):
        assert (mine.shape, mine.dtype) == (theirs.shape, theirs.dtype)
        if theirs.dtype in (tf.float32, tf.float64):
            np.testing.assert_allclose(mine, theirs, rtol=2e-6)
        else:
            np.testing.assert_array_equal(mine, theirs)


def assert_unchanged(call, expected_outcomes):
    expected = call()
    with poolkit.tf.enable():
        assert_close(call(), expected)
    assert outcomes() == expected_outcomes


def two_orders(pool, x):
    """The result, the gradient, and the gradient of that with respect to the incoming one."""
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = pool(x)
    dy = y % 7
    with tf.GradientTape() as outer:
        outer.watch(dy)
        dx = tape.gradient(y, x, dy)
    return y, dx, outer.gradient(dx, dy, x % 5)


def max_v2(x, data_format):
    sizes = [1, 3, 3, 1] if data_format == "NHWC" else [1, 1, 3, 3]
    return tf.raw_ops.MaxPoolV2(input=x, ksize=sizes, strides=sizes, padding="SAME", data_format=data_format)


def windowed(pool, *geometry):
    return lambda x, data_format: pool(x, *geometry, data_format=data_format)


MAX_OPS = ("MaxPool", "MaxPoolGrad", "MaxPoolGradGrad")
LAYERS = {
    "max": (PLANE, windowed(tf.nn.max_pool2d, 3, 2, "SAME"), MAX_OPS),
    "max_v2": (PLANE, max_v2, [op + "V2" for op in MAX_OPS]),
    "mean": (PLANE, windowed(tf.nn.avg_pool2d, 3, 2, "SAME"), ["AvgPool", "AvgPoolGrad"]),
    "max_3d": (
        VOLUME,
        windowed(tf.nn.max_pool3d, 2, 2, "SAME"),
        [op.replace("Pool", "Pool3D") for op in MAX_OPS],
    ),
    "mean_3d": (VOLUME, windowed(tf.nn.avg_pool3d, 2, 2, "VALID"), ["AvgPool3D", "AvgPool3DGrad"]),
    "blocks": (PLANE, windowed(tf.nn.depth_to_space, 2), ["DepthToSpace", "SpaceToDepth"]),
}


@pytest.mark.parametrize("traced", [False, True], ids=["eager", "function"])
@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.sampled(2)
def test_ops_and_two_orders_of_gradients(name, traced):
    shape, pool, ops = LAYERS[name]
    last, first = ("NHWC", "NCHW") if len(shape) == 4 else ("NDHWC", "NCDHW")
    wrap = tf.function(autograph=False) if traced else lambda function: function
    run = wrap(lambda x, data_format: two_orders(lambda x: pool(x, data_format), x))
    x = distinct(shape)
    assert_unchanged(lambda: run(x, last), served(*ops))

    def moved(array):
        return tf.constant(np.moveaxis(array, -1, 1))

    with poolkit.tf.enable():
        results = run(moved(x), first)
    assert outcomes() == served(*ops)
    assert_close(results, [moved(each) for each in run(x, last)])
    with pytest.raises(tf.errors.OpError, match=r"NHWC|NDHWC|data_format"):
        run(moved(x), first)


def test_explicit_padding():
    x = distinct(PLANE)

    def call():
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = tf.nn.max_pool2d(x, (3, 2), (2, 1), [[0, 0], [2, 1], [0, 1], [0, 0]])
        return y, tape.gradient(y, x)

    assert_unchanged(call, served("MaxPool", "MaxPoolGrad"))


@pytest.mark.parametrize(
    ("with_batch", "index_dtype"), [(False, tf.int64), (True, tf.int64), (False, tf.int32)]
)
def test_argmax_and_its_gradients(with_batch, index_dtype):
    x, options = distinct(PLANE) % 3, POOL | {"include_batch_in_index": with_batch}

    def call():
        y, argmax = tf.raw_ops.MaxPoolWithArgmax(input=x, Targmax=index_dtype, **options)
        wide = tf.cast(argmax, tf.int64)
        return y, argmax, tf.raw_ops.MaxPoolGradWithArgmax(input=x, grad=y, argmax=wide, **options)

    assert_unchanged(call, served("MaxPoolWithArgmax", "MaxPoolGradWithArgmax"))
    y, argmax, _ = call()
    # TensorFlow has no CPU kernel for this op, but its twin without indices must give the same.
    with poolkit.tf.enable():
        ddy = tf.raw_ops.MaxPoolGradGradWithArgmax(input=x, grad=distinct(PLANE), argmax=argmax, **options)
    assert_close(ddy, tf.raw_ops.MaxPoolGradGrad(orig_input=x, orig_output=y, grad=distinct(PLANE), **POOL))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64", "uint8", "int64"])
def test_other_dtypes(dtype):
    x = tf.cast(distinct(PLANE) % 100, dtype)
    assert_unchanged(lambda: tf.nn.max_pool2d(x, 2, 2, "VALID"), served("MaxPool"))


def test_pooling_over_channels():
    x, sizes = distinct(PLANE), [1, 1, 1, 4]
    assert_unchanged(lambda: tf.nn.max_pool2d(x, sizes, sizes, "VALID"), served("MaxPool"))


def test_what_goes_to_tensorflow_has_a_reason():
    small, whole, nans = distinct((1, 4, 4, 2)), distinct(PLANE, "int32"), tf.fill(PLANE, np.nan)

    def call():
        y = tf.raw_ops.MaxPool(input=whole, **POOL)
        return [
            tf.raw_ops.AvgPool(value=small, **POOL),
            tf.raw_ops.AvgPool(value=small[:0], **POOL),
            tf.raw_ops.MaxPoolGrad(orig_input=whole, orig_output=y, grad=y, **POOL),
            tf.raw_ops.MaxPoolWithArgmax(input=nans, **POOL),
            tf.nn.space_to_depth(tf.fill([1, 2, 2, 1], "text"), 2),
        ]

    reasons = {
        "MaxPool": "served",
        "AvgPool": "a small tensor",
        "MaxPoolGrad": "dtype int32",
        "MaxPoolWithArgmax": "NaN or infinity",
        "SpaceToDepth": "dtype string",
    }
    assert_unchanged(call, set(reasons.items()))


def test_a_small_tensor_is_served_if_its_windows_are_wide():
    x = distinct((1, 32, 32, 1))
    assert_unchanged(lambda: tf.nn.max_pool2d(x, 11, 1, "SAME"), served("MaxPool"))


X = np.ones(PLANE, np.float32)
Y = X[:, ::2, ::2]


@pytest.mark.parametrize(
    ("op", "keywords"),
    [
        ("MaxPool", POOL | {"input": X, "ksize": [2, 3, 3, 1]}),
        ("MaxPool", POOL | {"input": X, "ksize": [1, 3, 3, 2]}),
        ("MaxPool", POOL | {"input": X, "ksize": [1, 99, 3, 1], "padding": "VALID"}),
        ("MaxPool", POOL | {"input": X[None]}),
        ("MaxPoolV2", POOL | {"input": X, "ksize": [1, 3, 3]}),
        ("MaxPoolGrad", POOL | {"orig_input": X, "orig_output": X, "grad": Y}),
        ("MaxPoolGrad", POOL | {"orig_input": X, "orig_output": Y, "grad": X}),
        ("MaxPoolGradGrad", POOL | {"orig_input": X, "orig_output": Y, "grad": Y}),
        ("AvgPool", {"value": X, "ksize": [1, 1, 1, 2], "strides": [1, 1, 1, 2], "padding": "VALID"}),
        ("AvgPoolGrad", POOL | {"orig_input_shape": [PLANE], "grad": Y}),
        ("DepthToSpace", {"input": X, "block_size": 3}),
        ("SpaceToDepth", {"input": X, "block_size": 2}),
    ],
)
def test_errors_stay_tensorflows(op, keywords):
    with pytest.raises(tf.errors.OpError) as expected:
        getattr(tf.raw_ops, op)(**keywords)
    with poolkit.tf.enable(), pytest.raises(expected.type) as actual:
        getattr(tf.raw_ops, op)(**keywords)
    assert actual.value.message == expected.value.message


def test_an_invalid_channels_first_call_is_an_invalid_argument():
    with poolkit.tf.enable(), pytest.raises(tf.errors.InvalidArgumentError, match="window 99"):
        tf.nn.max_pool2d(X, 99, 1, "VALID", "NCHW")


def failing_after_allocation(monkeypatch, fail):
    monkeypatch.setattr("poolkit.tf._serving.max_pool", lambda *arguments, **keywords: fail())


def test_tensorflow_takes_over_if_poolkit_fails(monkeypatch):
    failing_after_allocation(monkeypatch, lambda: bytearray(2**60))
    x = distinct(PLANE)
    assert_unchanged(lambda: tf.raw_ops.MaxPool(input=x, **POOL), {("MaxPool", "MemoryError in poolkit")})


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_ctrl_c_is_not_lost(monkeypatch, request):
    # A shell's background jobs ignore the signal.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    failing_after_allocation(monkeypatch, lambda: signal.raise_signal(signal.SIGINT))
    with poolkit.tf.enable(), pytest.raises(KeyboardInterrupt):
        tf.raw_ops.MaxPool(input=X, **POOL).numpy()


def test_switching_reaches_a_function_that_has_run_and_nests():
    x, pool = distinct(PLANE), tf.function(lambda x: tf.raw_ops.MaxPool(input=x, **POOL), autograph=False)
    pool(x)
    with poolkit.tf.enable():
        with poolkit.tf.enable():
            pool(x)
        pool(x)
    pool(x)
    assert pk.usage() == {("tensorflow", "MaxPool", "served"): 2}
    poolkit.tf.enable()
    poolkit.tf.disable()
    poolkit.tf.disable()
    pool(x)
    assert not pk.usage()


def test_many_threads():
    x = distinct(PLANE)
    expected = tf.raw_ops.MaxPool(input=x, **POOL)
    with poolkit.tf.enable(), ThreadPoolExecutor(4) as threads:
        results = list(threads.map(lambda shift: tf.raw_ops.MaxPool(input=x + shift, **POOL), range(40)))
    assert_close(results, [expected + shift for shift in range(40)])
    assert pk.usage() == {("tensorflow", "MaxPool", "served"): 40}


def test_asynchronous_execution_switches_it_off():
    """A tape waits for such an op with the GIL held."""
    x = distinct(PLANE)

    def call():
        return two_orders(lambda x: tf.raw_ops.MaxPool(input=x + 1, **POOL), x)

    expected = call()
    try:
        with poolkit.tf.enable(), pytest.warns(RuntimeWarning, match="asynchronously"):
            tf.config.experimental.set_synchronous_execution(False)
            assert_close(call(), expected)
        with pytest.warns(RuntimeWarning, match="asynchronously"):
            assert_unchanged(call, set())
    finally:
        tf.config.experimental.set_synchronous_execution(True)
    assert_unchanged(call, served(*MAX_OPS))


@pytest.mark.parametrize("action", ["always", "error"])
def test_xla_is_never_silent(action):
    x = distinct(PLANE)
    pool = tf.function(lambda x: tf.raw_ops.MaxPool(input=x, **POOL), autograph=False, jit_compile=True)
    with poolkit.tf.enable(), warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings(action, "XLA")
        y = pool(x)
    assert any("jit_compile" in str(warning.message) for warning in caught)
    assert outcomes() == {("MaxPool", "compiled by XLA")}
    assert_close(y, tf.raw_ops.MaxPool(input=x, **POOL))


def test_a_saved_model_holds_standard_ops(tmp_path):
    module, x = tf.Module(), distinct(PLANE)
    module.pool = tf.function(lambda x: tf.raw_ops.MaxPool(input=x, **POOL), autograph=False)
    with poolkit.tf.enable():
        module.pool(x)
        tf.saved_model.save(module, tmp_path)
    assert b"poolkit" not in (tmp_path / "saved_model.pb").read_bytes().lower()
    assert_unchanged(lambda: tf.saved_model.load(tmp_path).pool(x), served("MaxPool"))


def test_keras_fit_learns_the_same_weights():
    layers = tf.keras.layers
    images = np.random.default_rng(0).random((16, 64, 64, 3), np.float32)

    def fit():
        kernel = tf.keras.initializers.GlorotUniform(0)
        stack = [layers.Conv2D(32, 1, kernel_initializer=kernel), layers.MaxPooling2D(3, 1, "same")]
        model = tf.keras.Sequential([*stack, layers.AveragePooling2D(2)])
        model.compile("sgd", "mse")
        model.fit(images, np.ones((16, 32, 32, 32), np.float32), batch_size=8, shuffle=False, verbose=0)
        return model.get_weights()

    expected = fit()
    with poolkit.tf.enable():
        weights = fit()
    assert outcomes() == served("MaxPool", "MaxPoolGrad", "AvgPool", "AvgPoolGrad")
    for mine, theirs in zip(weights, expected, strict=True):
        np.testing.assert_allclose(mine, theirs, atol=1e-6)


@pytest.mark.parametrize("version", ["2.17.1", "2.23.0-rc0", "3.0.0"])
def test_an_untested_version_is_refused(monkeypatch, version):
    monkeypatch.setattr(tf, "__version__", version)
    before = pk.usage()
    with pytest.raises(RuntimeError, match=f"not been tested with TensorFlow {version}.*2.18 to 2.22"):
        poolkit.tf.enable()
    tf.raw_ops.MaxPool(input=X, **POOL)
    assert pk.usage() == before


def test_a_kernel_that_was_built_while_off_is_served_later():
    poolkit.tf.enable()
    poolkit.tf.disable()
    x, pool = distinct(PLANE), tf.function(lambda x: tf.nn.max_pool2d(x, 5, 4, "SAME"), autograph=False)
    assert_unchanged(lambda: pool(x), served("MaxPool"))


def run_alone(program, *arguments, **variables):
    path = os.pathsep.join(map(str, (Path(pk.__file__).parents[1], Path(__file__).parent)))
    command, environment = [sys.executable, "-c", program, *arguments], {"PYTHONPATH": path} | variables
    finished = subprocess.run(command, env=os.environ | environment, capture_output=True, timeout=300)
    assert finished.returncode == 0, finished.stderr.decode()


FIRST_PROCESS = """
import sys, pytest, tensorflow as tf, poolkit as pk, poolkit.tf
from poolkit.tf import _registry

poolkit.tf.disable()
module, x = tf.Module(), tf.random.uniform((2, 64, 64, 32))
module.pool = tf.function(lambda x: tf.nn.max_pool2d(x, 2, 2, "VALID"), autograph=False)

def pool():
    return module.pool(x), module.pool.python_function(x)

with pytest.MonkeyPatch.context() as patch, pytest.raises(RuntimeError, match="lacks a hook.*no_such_symbol"):
    patch.setattr(_registry, "_LIST_KERNELS", "no_such_symbol")
    poolkit.tf.enable()
pool()
assert not pk.usage()

# Both have stock kernels in TensorFlow's cache by now.
pk.enable()
pool()
assert pk.usage() == {("tensorflow", "MaxPool", "served"): 2}
tf.saved_model.save(module, sys.argv[1])

# Threads that are still pooling must not break the exit.
batches = iter(tf.data.Dataset.from_tensors(x).repeat().map(module.pool, 2).filter(
    lambda y: tf.random.uniform([]) < 0.01).prefetch(100))
next(batches)
"""

SECOND_PROCESS = """
import functools, sys, pytest, tensorflow as tf

x = tf.ones((2, 64, 64, 32))
loaded = tf.saved_model.load(sys.argv[1])
assert loaded.pool(x).shape == (2, 32, 32, 32) and "poolkit" not in sys.modules

import poolkit as pk
with pytest.warns(RuntimeWarning, match="TF_ENABLE_ONEDNN_OPTS=0"):
    pk.enable()
loaded.pool(x), tf.nn.max_pool2d(x, 2, 2, "VALID"), tf.nn.space_to_depth(x, 2)
assert pk.usage() == {
    ("tensorflow", "MaxPool", "a small tensor for oneDNN"): 2, ("tensorflow", "SpaceToDepth", "served"): 1
}, pk.usage()
pk.disable()

from test_tf_enable import assert_unchanged, distinct, served

def first_order(pool, x):
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = pool(x)
    return y, tape.gradient(y, x, y // 1024 % 7)

wide = distinct((2, 128, 128, 64))
assert_unchanged(lambda: tf.nn.max_pool2d(wide, 3, 2, "SAME"), {("MaxPool", "as fast in oneDNN")})

for layout, shape, rank in (
    ("NHWC", (2, 257, 256, 3), ""), ("NCHW", (2, 17, 257, 256), ""), ("NDHWC", (2, 41, 40, 42, 3), "3D")
):
    x, maximum, mean = distinct(shape), "MaxPool" + rank, "AvgPool" + rank
    largest = lambda x: tf.nn.max_pool(x, 3, 2, "SAME", layout)
    average = lambda x: tf.nn.avg_pool(x, 2, 2, "SAME", layout)
    for wrap in (lambda f: f, lambda f: tf.function(f, autograph=False)):
        for call, ops in ((largest, [maximum]), (lambda x: first_order(average, x), [mean, mean + "Grad"])):
            assert_unchanged(functools.partial(wrap(call), x), served(*ops))
    kept = {(op, "rewritten for oneDNN") for op in (maximum, maximum + "Grad")}
    step = tf.function(lambda x: first_order(largest, x), autograph=False)
    assert_unchanged(lambda: step(x), kept)
"""


@pytest.mark.slow
def test_first_use_saving_exit_and_onednn(tmp_path):
    """In two processes for all of them, since importing TensorFlow takes many seconds."""
    for program, onednn in ((FIRST_PROCESS, "0"), (SECOND_PROCESS, "1")):
        run_alone(program, tmp_path, TF_ENABLE_ONEDNN_OPTS=onednn)
