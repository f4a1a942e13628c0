"""The property that `enable()` changes no value of TensorFlow's, faults included, and makes nothing hang."""

from functools import partial

import numpy as np
import pytest
import tensorflow as tf

import poolkit.tf
from test_tf_enable import assert_unchanged, outcomes, run_alone, served

# Each pool, with the number of axes that it pools.
POOLS = {
    "max": (tf.nn.max_pool2d, 2),
    "mean": (tf.nn.avg_pool2d, 2),
    "argmax": (tf.nn.max_pool_with_argmax, 2),
    "max_3d": (tf.nn.max_pool3d, 3),
    "mean_3d": (tf.nn.avg_pool3d, 3),
}

# What is sown among ordinary values, given the limits of their dtype.
ODDITIES = {
    "none": lambda limits: [],
    "nan": lambda limits: [np.nan],
    "infinities": lambda limits: [np.inf, -np.inf],
    "minus_infinity": lambda limits: [-np.inf],
    "lowest": lambda limits: [limits.min],
    "cancelling": lambda limits: [limits.max * 0.75, limits.min * 0.75],
    "subnormal": lambda limits: [0, limits.tiny / 2, limits.tiny / 4, -limits.tiny / 2],
}


def draw_values(generator, shape, dtype, oddity, has_ties):
    limits = np.finfo(np.float32) if dtype == "bfloat16" else np.finfo(dtype)
    x = generator.permutation(np.prod(shape)).reshape(shape).astype(float)
    x = x % 7 - 3 if has_ties else x
    if odd := ODDITIES[oddity](limits):
        # They fill some windows, and lie alone in others.
        is_odd = generator.random(shape) < 0.02
        is_odd[:, :6] = True
        x[is_odd] = generator.choice(odd, is_odd.sum())
    return tf.constant(x.astype(tf.as_dtype(dtype).as_numpy_dtype))


def with_gradient(pool, x, wants_gradient):
    with tf.GradientTape() as tape:
        tape.watch(x)
        results = tf.nest.flatten(pool(x))
    if not wants_gradient:
        return results
    dy = tf.cast(tf.reshape(tf.range(tf.size(results[0])) % 5, tf.shape(results[0])), x.dtype)
    return [*results, tape.gradient(results[0], x, dy)]


def check_unchanged(generator, name, oddity, elements=1 << 17):
    function, rank = POOLS[name]
    dtypes = ["float32", "float32", "bfloat16", *["float16", "float64"] * (rank == 2)]
    dtype = dtypes[generator.integers(len(dtypes))]
    channels = int(generator.choice([1, 3, 8, 20]))
    shape = [2, *(round((elements / 2 / channels) ** (1 / rank)) + generator.integers(0, 5, rank)), channels]
    sizes, strides = generator.integers(1, 5, (2, rank)).tolist()
    padding = "VALID" if generator.random() < 0.3 else "SAME"
    x = draw_values(generator, shape, dtype, oddity, has_ties=name != "max_3d" or dtype != "float32")
    # TensorFlow's own devices and compilers disagree on ties in a 3-D max, and on subnormal numbers.
    has_ties = name == "max_3d" and (dtype != "float32" or oddity in ("lowest", "cancelling"))
    pool = partial(function, ksize=[1, *sizes, 1], strides=[1, *strides, 1], padding=padding)
    call = partial(with_gradient, pool, wants_gradient=not has_ties and oddity != "subnormal")
    if generator.random() < 0.5:
        call = tf.function(call, autograph=False)
    expected = call(x)
    with poolkit.tf.enable():
        results = call(x)
    assert outcomes()
    case = f"{dtype} {shape} {pool.keywords} {outcomes()}"
    for mine, theirs in zip(results, expected, strict=True):
        assert (mine.shape, mine.dtype) == (theirs.shape, theirs.dtype)
        mine, theirs = mine.numpy().astype(float), theirs.numpy().astype(float)
        # TensorFlow flushes subnormal numbers to zero, and adds up a mean in another order.
        rounding = (1e-6 if "mean" in name else 0) + (oddity == "subnormal") * 1e-37
        np.testing.assert_allclose(mine, theirs, rtol=rounding, atol=rounding, err_msg=case)


@pytest.mark.parametrize("oddity", ODDITIES)
@pytest.mark.parametrize("name", POOLS)
@pytest.mark.sampled(7)
def test_every_pool_on_odd_values(for_seeds, name, oddity):
    for_seeds(3, partial(check_unchanged, name=name, oddity=oddity))


def test_faults_are_left_to_tensorflow_with_a_reason():
    x = tf.constant(np.random.default_rng(0).random((1, 4, 95, 95, 8), np.float32))
    for op, reason, call in [
        ("AvgPool3D", "negative padding", lambda: tf.nn.avg_pool3d(x, (1, 2, 2), (1, 5, 5), "SAME")),
        ("AvgPool3D", "served", lambda: tf.nn.avg_pool3d(x, (1, 4, 4), (1, 5, 5), "SAME")),
        ("AvgPool", "a sum in 16 bits", lambda: tf.nn.avg_pool2d(tf.cast(x[0], tf.float16), 2, 2, "SAME")),
        ("AvgPool", "a sum that may overflow", lambda: tf.nn.avg_pool2d(x[0] * 3e38, 2, 2, "SAME")),
        ("MaxPool", "NaN or infinity", lambda: tf.nn.max_pool2d(x[0] * -np.inf, 2, 2, "SAME")),
        ("MaxPool", "served", lambda: tf.nn.max_pool2d(tf.where(x[0] < 0.1, -np.inf, 0), 5, 5, "SAME")),
    ]:
        assert_unchanged(call, {(op, reason)})


@pytest.mark.filterwarnings("ignore:XLA compiles")
@pytest.mark.parametrize("extent", [2, 48])
def test_ties_in_a_3d_max_are_broken_as_by_tensorflows_compiler(extent):
    x, pool = tf.ones((1, extent, extent, extent, 1)), lambda x: tf.nn.max_pool3d(x, 2, 2, "VALID")
    call = partial(with_gradient, pool, wants_gradient=True)
    _, expected = tf.function(call, autograph=False, jit_compile=True)(x)
    with poolkit.tf.enable():
        np.testing.assert_array_equal(call(x)[1], expected)
    assert served("MaxPool3DGrad") <= outcomes()


WITH_ONEDNN = """
from test_tf_unchanged import *
generator = np.random.default_rng(0)
for name in POOLS:
    for oddity in ODDITIES:
        check_unchanged(generator, name, oddity, elements=1 << 21)
"""

# Each converter folds the mean of the ones, in several functions at once.
CONVERTERS = """
import faulthandler, sys, numpy as np, tensorflow as tf, poolkit as pk, poolkit.tf
faulthandler.dump_traceback_later(240, exit=True)

def mean(x, size):
    return tf.nn.avg_pool2d(x, size, 1, "SAME") / tf.nn.avg_pool2d(tf.ones_like(x), size, 1, "SAME")

def converted(size):
    module, spec, folder = tf.Module(), tf.TensorSpec([1, 8, 8, 1]), f"{sys.argv[1]}/{size}"
    functions = {
        f"mean{more}": tf.function(lambda x, more=more: mean(x, size + more), autograph=False)
        .get_concrete_function(spec) for more in range(3)
    }
    tf.saved_model.save(module, folder, functions)
    converters = tf.lite.TFLiteConverter
    yield converters.from_concrete_functions([functions["mean0"]], module).convert()
    yield converters.from_saved_model(folder, list(functions)).convert()
    quantiser = converters.from_concrete_functions([functions["mean1"]], module)
    quantiser.optimizations = [tf.lite.Optimize.DEFAULT]
    quantiser.representative_dataset = lambda: [[np.ones(spec.shape, np.float32)]]
    yield quantiser.convert()

    quantization = tf.quantization.experimental
    method = quantization.QuantizationMethod(preset_method="METHOD_DYNAMIC_RANGE_INT8")
    options = quantization.QuantizationOptions(quantization_method=method, signature_keys=list(functions))
    yield quantization.quantize_saved_model(folder, folder + "q", options)

    mlir = tf.mlir.experimental
    text = mlir.convert_saved_model_v1(folder, "", "serve", True, True)
    yield mlir.run_pass_pipeline(text, "tf-standard-pipeline,func.func(canonicalize)")

    from tensorflow.compiler.mlir.tensorflow_to_stablehlo.python import pywrap_tensorflow_to_stablehlo
    yield pywrap_tensorflow_to_stablehlo.savedmodel_to_stablehlo(folder, ["mean0"])

poolkit.tf.enable()
assert all(converted(2))
poolkit.tf.disable()
assert all(converted(5))
with poolkit.tf.enable():
    assert all(converted(8))
    tf.nn.avg_pool2d(tf.ones((2, 64, 64, 32)), 3, 1, "SAME")
assert pk.usage()["tensorflow", "AvgPool", "served"] == 1
"""


@pytest.mark.slow
def test_every_pool_on_odd_values_beside_onednn():
    run_alone(WITH_ONEDNN, TF_ENABLE_ONEDNN_OPTS="1")


@pytest.mark.slow
def test_converters_fold_constant_pools(tmp_path):
    run_alone(CONVERTERS, tmp_path)
