"""poolkit under SciPy's own functions."""

import sys
import threading

import numpy as np
import pytest
import scipy.ndimage
import scipy.signal
import skimage.filters
import skimage.morphology
from scipy.ndimage import _nd_image, median_filter

import poolkit as pk
from ndimage_calls import CORRELATIONS, DTYPES, GAUSSIANS, MEANS, NAMES, RANKS, draw_input, draw_options, pick
from poolkit import ndimage
from poolkit._switch import SERVED, payoff
from poolkit.ndimage import _enabling

IMAGE = np.random.default_rng(0).uniform(1, 200, (40, 50)).astype(np.float32)
BYTES = IMAGE.astype(np.uint8)
CROSS = scipy.ndimage.generate_binary_structure(2, 1)

needs_exact_sums = pytest.mark.skipif(not _enabling._SUMS_ARE_EXACT, reason="SciPy's sums may be fused here")


@pytest.fixture
def always(monkeypatch):
    monkeypatch.setattr(payoff, "always", True)


def outcomes_of(call, context=""):
    """Checks that the call gives the same bits with poolkit on, and gives what became of it."""
    expected = call()
    with ndimage.enable():
        result = call()
        outcomes = {outcome for _, _, outcome in pk.usage()}
    np.testing.assert_array_equal(result, expected, context, strict=True)
    assert np.array_equal(np.signbit(result), np.signbit(expected)), context
    assert result.strides == expected.strides, context
    return outcomes


def check_random_call(generator, name):
    x = draw_input(generator, name)
    options = draw_options(generator, name, x)
    if options.get("iterations", 0) in (2, 3) and min(x.shape) > 14:
        options["brute_force"] = False
    x = x.astype(x.dtype.newbyteorder(pick(generator, "===>") if x.ndim > 1 else "="))
    output = pick(generator, [None, None, "input", np.result_type(x, pick(generator, DTYPES))])
    output = None if name in RANKS and x.ndim == 1 else output  # SciPy's kernel for these converts nothing.
    context = f"{name}({x.dtype}{x.shape}, output={output}, **{options})"

    def call():
        own = x.copy("K")
        return getattr(scipy.ndimage, name)(own, output=own if isinstance(output, str) else output, **options)

    if name in MEANS or (name in (*CORRELATIONS, *GAUSSIANS) and not _enabling._SUMS_ARE_EXACT):
        expected = call()
        with ndimage.enable():
            tolerance = {"float32": 2e-5, "float64": 1e-12}.get(expected.dtype.name, 0)
            np.testing.assert_allclose(call(), expected, 0, tolerance, err_msg=context, strict=True)
    else:
        outcomes_of(call, context)


@pytest.mark.parametrize("count", [1, pytest.param(30, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", NAMES)
@pytest.mark.sampled(6)
def test_random_calls_give_scipy_s_bits(always, for_seeds, name, count):
    for_seeds(count, lambda generator: check_random_call(generator, name))


SERVED_CALLS = {
    "a function imported before": lambda: median_filter(BYTES, 3),
    "scipy.signal": lambda: scipy.signal.medfilt(BYTES, 3),
    "scikit-image": lambda: skimage.morphology.white_tophat(BYTES, CROSS),
    "a box in place": lambda: scipy.ndimage.maximum_filter(x := BYTES.copy(), 3, output=x),
    "a series": lambda: median_filter(IMAGE.ravel(), 5),
    "a structure": lambda: scipy.ndimage.grey_dilation(BYTES, structure=CROSS * 2),
    "only negative zeros": lambda: median_filter(-np.floor(IMAGE / 100), 3),
    "iterations": lambda: scipy.ndimage.binary_dilation(BYTES > 197, iterations=3, mask=BYTES > 20),
    "until settled": lambda: scipy.ndimage.binary_dilation(
        BYTES > 197, None, 0, BYTES > 90, brute_force=True
    ),
}


@pytest.mark.parametrize("name", SERVED_CALLS)
@pytest.mark.sampled(2)
def test_calls_that_are_served(always, name):
    assert outcomes_of(SERVED_CALLS[name]) == {SERVED}


@needs_exact_sums
@pytest.mark.parametrize(
    "call",
    [
        lambda: scipy.ndimage.gaussian_filter(np.full((30, 40), 100, np.uint8), 1.3),
        lambda: scipy.ndimage.sobel(BYTES),
        lambda: scipy.ndimage.gaussian_filter(IMAGE + 1e6, 2, order=(0, 1)),
        lambda: scipy.ndimage.gaussian_laplace(IMAGE.astype(float) + 1e12, 1.5),
        lambda: scipy.ndimage.convolve(
            np.where(IMAGE < 3, np.inf, IMAGE), [[1, 0], [-3, 0.1]], mode="constant"
        ),
        lambda: skimage.filters.gaussian(BYTES, 2),
    ],
)
def test_sums_have_scipy_s_bits(always, call):
    assert outcomes_of(call) == {SERVED}


def holding(value, x=IMAGE):
    x = x.copy()
    x[5, 5] = x[20, 7] = value
    return x


@pytest.mark.parametrize(
    ("outcome", "call"),
    [
        ("NaN", lambda: median_filter(holding(np.nan), 3)),
        ("NaN or infinity", lambda: scipy.ndimage.uniform_filter1d(holding(np.inf), 3)),
        ("NaN or infinity", lambda: scipy.ndimage.uniform_filter1d(IMAGE, 3, mode="constant", cval=np.nan)),
        ("values of very different magnitudes", lambda: scipy.ndimage.uniform_filter1d(holding(1e30), 3)),
        ("integer mean or sum", lambda: scipy.ndimage.uniform_filter(BYTES)),
        ("zeros of both signs", lambda: scipy.ndimage.maximum_filter1d(np.round(IMAGE / 200 - 0.5), 3)),
        ("integers past 2**53", lambda: median_filter(BYTES + np.int64(2**60), 3)),
        ("cval beyond the dtype", lambda: median_filter(BYTES, 3, mode="constant", cval=-1)),
        ("output of a narrower dtype", lambda: median_filter(IMAGE * 9, 3, output=np.uint8)),
        ("structure beyond the dtype", lambda: scipy.ndimage.grey_erosion(BYTES, structure=CROSS * 9)),
        ("structure beyond the dtype", lambda: scipy.ndimage.grey_dilation(BYTES, structure=CROSS / 2)),
        ("window longer than array", lambda: median_filter(BYTES[:2], 19)),
        ("many iterations", lambda: scipy.ndimage.binary_fill_holes(BYTES > 90)),
        ("unusual arguments", lambda: median_filter(BYTES[:0], 3)),
    ],
)
def test_a_call_on_which_poolkit_would_differ_is_left_to_scipy(always, outcome, call):
    assert outcomes_of(call) == {outcome}


@pytest.mark.parametrize(
    "options",
    [{"input": IMAGE.astype(np.float16)}, {"output": np.broadcast_to(IMAGE, IMAGE.shape)}, {"cval": "0"}],
)
def test_errors_stay_scipy_s(always, options):
    options = {"input": IMAGE, "size": 3, "mode": "constant"} | options
    with pytest.raises(Exception) as off:
        median_filter(**options)
    with ndimage.enable(), pytest.raises(off.type) as on:
        median_filter(**options)
    assert (on.type, str(on.value)) == (off.type, str(off.value))


def test_only_work_that_repays_compiling_is_served(monkeypatch):
    monkeypatch.setattr(payoff, "_saved", {True: {}, False: {}})
    assert outcomes_of(lambda: median_filter(BYTES[:4, :4], 3)) == {payoff.SMALL}
    x = np.tile(BYTES, (8, 8))
    assert outcomes_of(lambda: median_filter(x, 3)) == {payoff.NOT_YET}
    with ndimage.enable():
        for _ in range(200):
            median_filter(x, 3)
        assert pk.usage()["scipy", "rank_filter", SERVED] > 50


def test_threads_share_the_switch(always):
    results = []
    threads = [threading.Thread(target=lambda: results.append(median_filter(BYTES, 3))) for _ in range(4)]
    with ndimage.enable():
        for action in (threading.Thread.start, threading.Thread.join):
            for thread in threads:
                action(thread)
        assert pk.usage() == {("scipy", "rank_filter", SERVED): 4}
    assert np.array_equal(results, [median_filter(BYTES, 3)] * 4)


def test_blocks_nest_and_disable_restores_every_kernel():
    before = dict(vars(_nd_image))
    with ndimage.enable():
        with ndimage.enable():
            pass
        assert _nd_image.rank_filter is not before["rank_filter"]
    assert vars(_nd_image) == before
    ndimage.enable()
    pk.disable()
    assert vars(_nd_image) == before


@pytest.mark.parametrize(
    ("module", "name"),
    [("_nd_image", "binary_erosion"), ("_nd_image", "correlate"), ("_morphology", "_nd_image")],
)
def test_a_scipy_that_lacks_a_hook_is_left_unchanged(monkeypatch, module, name):
    monkeypatch.delattr(sys.modules[f"scipy.ndimage.{module}"], name)
    before = dict(vars(_nd_image))
    with pytest.raises(RuntimeError, match=f"SciPy .* lacks .*{name}"):
        ndimage.enable()
    assert vars(_nd_image) == before
