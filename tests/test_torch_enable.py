"""`poolkit.torch.enable()`: PyTorch's own operators give what they gave, from poolkit's kernels."""

import contextlib
import itertools
import random
import threading
import warnings

import pytest
import torch
from torch import nn
from torch.autograd import forward_ad
from torch.nn import functional
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import poolkit as pk
from poolkit._backends.torch import TORCH
from poolkit.torch import _costs, accelerate, disable, enable
from test_torch_functions import RANKS, WITH_OPINFO, calls, first, opinfo, significant_strides

aten = torch.ops.aten


@pytest.fixture(autouse=True)
def switched_off():
    torch.manual_seed(0)
    yield
    disable()


@pytest.fixture
def any_size(monkeypatch):
    monkeypatch.setattr(_costs, "FEWEST_STEPS", 0)
    monkeypatch.setattr(_costs, "why_no_gain_on_gpu", lambda *_: None)


def outcomes():
    return {outcome for _, _, outcome in pk.usage()}


def observe(function, x):
    """All that a caller can see of a call: its results and gradient with their strides, or its error."""
    try:
        y = first(results := function(x))
        upstream = torch.arange(y.numel()).reshape(y.shape) % 7
        gradient = torch.autograd.grad(y, x, upstream.to(y.device, y.dtype)) if y.requires_grad else ()
    except (RuntimeError, IndexError, TypeError, ValueError) as error:
        return None, (type(error), str(error).splitlines()[0])
    return (results, gradient), (
        type(results),
        [each.numel() and significant_strides(each) for each in (y, *gradient)],
    )


def assert_unchanged(function, x, **tolerances):
    """Returns the outcomes."""
    expected, expected_form = observe(function, x)
    with enable():
        actual, form = observe(function, x)
    assert form == expected_form
    torch.testing.assert_close(actual, expected, equal_nan=True, **tolerances)
    return outcomes()


def bound(name, *arguments, **keywords):
    return lambda x: getattr(functional, name)(x, *arguments, **keywords)


def pool(x):
    return functional.max_pool2d(x, 3, 2, 1)


def images(**options):
    return torch.randn(2, 4, 32, 32, **options)


def saved_bytes(function, x):
    sizes = []
    with torch.autograd.graph.saved_tensors_hooks(lambda saved: sizes.append(saved.nbytes), lambda _: None):
        y = first(function(x))
    return sum(sizes) / y.numel()


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
@pytest.mark.parametrize("rank", RANKS)
@pytest.mark.sampled(2)
def test_every_function_is_served_once(rank, mode, any_size, device):
    x = torch.randn(2, 4, *[4] * rank, device=device, requires_grad=True)
    for name, arguments in calls(rank, x):
        with mode():
            assert assert_unchanged(bound(name, *arguments), x) == {"served"}, name
        assert pk.usage().total() == 1


@pytest.mark.parametrize("limit", [3, pytest.param(None, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", WITH_OPINFO)
@pytest.mark.sampled(6)
def test_opinfo(name, limit, any_size):
    seen = set()
    for info in opinfo(name):
        samples = list(info.sample_inputs("cpu", torch.float32, requires_grad=True))
        errors = [error.sample_input for error in info.error_inputs("cpu")] if info.error_inputs_func else []
        for sample in samples[:: 1 if limit is None else len(samples) // limit | 1] + errors:
            seen |= assert_unchanged(bound(name, *sample.args, **sample.kwargs), sample.input)
    assert "served" in seen and not [outcome for outcome in seen if "raised" in outcome]


def random_call(draw):
    """Of an operator itself, with arguments that are often invalid."""
    rank = draw.choice(RANKS)

    def numbers(*choices):
        return [draw.choice(choices) for _ in range(draw.choice([1, rank, rank, rank, rank, rank, 2]))]

    shape = [draw.choice([1, 2, 4]) for _ in range(draw.choice([1, 2, 2, 2, 2, 2, 3]))]
    shape += [draw.choice([1, 2, 4, 6, 7]) for _ in range(rank)]
    dtype = draw.choice(
        [torch.float32] * 6 + [torch.float64, torch.bfloat16, torch.uint8, torch.int64, torch.bool]
    )
    order = draw.choice(
        [range(len(shape)), [0, *range(2, len(shape)), 1], draw.sample(range(len(shape)), len(shape))]
    )
    x = torch.empty_permuted(shape, list(order), dtype=dtype).copy_(torch.randint(0, 4, shape))
    x.requires_grad_(dtype.is_floating_point and draw.random() < 0.5)
    windows = (numbers(1, 2, 3, 3), draw.choice([[], numbers(1, 2, 3)]), numbers(0, 0, 0, 1, 1, 2))
    ceil_mode, size = draw.random() < 0.5, numbers(0, 1, 1, 2, 3, 3, 5)
    divisor = [draw.choice([None, None, 0, -3])] * (rank > 1)
    name, arguments = draw.choice(
        [
            (f"max_pool{rank}d", (*windows, numbers(1, 1, 3), ceil_mode)),
            (f"max_pool{rank}d_with_indices", (*windows, numbers(1, 1, 3), ceil_mode)),
            (f"avg_pool{rank}d", (*windows, ceil_mode, draw.random() < 0.5, *divisor)),
            (f"adaptive_max_pool{rank}d", (size,)),
            (f"adaptive_avg_pool{rank}d", (size,)),
            (draw.choice(["pixel_shuffle", "pixel_unshuffle"]), (draw.choice([0, 1, 2, 2]),)),
        ]
    )
    # PyTorch gives a window of padding alone an index out of range, and its backward pass writes there.
    if name.startswith("max") and max(arguments[2]) and max(arguments[3]) > min(shape[-rank:]):
        x = x.detach()
    return name, x, arguments


@pytest.mark.parametrize("count", [40, pytest.param(1500, marks=pytest.mark.slow)])
def test_random_calls_give_pytorchs_results_or_errors(count, any_size, request):
    draw, seen = random.Random(request.config.getoption("seed")), set()
    for _ in range(count):
        name, x, arguments = random_call(draw)
        print(name, x.shape, x.stride(), x.dtype, x.requires_grad, arguments)
        # PyTorch adds up gradients of bfloat16 in that dtype.
        tolerances = {"rtol": 0.05, "atol": 0.05} if x.dtype == torch.bfloat16 else {}
        seen |= assert_unchanged(lambda x: getattr(aten, name)(x, *arguments), x, **tolerances)  # noqa: B023
    assert {"served", "invalid arguments"} <= seen


def unpool(*indices):
    return bound("max_unpool1d", torch.tensor([[indices]]), 2)


@pytest.mark.parametrize(
    ("function", "shape", "dtype", "outcome"),
    [
        (bound("max_pool2d", 2, 2, 2), (1, 1, 4, 4), torch.float32, "padding over half the window"),
        (bound("max_pool2d", 2), (1, 1, 4, 4), torch.bool, "dtype torch.bool"),
        (bound("max_pool2d", 2), (1, 1, 4, 4), torch.uint16, "dtype torch.uint16"),
        (bound("max_pool2d", 2), (1, 0, 4, 4), torch.float32, "small tensor"),
        (bound("max_pool2d", 2, 2**31), (1, 1, 4, 4), torch.float32, "invalid arguments"),
        (
            bound("max_pool1d", 2, 1, 1, 3, False, True),
            (1, 2),
            torch.float32,
            "a window may hold only padding",
        ),
        (bound("avg_pool3d", 2), (1, 2, 2, 2), torch.bfloat16, "dtype torch.bfloat16"),
        (bound("avg_pool3d", 3, 1, 1), (1, 2, 2, 2), torch.float32, "the window is larger than the input"),
        (bound("avg_pool2d", 2), (1, 4, 4), torch.int64, "dtype torch.int64"),
        (bound("adaptive_avg_pool2d", 2), (1, 4, 4), torch.uint8, "dtype torch.uint8"),
        (bound("adaptive_avg_pool2d", (0, 2)), (1, 4, 4), torch.float32, "empty result"),
        (bound("pixel_shuffle", 2), (4, 2, 2), torch.complex64, "dtype torch.complex64"),
        (unpool(0, -1), (1, 1, 2), torch.float32, "invalid arguments"),
        (unpool(0, 4), (1, 1, 2), torch.float32, "invalid arguments"),
        (unpool(1, 1), (1, 1, 2), torch.float32, "served"),
    ],
)
def test_where_the_drop_ins_differ_the_result_or_error_is_pytorchs(function, shape, dtype, outcome, any_size):
    # Equal values, since PyTorch's threads race to write repeated indices.
    x = torch.ones(shape, dtype=dtype)
    x.requires_grad_(dtype == torch.float32 and "padding" not in outcome)
    assert assert_unchanged(function, x) == {outcome}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("arguments", [(2,), (11, 1, 5)])
def test_the_first_of_two_zeros_wins(arguments, dtype):
    def bits(x):
        return [functional.max_pool2d(each, *arguments).view(torch.int16) for each in (x + 0, x)]

    x = torch.tensor([0.0, -0.0, *[-1] * 6])[torch.randint(8, (2, 16, 32, 70))].to(dtype)
    assert assert_unchanged(lambda x: torch.stack(bits(x)), x) == {"served"}


def test_small_tensors_are_left_to_pytorch_and_counted_once():
    for x in (torch.randn(1, 8, 8, 8), torch.randn(1, 8, 8, 8, requires_grad=True)):
        with enable():
            assert torch.equal(pool(x), pool(x))
        assert pk.usage() == {("torch", "max_pool2d", "small tensor"): 2}
    assert assert_unchanged(bound("max_pool2d", 11, 1, 5), torch.randn(1, 1, 24, 24)) == {"served"}


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("rank", RANKS)
def test_a_call_that_was_declined_before_gives_the_same_again(rank, mode, monkeypatch):
    monkeypatch.setattr("poolkit.torch._overrides._may_meet_tangents", False)
    x = torch.randn(1, 4, *[2] * rank, requires_grad=True)
    with mode():
        functions = [bound(name, *arguments) for name, arguments in calls(rank, x)]
        expected = [observe(function, x) for function in functions]
        with enable():
            for _ in range(2):
                for function, (values, form) in zip(functions, expected, strict=True):
                    actual = observe(function, x)
                    torch.testing.assert_close(actual[0], values, rtol=0, atol=0)
                    assert actual[1] == form
    assert outcomes() == {"small tensor"} and pk.usage().total() == 2 * len(functions)


def test_a_vectorised_kernel_of_pytorchs_keeps_larger_tensors():
    for batch, outcome in ((1, "small tensor"), (64, "served")):
        x = torch.randn(batch, 32, 32, 32)
        assert assert_unchanged(pool, x) == {"served"}
        assert assert_unchanged(pool, x.contiguous(memory_format=torch.channels_last)) == {outcome}
        assert assert_unchanged(bound("adaptive_avg_pool2d", 1), x) == {outcome}


def test_a_failure_of_poolkit_s_leaves_the_call_to_pytorch(monkeypatch):
    def fail(*arguments):
        raise MemoryError

    monkeypatch.setattr(TORCH, "bind", fail)
    assert assert_unchanged(pool, images(requires_grad=True)) == {"poolkit raised MemoryError"}


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("wrap", [lambda module: module, torch.jit.script], ids=["module", "script"])
@pytest.mark.parametrize(
    "module",
    [nn.MaxPool1d(2), nn.MaxPool2d(3, 2, 1), nn.MaxPool3d(2, return_indices=True), nn.AdaptiveMaxPool2d(4)],
)
def test_a_max_pool_saves_one_byte_per_output(module, wrap, any_size):
    x = images(requires_grad=True)
    x, module = x.flatten(2) if isinstance(module, nn.MaxPool1d) else x, wrap(module)
    before = saved_bytes(module, x)
    with enable():
        assert saved_bytes(module, x) == 1 < before
    assert saved_bytes(module, x) == before


def loss(x):
    return functional.avg_pool2d(pool(x), 5, 1).sin().sum()


def dual(x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(loss(forward_ad.make_dual(x, x.cos()))).tangent


def penalty(x):
    return torch.autograd.grad(loss(x), x, create_graph=True)[0].square()


def batched_gradients(x):
    return torch.autograd.grad(loss(x), x, torch.arange(3.0), is_grads_batched=True)[0]


class Tagged(torch.Tensor):
    pass


def under(context):
    def function(x):
        with context():
            return loss(x)

    return function


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    "function",
    [
        torch.func.grad(loss),
        torch.func.functionalize(loss),
        lambda x: torch.func.vmap(loss)(x),
        lambda x: torch.func.vmap(torch.func.grad(loss))(x),
        lambda x: torch.func.jvp(torch.func.grad(loss), (x,), (x.cos(),))[1],
        dual,
        penalty,
        batched_gradients,
        lambda x: checkpoint(pool, x, use_reentrant=False),
        lambda x: loss(x._neg_view()),
        lambda x: loss(x.as_subclass(Tagged)),
        lambda x: pool(x).relu_(),
        under(lambda: torch.device("cpu")),
        under(lambda: torch.autocast("cpu")),
        under(torch.no_grad),
    ],
)
def test_autograd_transforms_and_modes(function):
    x = images(requires_grad=True, dtype=torch.float64)
    assert observe(function, x)[0] is not None
    assert assert_unchanged(function, x) == {"served"}


@pytest.mark.parametrize(
    "module",
    [nn.MaxPool2d(2), nn.MaxPool3d(2, return_indices=True), nn.AvgPool2d(2), nn.AdaptiveAvgPool2d(3)],
)
def test_a_gradient_penalty_reaches_what_comes_before_a_pool(module, any_size):
    def function(x):
        y = first(module(x * scale + bias))
        gradient = torch.autograd.grad(y.sum(), x, create_graph=True)[0]
        return torch.autograd.grad(gradient.square().sum(), (x, scale, bias))

    x, (scale, bias) = images(requires_grad=True), torch.ones(2, 4, 1, 1, requires_grad=True)
    expected = function(x)
    with enable():
        torch.testing.assert_close(function(x), expected)
    assert outcomes() == {"served"}
    accelerate(module)
    torch.testing.assert_close(function(x), expected)


@pytest.mark.parametrize(
    ("forward", "backward"),
    [
        (enable, contextlib.nullcontext),
        (contextlib.nullcontext, enable),
        (enable, lambda: FlopCounterMode(display=False)),
    ],
)
def test_a_checkpoint_is_recomputed_under_other_conditions(forward, backward):
    x = images(requires_grad=True)
    expected = torch.autograd.grad(loss(x), x)
    with forward():
        y = checkpoint(loss, x, use_reentrant=False)
        if backward is contextlib.nullcontext:
            disable()
        with backward():
            torch.testing.assert_close(torch.autograd.grad(y, x), expected)
    assert outcomes() == {"served"}


def test_a_dispatch_mode_sees_pytorchs_operators():
    class Record(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
            seen[-1].append(operator)
            return operator(*arguments, **(keywords or {}))

    seen, x = [], images(requires_grad=True)
    for switch in (contextlib.nullcontext, enable):
        seen.append([])
        with switch(), Record():
            torch.autograd.grad(loss(x), x)
    assert seen[0] == seen[1] and outcomes() == {"served"}


def test_a_wrapper_subclass_is_served_inside():
    x = images()
    assert assert_unchanged(lambda x: pool(x).b, TwoTensor(x, -x)) == {"served"}
    assert pk.usage().total() == 2


@pytest.mark.filterwarnings("ignore:.*quantized:UserWarning")
def test_other_kinds_of_tensor_are_left_to_pytorch():
    x = images()
    for special in (torch.quantize_per_tensor(x, 0.1, 128, torch.quint8), x.to_mkldnn(), x.to_sparse()):
        assert assert_unchanged(lambda x: pool(x).to_dense().dequantize(), special) == {
            "special kind of tensor"
        }
    with enable():
        assert pool(x.to("meta")).shape == (2, 4, 16, 16) and not pk.usage()


def is_on():
    return saved_bytes(pool, images(requires_grad=True)) == 1


def test_switching_twice_is_harmless_and_blocks_nest():
    with warnings.catch_warnings(action="error"):
        disable()
        with enable():
            with enable(), enable(cuda=True):
                assert is_on()
            assert is_on()
        assert not is_on()
        enable(), enable()
        disable()
        assert not is_on()
    with pytest.raises(TypeError, match="cuda"):
        enable("cuda")


def test_a_result_outlives_the_switch():
    x = images(requires_grad=True)
    with enable():
        y = loss(x)
    torch.testing.assert_close(torch.autograd.grad(y, x), torch.autograd.grad(loss(x), x))


def test_other_threads_are_served():
    with enable():
        thread = threading.Thread(target=pool, args=(images(),))
        thread.start()
        thread.join()
    assert pk.usage() == {("torch", "max_pool2d", "served"): 1}


def registrations():
    return [
        torch._C._dispatch_dump(f"aten::{name}") for name in ("max_pool2d", "avg_pool3d", "pixel_unshuffle")
    ]


@pytest.mark.parametrize(
    ("owner", "hook"),
    [
        (torch.library, "get_kernel"),
        (torch.library.Library, "_destroy"),
        (torch._C, "_current_graph_task_id"),
    ],
)
def test_a_missing_hook_is_an_error_that_changes_nothing(owner, hook, monkeypatch):
    before = registrations()
    with monkeypatch.context() as patch, pytest.raises(RuntimeError, match=f"lacks a hook.*{hook}"):
        patch.delattr(owner, hook)
        enable()
    assert registrations() == before and not is_on()


def test_a_failure_halfway_changes_nothing(monkeypatch):
    register, numbers, before = torch.library.Library.impl, itertools.count(), registrations()

    def fail_later(*arguments, **keywords):
        if next(numbers) == 10:
            raise RuntimeError("refused")
        register(*arguments, **keywords)

    monkeypatch.setattr(torch.library.Library, "impl", fail_later)
    with pytest.raises(RuntimeError, match="refused"):
        enable()
    assert registrations() == before and torch._functorch.config.enable_autograd_cache
