"""Gradients of the native functions on PyTorch tensors: both modes, higher orders and torch.func."""

import math

import numpy as np
import pytest
import torch
import torch.utils.checkpoint
from torch.autograd import forward_ad, gradcheck, gradgradcheck

import poolkit as pk

SHAPE = (1, 4, 4, 4)
WINDOWS = {"window": 3, "stride": 2, "padding": 1, "layout": "NCHW"}
CLIPPED = {"window": (2, 3), "stride": 2, "padding": ((1, 0), 1), "dilation": (2, 1), "ceil_mode": True}


def distinct(shape=SHAPE, dtype=torch.float64, seed=0):
    """Magnitudes far enough apart, and from 0, that a finite difference changes no winner and no sign."""
    generator = np.random.default_rng(seed)
    count = math.prod(shape)
    values = (generator.permutation(count) / count + 0.5) * generator.choice([-1, 1], count)
    return torch.tensor(values.reshape(shape), dtype=dtype)


def selection(x, boundary):
    return {"where": torch.arange(x.shape[-1], device=x.device) % 3 > 0, "min_count": 4, "boundary": boundary}


def repeated_indices(device=None):
    return torch.tensor(np.random.default_rng(1).integers(-1, 9, SHAPE), device=device)


def holed(x, nodata):
    return x.masked_fill(distinct(seed=2).to(x.device) > -0.9, nodata)


FUNCTIONS = {
    "max": lambda x: pk.max_pool(x, **WINDOWS),
    "max_with_indices": lambda x: pk.max_pool(x, **CLIPPED, axes=(2, 3), return_indices=True)[0],
    "min_nodata": lambda x: pk.min_pool(holed(x, 7), **WINDOWS, nodata=7),
    "avg": lambda x: pk.avg_pool(x, **WINDOWS),
    "avg_nodata": lambda x: pk.avg_pool(holed(x, math.nan), **WINDOWS, nodata=math.nan).nan_to_num(),
    "avg_nodata_padded": lambda x: pk.avg_pool(
        holed(x, 7), **CLIPPED, axes=(2, 3), nodata=7, count_include_pad=True
    ),
    "sum_nodata": lambda x: pk.sum_pool(holed(x, 7), **WINDOWS, nodata=7),
    "variance": lambda x: pk.var_pool(x, **WINDOWS),
    "std_nodata": lambda x: pk.std_pool(holed(x, 7), **CLIPPED, axes=(2, 3), nodata=7, ddof=0.5),
    "median": lambda x: pk.median_pool(x, **WINDOWS),
    "quantile_selected": lambda x: pk.quantile_pool(x, **WINDOWS, q=0.3, **selection(x, "wrap")).nan_to_num(),
    "max_selected": lambda x: pk.max_pool(x, **WINDOWS, **selection(x, ("reflect", 0.25))).nan_to_num(),
    "avg_selected": lambda x: pk.avg_pool(
        x, **WINDOWS, **selection(x, (2.0, "skip")), count_include_pad=True
    ).nan_to_num(),
    "std_selected": lambda x: pk.std_pool(x, **WINDOWS, **selection(x, ("edge", 1.5))).nan_to_num(),
    "l1": lambda x: pk.lp_pool(x, **WINDOWS, p=1),
    "l2": lambda x: pk.lp_pool(x, **WINDOWS),
    "l_half_disjoint": lambda x: pk.lp_pool(x, 3, layout="NCHW", p=0.5),
    "l3_overlapping": lambda x: pk.lp_pool(x, **CLIPPED, axes=(2, 3), p=3),
    "l_infinity": lambda x: pk.lp_pool(x, **WINDOWS, p=math.inf),
    "adaptive_max": lambda x: pk.adaptive_max_pool(x, (3, 2), layout="NCHW"),
    "adaptive_avg": lambda x: pk.adaptive_avg_pool(x, (3, 5), layout="NCHW"),
    "unpool": lambda x: pk.max_unpool(x, repeated_indices(x.device), 3, layout="NCHW"),
    "grad_from_indices": lambda x: pk.max_pool_grad_from_indices(
        x, repeated_indices(x.device), 3, layout="NCHW"
    ),
    "grad_grad_from_indices": lambda x: pk.max_pool_grad_grad_from_indices(
        x, repeated_indices(x.device), axes=(2, 3)
    ),
    "max_grad": lambda x: pk.max_pool_grad(distinct((1, 4, 8, 7)).to(x.device), x, **WINDOWS),
    "max_grad_grad": lambda x: pk.max_pool_grad_grad(x.flip(1), x, **WINDOWS),
    "avg_grad": lambda x: pk.avg_pool_grad(x, (8, 7), **WINDOWS),
    "depth_to_space": lambda x: pk.depth_to_space(x, 2, layout="NCHW"),
    "space_to_depth": lambda x: pk.space_to_depth(x, 2, layout="NHWC", order="CRD"),
}

every_function = pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)


@every_function
@pytest.mark.sampled(4)
def test_both_modes_match_finite_differences_to_second_order(function, device):
    x = distinct().to(device).requires_grad_()
    assert gradcheck(function, x, check_forward_ad=True, fast_mode=True)
    assert gradgradcheck(function, x, check_fwd_over_rev=True, fast_mode=True)


@every_function
def test_nested_transforms_agree_with_double_backward(function):
    x, direction = distinct(), distinct(seed=1)

    def loss(x):
        return function(x.sin()).pow(3).sum()

    def slope(x):
        return torch.func.jvp(loss, (x,), (direction,))[1]

    _, expected = torch.autograd.functional.vhp(loss, x, direction)
    assert expected.abs().sum() > 0
    torch.testing.assert_close(torch.func.grad(slope)(x), expected)
    torch.testing.assert_close(torch.func.jvp(torch.func.grad(loss), (x,), (direction,))[1], expected)
    torch.testing.assert_close(torch.func.jvp(slope, (x,), (direction,))[1], (expected * direction).sum())
    twice_backward = torch.func.grad(lambda x: (torch.func.grad(loss)(x) * direction).sum())
    torch.testing.assert_close(twice_backward(x), expected)


@every_function
@pytest.mark.filterwarnings("error:There is a performance drop")
@pytest.mark.sampled(2)
def test_vmap_matches_a_loop(function):
    batch = torch.stack([distinct(seed=seed) for seed in range(3)], dim=2)
    gradient = torch.func.grad(lambda x: function(x).square().sum())
    for mapped in (function, gradient):
        expected = torch.stack([mapped(x) for x in batch.unbind(2)])
        torch.testing.assert_close(torch.func.vmap(mapped, in_dims=2)(batch), expected)


@every_function
def test_the_result_may_be_changed_in_place(function):
    x = distinct().requires_grad_()
    (expected,) = torch.autograd.grad(function(x).relu().sum(), x)
    torch.testing.assert_close(torch.autograd.grad(function(x).relu_().sum(), x)[0], expected)


def test_vmap_over_the_indices_alone():
    y, indices = distinct(), torch.stack([repeated_indices(), repeated_indices().flip(3)])

    def unpool(indices):
        return pk.max_unpool(y, indices, 3, layout="NCHW")

    assert torch.equal(torch.func.vmap(unpool)(indices), torch.stack([unpool(one) for one in indices]))


def test_hessians_and_batched_gradients():
    x = distinct((6,))

    def loss(x):
        return pk.lp_pool(x, 3, 1).sum()

    expected = torch.func.hessian(lambda x: x.unfold(0, 3, 1).norm(dim=1).sum())(x)
    torch.testing.assert_close(torch.func.hessian(loss)(x), expected)
    torch.testing.assert_close(torch.autograd.functional.hessian(loss, x, vectorize=True), expected)


def test_third_order():
    def gradient(x):
        return torch.autograd.grad(pk.lp_pool(pk.max_pool(x, 2, 1), 3, 2).sum(), x, create_graph=True)[0]

    assert gradgradcheck(gradient, distinct((8,)).requires_grad_())


def test_tangents_flow_under_no_grad():
    x, tangent = torch.tensor([1.0, 5.0, 2.0, 0.0]), torch.tensor([10.0, 20.0, 30.0, 40.0])
    with torch.no_grad(), forward_ad.dual_level():
        y = pk.max_pool(forward_ad.make_dual(x, tangent), 2)
        assert forward_ad.unpack_dual(y).tangent.tolist() == [20, 30]


@pytest.mark.parametrize("return_indices", [False, True])
def test_training_a_max_pool_saves_one_byte_per_output(return_indices):
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(saved.append, lambda packed: packed):
        pk.max_pool(distinct().requires_grad_(), **WINDOWS, return_indices=return_indices)
    assert [(tensor.dtype, tensor.shape) for tensor in saved] == [(torch.uint8, (1, 4, 2, 2))]


def test_training_a_mean_saves_nothing():
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(saved.append, lambda packed: packed):
        pk.avg_pool(distinct().requires_grad_(), **WINDOWS)
    assert not saved


def test_the_gradient_keeps_the_memory_order_and_dtype(device):
    x = distinct(dtype=torch.bfloat16).to(device, memory_format=torch.channels_last).requires_grad_()
    for y in (pk.max_pool(x, **WINDOWS), pk.avg_pool(x, **WINDOWS, dtype=torch.float32)):
        (gradient,) = torch.autograd.grad(y.sum(), x)
        assert (gradient.dtype, gradient.stride()) == (x.dtype, x.stride())


def test_a_ragged_pyramid_and_its_gradient(device):
    x = distinct((1, 21, 27)).to(device).requires_grad_()
    top = pk.pyramid(x, factors=[16, 2], reduce="avg", layout="CHW")[-1]
    torch.testing.assert_close(top.squeeze(), x.mean())
    torch.testing.assert_close(torch.autograd.grad(top.sum(), x)[0], torch.full_like(x, 1 / x.numel()))


def test_nodata_gets_zero_even_from_an_infinite_gradient():
    x = torch.tensor([0.1, 3.0, 0.1, 0.1], requires_grad=True)
    pk.avg_pool(x, 2, nodata=0.1).backward(torch.tensor([math.inf, math.nan]))
    assert x.grad.tolist() == [0, math.inf, 0, 0]


def test_only_the_last_of_repeated_indices_gets_a_gradient():
    y = torch.ones(4, requires_grad=True)
    pk.max_unpool(y, torch.tensor([1, -1, 1, 2]), 3).backward(torch.tensor([5.0, 6.0, 7.0]))
    assert y.grad.tolist() == [0, 0, 6, 7]


@pytest.mark.parametrize("p", [0.5, 1, 2, 3, 40, math.inf])
@pytest.mark.parametrize("stride", [1, 2])
def test_a_window_of_zeros_has_gradient_zero(p, stride):
    x = torch.tensor([0.0, 0.0, 0.0, -2.0], requires_grad=True)
    (gradient,) = torch.autograd.grad(pk.lp_pool(x, 2, stride, p=p).sum(), x, create_graph=True)
    torch.testing.assert_close(gradient, torch.tensor([0.0, 0.0, 0.0, -1.0]))
    assert torch.autograd.grad(gradient.sum(), x, materialize_grads=True)[0].isfinite().all()


@pytest.mark.parametrize("p", [2, 5, 40])
@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize(
    ("dtype", "exponent"), [(torch.float16, 12), (torch.float32, 120), (torch.float64, 1000)]
)
def test_lp_gradients_do_not_depend_on_the_scale(p, stride, dtype, exponent):
    def gradient(scale):
        x = (torch.tensor([3.0, -4.0, 3.5, 2.5], dtype=dtype) * scale).requires_grad_()
        return torch.autograd.grad(pk.lp_pool(x, 2, stride, p=p).sum(), x)[0]

    torch.testing.assert_close(gradient(2.0**exponent), gradient(1))
    torch.testing.assert_close(gradient(2.0**-exponent), gradient(1))


def test_complex_block_moves_are_differentiable():
    x = torch.complex(distinct(), distinct(seed=1)).requires_grad_()
    assert gradcheck(lambda x: FUNCTIONS["depth_to_space"](x.conj()), x, fast_mode=True)


def test_checkpointing(device):
    x = distinct().to(device).requires_grad_()
    y = torch.utils.checkpoint.checkpoint(FUNCTIONS["max"], x, use_reentrant=False)
    assert torch.equal(
        torch.autograd.grad(y.sum(), x)[0], torch.autograd.grad(FUNCTIONS["max"](x).sum(), x)[0]
    )


def test_a_pool_that_saves_nothing_can_be_differentiated_again():
    x = torch.arange(4.0).requires_grad_()
    y = pk.avg_pool(x, 2).sum()
    y.backward(), y.backward()
    assert x.grad.tolist() == [1, 1, 1, 1]


def test_a_node_is_given_one_gradient_even_with_indices():
    x = torch.arange(4.0).requires_grad_()
    y, _ = pk.max_pool(x, 2, return_indices=True)
    y.grad_fn.register_prehook(lambda gradients: (gradients[0] * 2,))
    assert torch.autograd.grad(y.sum(), x)[0].tolist() == [0, 2, 0, 2]
