"""poolkit.ndimage in bands: stored inputs and outputs, and filters of several steps."""

import tracemalloc

import numpy as np
import pytest
import zarr

from comparison import assert_equal
from ndimage_calls import NAMES, draw_input, draw_options, pick
from poolkit import ndimage
from poolkit._backends import stored
from poolkit.ndimage import _bands


class Store:
    """It can only be sliced, and notes the most elements that were read at once."""

    def __init__(self, values, chunks=None):
        self.values, self.shape, self.dtype, self.chunks = values.copy(), values.shape, values.dtype, chunks
        self.largest_read = 0

    def __getitem__(self, region):
        part = self.values[region].copy()
        self.largest_read = max(self.largest_read, part.size)
        return part

    def __setitem__(self, region, values):
        self.values[region] = values

    def __array__(self, dtype=None, copy=None):
        return self[...]


def check_in_bands(generator, name, monkeypatch):
    x = draw_input(generator, name, pick(generator, [(900,), (170, 150), (70, 66, 68)]))
    options, function = draw_options(generator, name, x), getattr(ndimage, name)
    options |= {"iterations": 2} if options.get("iterations") == 20 and x.ndim == 3 else {}
    source = pick(generator, ["memory", "store", "chunked store"])
    given = x.copy("K") if source == "memory" else Store(x, (5,) * x.ndim if "chunked" in source else None)
    output = pick(generator, [None, given, given, np.empty_like(x), Store(x)])
    context = f"{name}({x.dtype}{x.shape} in {source}, output={output is given or type(output)}, **{options})"
    with monkeypatch.context() as patch:
        patch.setattr(_bands, "_LEAST_CPU_BYTES", 1 << 40)
        patch.setattr(_bands, "_MOST_CPU_BYTES", 1 << 40)
        expected = function(x, output=None if output is None else np.empty_like(x), **options)
        patch.setattr(_bands, "_SHARE", 1 / 64)
        patch.setattr(_bands, "_LEAST_CPU_BYTES", 0)
        patch.setattr(stored, "PIECE_BYTES", x.nbytes // 16)
        result = function(given, output=output, **options)
    assert output is None or result is output, context
    assert not isinstance(given, Store) or x.ndim > 1 or given.largest_read < x.size, context
    tolerance = 8 * np.finfo(expected.dtype).eps * abs(expected).max() if expected.dtype.kind == "f" else 0
    np.testing.assert_allclose(np.asarray(result), expected, 0, tolerance, err_msg=context, strict=True)


@pytest.mark.parametrize("count", [1, pytest.param(15, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", NAMES)
@pytest.mark.sampled(13)
def test_bands_give_what_the_whole_gives(for_seeds, monkeypatch, name, count):
    for_seeds(count, lambda generator: check_in_bands(generator, name, monkeypatch))


def peak_bytes(call):
    call()  # Compiling takes memory of its own.
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_a_store_is_not_loaded_whole(monkeypatch):
    monkeypatch.setattr(stored, "PIECE_BYTES", 1 << 19)
    x = zarr.create_array({}, shape=(2048, 1024), chunks=(128, 128), dtype="f4", fill_value=1)
    output = np.zeros(x.shape, x.dtype)
    assert peak_bytes(lambda: ndimage.maximum_filter(x, 3, output=output)) < x.nbytes / 2
    assert output.all()


@pytest.mark.parametrize("name", ["grey_opening", "white_tophat", "binary_closing"])
@pytest.mark.parametrize("is_in_place", [False, True])
def test_several_steps_need_no_second_array(name, is_in_place):
    x = np.random.default_rng(0).integers(2, size=(2048, 2048), dtype=np.uint8)
    output = x if is_in_place else np.empty_like(x)
    window = {"structure" if "binary" in name else "footprint": np.hypot(*np.ogrid[-5:6, -5:6]) <= 5}
    assert peak_bytes(lambda: getattr(ndimage, name)(x, output=output, **window)) < x.nbytes / 2


def test_an_output_that_overlaps_a_large_input():
    memory = np.random.default_rng(0).integers(256, size=(2100, 1024), dtype=np.uint8)
    expected = ndimage.maximum_filter(memory[:-50], 3)
    ndimage.maximum_filter(memory[:-50], 3, output=memory[50:])
    assert_equal(memory[50:], expected)


def test_a_large_result_is_row_major():
    x = np.random.default_rng(0).integers(256, size=(2048, 1024), dtype=np.uint8)
    result = ndimage.maximum_filter(x.T, 3)
    assert result.flags.c_contiguous
    assert_equal(result, ndimage.maximum_filter(x, 3).T)
