"""The functions of poolkit.torch against PyTorch's own, on its OpInfo samples and beyond them."""

import functools
import inspect
import itertools
import math

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck
from torch.nn import functional
from torch.testing._internal.two_tensor import TwoTensor

import poolkit.torch

RANKS = (1, 2, 3)
FAMILIES = ("max_pool", "avg_pool", "adaptive_max_pool", "adaptive_avg_pool", "max_unpool", "lp_pool")
NAMES = [f"{family}{rank}d" for family in FAMILIES for rank in RANKS] + ["pixel_shuffle", "pixel_unshuffle"]
WITH_OPINFO = [name for name in NAMES if not name.startswith("lp_pool")]

# Nearly every sample compiles kernels of its own. The default run takes evenly spread ones; `-m slow` all.
SAMPLES_PER_FUNCTION = 5


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@functools.cache
def opinfo(name):
    from torch.testing._internal.common_methods_invocations import op_db

    return [info for info in op_db if info.name == f"nn.functional.{name}"]


def first(result):
    return result[0] if isinstance(result, tuple) else result


def significant_strides(tensor):
    return [stride for stride, extent in zip(tensor.stride(), tensor.shape, strict=True) if extent > 1]


def assert_same(name, x, *arguments, with_gradient=True, **keywords):
    actual, expected = (
        getattr(library, name)(x, *arguments, **keywords) for library in (poolkit.torch, functional)
    )
    assert type(actual) is type(expected)
    is_exact = "max" in name or "pixel" in name
    torch.testing.assert_close(
        actual, expected, equal_nan=True, **({"rtol": 0, "atol": 0} if is_exact else {})
    )
    actual, expected = first(actual), first(expected)
    if actual.numel() > 0:
        assert significant_strides(actual) == significant_strides(expected)
    if with_gradient and x.requires_grad:
        upstream = torch.randn_like(expected)
        gradients = [torch.autograd.grad(y, x, upstream) for y in (actual, expected)]
        torch.testing.assert_close(*gradients, equal_nan=True)


@pytest.mark.parametrize("limit", [SAMPLES_PER_FUNCTION, pytest.param(None, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", WITH_OPINFO)
@pytest.mark.sampled(6)
def test_opinfo_samples(name, limit, device):
    for info in opinfo(name):
        samples = list(info.sample_inputs(device, torch.float32, requires_grad=True))
        # An odd step keeps clear of the periods of the samples' own nested loops.
        step = 1 if limit is None else len(samples) // limit | 1
        # PyTorch gives each of repeated indices a gradient. Its "grad" variant repeats none.
        with_gradient = "unpool" not in name or info.variant_test_name == "grad"
        for sample in samples[::step]:
            assert_same(name, sample.input, *sample.args, **sample.kwargs, with_gradient=with_gradient)


@pytest.mark.parametrize("name", WITH_OPINFO)
@pytest.mark.sampled(2)
def test_opinfo_errors(name):
    needless = ("pad should be at most half", "Expected 3D or 4D (batch mode) tensor with optional 0 dim")
    for info in opinfo(name):
        for error in info.error_inputs("cpu") if info.error_inputs_func else ():
            sample = error.sample_input
            try:
                getattr(poolkit.torch, name)(sample.input, *sample.args, **sample.kwargs)
            except (ValueError, TypeError):
                continue
            assert error.error_regex.startswith(needless) or sample.input.numel() == 0, error.error_regex


def calls(rank, x):
    """A call of each family on `x`, whose pooled extents are even."""
    indices = torch.arange(math.prod(x.shape[-rank:])).flip(0).reshape(x.shape[-rank:]).expand(x.shape)
    yield f"max_pool{rank}d", (2,)
    yield f"max_pool{rank}d", (2, None, 0, 1, False, True)
    yield f"avg_pool{rank}d", (2,)
    yield f"adaptive_max_pool{rank}d", (3, True)
    yield f"adaptive_avg_pool{rank}d", (3,)
    yield f"adaptive_avg_pool{rank}d", (1,)
    yield f"lp_pool{rank}d", (2, 2)
    yield f"max_unpool{rank}d", (indices.contiguous().to(x.device), 2)
    if rank == 2:
        yield "pixel_shuffle", (2,)
        yield "pixel_unshuffle", (2,)


@pytest.mark.parametrize("batch", [(2,), ()])
@pytest.mark.parametrize("rank", RANKS)
@pytest.mark.sampled(2)
def test_channels_last_input_gives_pytorchs_strides(rank, batch, device):
    x = torch.randn(*batch, *[4] * rank, 8, device=device).movedim(-1, len(batch))
    for name, arguments in calls(rank, x):
        assert_same(name, x, *arguments)
    if rank == 1:
        assert_same("max_pool1d", x.requires_grad_(), 2)


@pytest.mark.parametrize("rank", RANKS)
def test_autocast_gives_pytorchs_dtypes(rank):
    x = torch.empty(0, 4, *[4] * rank, dtype=torch.bfloat16)
    with torch.autocast("cpu"):
        for name, arguments in calls(rank, x):
            expected = first(getattr(functional, name)(x, *arguments))
            assert first(getattr(poolkit.torch, name)(x, *arguments)).dtype == expected.dtype, name


@pytest.mark.parametrize("rank", RANKS)
def test_meta_tensors(rank):
    x = torch.empty(2, 4, *[4] * rank)
    for name, arguments in calls(rank, x):
        on_meta = [value.to("meta") if torch.is_tensor(value) else value for value in (x, *arguments)]
        y = first(getattr(poolkit.torch, name)(*on_meta))
        assert y.is_meta and y.shape == first(getattr(functional, name)(x, *arguments)).shape


def test_gradcheck_and_transforms(device):
    x, tangent = torch.randn(2, 1, 4, 4, 4, dtype=torch.float64).to(device).unbind()
    for name, arguments in calls(2, x):

        def actual(x, library=poolkit.torch, name=name, arguments=arguments):
            return first(getattr(library, name)(x, *arguments))

        expected = functools.partial(actual, library=functional)
        assert gradcheck(actual, x.clone().requires_grad_(), check_forward_ad=True, fast_mode=True)
        assert gradgradcheck(actual, x.clone().requires_grad_(), check_fwd_over_rev=True, fast_mode=True)
        torch.testing.assert_close(*(torch.func.jvp(pool, (x,), (tangent,)) for pool in (actual, expected)))
        torch.testing.assert_close(torch.func.vmap(actual)(x[None])[0], expected(x))


@pytest.mark.parametrize("power", [1, 2, 3, 2.5, -1])
@pytest.mark.parametrize("ceil_mode", [False, True])
def test_lp_pool_keeps_signs_and_scales_clipped_windows(power, ceil_mode, device):
    x = torch.randn(2, 3, 5, 7, dtype=torch.float64).to(device)
    x[0, 0, :2, :2] = 0
    assert_same("lp_pool2d", x.requires_grad_(), power, 2, ceil_mode=ceil_mode)


@pytest.mark.parametrize(("power", "value", "gradient"), [(math.inf, 4, [0, -1]), (-math.inf, 3, [1, 0])])
def test_lp_pool_with_an_infinite_power(power, value, gradient):
    # Known answers, because PyTorch 2.11 gives 1 here.
    x = torch.tensor([[3.0, -4.0]], requires_grad=True)
    y = poolkit.torch.lp_pool1d(x, power, 2)
    assert y.item() == value and torch.autograd.grad(y, x)[0].tolist() == [gradient]


@pytest.mark.parametrize("power", [2, 3])
def test_lp_pool_does_not_overflow_float16(power):
    x = torch.tensor([[300.0, 400.0]])
    expected = functional.lp_pool1d(x, power, 2).half()
    torch.testing.assert_close(poolkit.torch.lp_pool1d(x.half(), power, 2), expected)


@pytest.mark.parametrize(("padded", "divisor"), [(False, None), (True, None), (True, -4)])
def test_the_int64_mean_truncates(padded, divisor):
    assert_same("avg_pool2d", torch.randint(-(2**56), 2**56, (2, 3, 6, 7)), 3, 2, 1, True, padded, divisor)


def test_what_pytorch_refuses_needlessly():
    x = torch.randint(0, 256, (1, 3, 15, 16))
    same = functional.max_pool2d(functional.pad(x, (0, 1, 1, 1)), 3, 2)
    for dtype, memory_format in ((torch.uint16, torch.contiguous_format), (torch.uint8, torch.channels_last)):
        y = poolkit.torch.max_pool2d(x.to(dtype, memory_format=memory_format), 3, 2, "same")
        assert y.dtype == dtype and torch.equal(y.long(), same)
    mean = functional.avg_pool3d(x.float(), 2).bfloat16()
    assert torch.equal(poolkit.torch.avg_pool3d(x.bfloat16(), 2), mean)


def test_an_empty_output_size():
    assert_same("adaptive_avg_pool2d", torch.randn(2, 3, 4, 4), (0, 2))


def test_unpooling_after_overlapping_windows_has_the_true_gradient():
    def peaks(x):
        return poolkit.torch.max_unpool1d(*poolkit.torch.max_pool1d(x, 2, 1, return_indices=True), 2, 1)

    assert gradcheck(peaks, torch.tensor([[1.0, 5.0, 2.0]], dtype=torch.float64, requires_grad=True))


@pytest.mark.parametrize("name", NAMES)
def test_signatures_are_pytorchs(name):
    ours = inspect.signature(getattr(poolkit.torch, name)).parameters
    original = getattr(functional, f"_{name}", getattr(functional, name))
    if inspect.isbuiltin(original):
        arguments = getattr(torch.ops.aten, name).default._schema.arguments
        assert list(ours) == ["input", *[argument.name for argument in arguments[1:]]]
    else:
        theirs = inspect.signature(original).parameters
        assert [(key, value.default) for key, value in ours.items()] == [
            (key, value.default) for key, value in theirs.items()
        ]


@pytest.mark.filterwarnings("ignore:.*quantized:UserWarning")
def test_other_tensors_go_to_pytorch():
    x = torch.randn(1, 2, 4, 4)
    quantized = torch.quantize_per_tensor(x, 0.1, 128, torch.quint8)
    for name in ("max_pool2d", "avg_pool2d", "adaptive_avg_pool2d"):
        assert torch.equal(
            getattr(poolkit.torch, name)(quantized, 2), getattr(functional, name)(quantized, 2)
        )
    assert poolkit.torch.avg_pool2d(x.to_mkldnn(), 2).is_mkldnn
    with pytest.raises(NotImplementedError, match="SparseCPU"):
        poolkit.torch.max_pool2d(x.to_sparse(), 2)


def test_a_subclass_with_its_own_operators_goes_to_pytorch():
    x = torch.randn(1, 2, 4, 4)
    y = poolkit.torch.max_pool2d(TwoTensor(x, -x).requires_grad_(), 2)
    assert y.grad_fn.name().startswith("MaxPool2D") and torch.equal(y.b, functional.max_pool2d(-x, 2))


def test_a_remembered_call_is_not_mistaken_for_another():
    base = torch.randn(1, 4, 8, 8)
    tensors = (base, base.transpose(2, 3), base.double(), base[:, :2], base.clone().requires_grad_())
    for _, x, window in itertools.product(range(2), tensors, (2, [2, 1])):
        assert_same("max_pool2d", x, window)
    poolkit.torch.max_pool2d(base, 1)
    for window in (2.0, (2.0, 1), True):
        with pytest.raises(TypeError, match="kernel_size"):
            poolkit.torch.max_pool2d(base, window)
