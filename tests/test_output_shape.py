"""`output_shape` compiles nothing, so it can be swept far more densely than the array functions."""

import itertools

import numpy as np
import pytest
from hypothesis import strategies

import poolkit
import reference
from geometries import REGIMES, draw_geometry, pick

MODES = ("valid", "same", "same_upper", "same_lower")


def check_shape(shape, options):
    try:
        expected = reference.output_shape(shape, **options)
    except ValueError:
        with pytest.raises(ValueError, match="window"):
            poolkit.output_shape(shape, **options)
    else:
        actual = poolkit.output_shape(shape, **options)
        assert actual == expected, f"output_shape({shape}, **{options})"
        assert all(type(extent) is int for extent in actual)


@pytest.mark.parametrize("ceil_mode", [False, True])
@pytest.mark.parametrize("padding", [*MODES, 0, 1, 4, [(0, 3)], [(2, 0)], [(1, 6)]], ids=str)
@pytest.mark.sampled(2)
def test_every_small_axis(padding, ceil_mode):
    for extent, window, stride, dilation in itertools.product(
        range(1, 9), range(1, 6), range(1, 5), (1, 2, 3)
    ):
        sizes = {"window": window, "stride": stride, "dilation": dilation}
        check_shape((extent,), sizes | {"padding": padding, "ceil_mode": ceil_mode})


@strategies.composite
def shapes_and_options(draw):
    rank = draw(strategies.integers(1, 5))
    axes = draw(strategies.lists(strategies.integers(0, rank - 1), min_size=1, unique=True))
    shape = tuple(draw(strategies.integers(int(axis in axes), 40)) for axis in range(rank))

    def per_axis(entries):
        return strategies.lists(entries, min_size=len(axes), max_size=len(axes))

    size, margin = strategies.integers(1, 6), strategies.integers(0, 8)
    sizes = size | per_axis(size)
    optional = {
        "stride": sizes,
        "dilation": sizes,
        "padding": strategies.sampled_from(MODES)
        | margin
        | per_axis(margin | strategies.tuples(margin, margin)),
        "ceil_mode": strategies.booleans(),
    }
    return shape, draw(strategies.fixed_dictionaries({"window": sizes}, optional=optional)) | {"axes": axes}


def test_any_axes(for_examples):
    for_examples(shapes_and_options(), 150, lambda example: check_shape(*example))


def test_every_spelling(for_examples):
    def check(seed):
        generator = np.random.default_rng(seed)
        geometry = draw_geometry(generator, pick(generator, list(REGIMES)), itemsize=4)
        check_shape(geometry.shape, geometry.options(generator))

    for_examples(strategies.integers(0, 2**32), 150, check)


def test_extents_that_a_float_would_round():
    assert poolkit.output_shape((2**55 + 1,), 2, ceil_mode=True) == (2**54 + 1,)
    assert poolkit.output_shape((2**55 + 1,), 3, 2, "same") == (2**54 + 1,)
