"""Arrays of more than 2^31 and 2^32 elements, where a 32-bit offset, index or count would wrap.

The inputs are zeros with a few marks. Pages that are only read take no memory, so the outputs set the need.
"""

import numpy as np
import pytest

import poolkit as pk

pytestmark = pytest.mark.slow

LENGTH = 2**32 + 2**26
PLACES = np.array([5, 2**31 - 1, 2**31 + 2**20 + 3, 2**32 - 2, 2**32 + 2**20 + 1, LENGTH - 1])
MARKS = np.arange(10, 70, 10)


def marked(shape, dtype="uint8"):
    x = np.zeros(LENGTH, dtype)
    x[PLACES] = MARKS
    return x.reshape(shape)


def assert_only_marks(array, coordinates, values=MARKS):
    assert array[coordinates].tolist() == list(values)
    assert np.count_nonzero(array.view(f"u{array.itemsize}")) == len(values)


def coordinates(shape, windows=1):
    return tuple((np.array(np.unravel_index(PLACES, shape)).T // windows).T)


@pytest.mark.parametrize(
    ("shape", "windows"),
    [
        ((LENGTH,), (256,)),
        ((66560, 65536), (16, 16)),
        ((1040, 2048, 2048), (4, 8, 8)),
    ],
)
def test_max_with_indices_and_back(shape, windows):
    x, axes = marked(shape), tuple(range(len(shape)))
    y, indices = pk.max_pool(x, windows, axes=axes, return_indices=True)
    assert_only_marks(y, coordinates(shape, windows))
    assert indices[coordinates(shape, windows)].tolist() == PLACES.tolist()
    assert_only_marks(pk.max_unpool(y, indices, shape, axes=axes), coordinates(shape))


@pytest.mark.parametrize(
    ("shape", "layout", "windows"),
    [((65, 64, 1024, 1024), "NCHW", (1, 1, 2, 2)), ((65, 1024, 1024, 64), "NHWC", (1, 2, 2, 1))],
)
def test_a_large_batch(shape, layout, windows):
    x = marked(shape)
    assert_only_marks(pk.max_pool(x, 2, layout=layout), coordinates(shape, windows))
    assert_only_marks(pk.sum_pool(x, 2, layout=layout, dtype="uint8"), coordinates(shape, windows))
    deep = pk.space_to_depth(x, 2, layout=layout)
    assert_only_marks(pk.depth_to_space(deep, 2, layout=layout), coordinates(shape))


def test_a_large_output():
    y = pk.max_pool(marked(LENGTH), 2, 1, [(0, 1)])
    assert_only_marks(y, np.concatenate([PLACES - 1, PLACES]), [*MARKS, *MARKS])


def test_one_window_of_more_than_2_to_the_32_taps():
    value, index = pk.max_pool(marked(LENGTH), LENGTH, return_indices=True)
    assert (value.item(), index.item()) == (MARKS[-1], PLACES[-1])
    x = np.full(LENGTH, 255, np.uint8)
    assert pk.sum_pool(x, LENGTH).item() == 255 * LENGTH
    assert pk.avg_pool(x, LENGTH).item() == 255


def test_gradients():
    shape, windows = (66560, 65536), (16, 16)
    x = marked(shape, "float16")
    y = pk.max_pool(x, windows)
    assert_only_marks(pk.max_pool_grad_grad(x, x, windows), coordinates(shape, windows))
    assert_only_marks(pk.max_pool_grad(x, y, windows), coordinates(shape))
    dx = pk.avg_pool_grad(y, shape, windows, divisor=1)
    assert dx[coordinates(shape)].tolist() == MARKS.tolist()
    assert np.count_nonzero(dx.view(np.uint16)) == 256 * len(MARKS)
