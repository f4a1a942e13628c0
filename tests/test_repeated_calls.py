"""A call that repeats an earlier one skips its checks, so whatever differs must be noticed."""

from unittest import mock

import numpy as np
import pytest
import torch
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode

import poolkit as pk
import poolkit.torch
from poolkit._api import arrays
from poolkit._backends import call_cache

X = np.random.default_rng(0).standard_normal((4, 6, 6), np.float32)
both_libraries = pytest.mark.parametrize("array", [np.asarray, torch.from_numpy])


@both_libraries
@pytest.mark.parametrize(
    ("good", "bad"),
    [
        ({"window": 2}, {"window": 2.0}),
        ({"window": 1}, {"window": True}),
        ({"window": (2, 2)}, {"window": (2, 2.0)}),
        ({"window": 2, "padding": [(0, 1), (1, 1)]}, {"window": 2, "padding": [(0, 1), (1, True)]}),
        ({"window": 2, "ceil_mode": 1}, {"window": 2, "ceil_mode": 1.0}),
    ],
)
def test_an_equal_argument_of_a_wrong_type_is_still_refused(array, good, bad):
    assert good == bad
    pk.max_pool(array(X), layout="CHW", **good)
    with pytest.raises(TypeError):
        pk.max_pool(array(X), layout="CHW", **bad)


@both_libraries
def test_a_list_that_changes_between_calls(array):
    window = [2, 2]
    assert pk.max_pool(array(X), window, layout="CHW").shape == (4, 3, 3)
    window[1] = 3
    assert pk.max_pool(array(X), window, layout="CHW").shape == (4, 3, 2)


class Subclass(np.ndarray):
    pass


@pytest.mark.parametrize(
    "call",
    [
        lambda: pk.max_pool(X[0], np.int8(2), nodata=float("nan")),
        lambda: pk.sum_pool(X[0], np.array([2, 3]), padding=[[0, 1], 1], dtype=np.dtype("f8")),
        lambda: pk.max_pool(X.view(Subclass), range(1, 3), layout=np.str_("CHW")),
        lambda: pk.max_pool_grad(X[0], X[1, :3, :3], 2),
        lambda: pk.max_pool_grad_grad(X[0], X[1], 2),
        lambda: poolkit.torch.lp_pool2d(torch.from_numpy(X), 3, 2),
        lambda: poolkit.torch.max_unpool2d(*functional.max_pool2d_with_indices(torch.from_numpy(X), 2), 2),
    ],
)
def test_equal_arguments_are_not_parsed_again(call):
    call_cache._calls.clear()
    expected = call()
    with mock.patch.object(arrays, "backend_of", side_effect=AssertionError):
        np.testing.assert_array_equal(call(), expected)


def test_an_array_of_windows_that_changes_between_calls():
    window = np.array([2, 2])
    assert pk.max_pool(X[0], window).shape == (3, 3)
    window[1] = 3
    assert pk.max_pool(X[0], window).shape == (3, 2)


def test_arrays_that_differ_in_one_trait():
    expected = X.reshape(4, 3, 2, 3, 2).max((2, 4))
    for x in (X, X.astype(">f4"), np.asfortranarray(X), X.astype(np.float64)) * 2:
        np.testing.assert_array_equal(pk.max_pool(x, 2, layout="CHW"), expected)
    for limit in (0, 1):
        masked = np.ma.masked_greater(X, limit)
        expected = masked.reshape(4, 3, 2, 3, 2).max((2, 4))
        np.testing.assert_array_equal(pk.max_pool(masked, 2, layout="CHW").filled(9), expected.filled(9))


def test_training_after_inference_and_gradients_of_any_layout():
    x = torch.from_numpy(X).requires_grad_()
    with torch.no_grad():
        assert not pk.max_pool(x, 2, layout="CHW").requires_grad
    dense = torch.randn(4, 3, 3)
    for gradient in (dense, dense.transpose(1, 2), dense[:1].expand(4, 3, 3), dense._neg_view()) * 2:
        (actual,) = torch.autograd.grad(pk.max_pool(x, 2, layout="CHW"), x, gradient)
        assert torch.equal(actual, torch.autograd.grad(functional.max_pool2d(x, 2), x, gradient)[0])


def test_inference_mode_outranks_enable_grad():
    x = torch.from_numpy(X).requires_grad_()
    assert pk.max_pool(x, 2, layout="CHW").requires_grad
    with torch.inference_mode(), torch.enable_grad():
        assert not pk.max_pool(x, 2, layout="CHW").requires_grad


class Operators(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        self.seen.append(operator.namespace)
        return operator(*arguments, **options or {})


class Functions(torch.overrides.TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_function__(self, function, types, arguments=(), options=None):
        self.seen.append(getattr(function, "namespace", None))
        return function(*arguments, **options or {})


@pytest.mark.parametrize("mode", [Operators, Functions])
def test_a_mode_sees_both_passes_of_a_call_that_ran_without_it(mode):
    x, gradient = torch.from_numpy(X).requires_grad_(), torch.randn(4, 3, 3)
    for _ in range(2):
        y = pk.max_pool(x, 2, layout="CHW")
        with torch.no_grad():
            expected = y.grad_fn.apply(gradient)[0]
    with mode() as forward:
        pk.max_pool(x, 2, layout="CHW")
    with mode() as backward, torch.no_grad():
        assert torch.equal(y.grad_fn.apply(gradient)[0], expected)
    assert forward.seen.count("poolkit") == backward.seen.count("poolkit") == 1


def test_tensors_of_one_size_that_differ_in_one_trait():
    x = torch.from_numpy(X)
    for other in (x.mT, x.view(6, 4, 6), x.view(torch.int32), x._neg_view(), torch.nn.Parameter(x, False)):
        for each in (x, other) * 2:
            assert torch.equal(pk.max_pool(each, 2, layout="CHW"), functional.max_pool2d(each, 2))


def test_a_gradient_that_is_differentiated_after_one_that_was_not():
    x, gradient = torch.from_numpy(X).requires_grad_(), torch.randn(4, 3, 3, requires_grad=True)
    for create_graph in (False, False, True, False):
        y = pk.max_pool(x, 2, layout="CHW")
        assert torch.autograd.grad(y, x, gradient, create_graph=create_graph)[0].requires_grad == create_graph


def test_shapes_that_never_recur_neither_pile_up_nor_evict_one_that_does():
    def pool_new_shapes(first, count):
        for length in range(first, first + count):
            pk.max_pool(np.empty(length, np.int8), 2)

    call_cache._calls.clear()
    for first in (3000, 3100):
        expected = pk.max_pool(X, 2, layout="CHW")
        pool_new_shapes(first, 100)
    pool_new_shapes(3200, 1100)
    assert len(call_cache._calls) < 50
    with mock.patch.object(arrays, "backend_of", side_effect=AssertionError):
        np.testing.assert_array_equal(pk.max_pool(X, 2, layout="CHW"), expected)
