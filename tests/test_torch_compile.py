"""torch.compile, torch.export and torch.jit.trace, over the native functions and the drop-ins."""

import io
import math

import pytest
import torch
from torch import nn
from torch._dynamo.testing import CompileCounterWithBackend
from torch.autograd import forward_ad
from torch.nn import functional

import poolkit as pk
import poolkit.torch
from platforms import on_linux


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.manual_seed(0)
    torch.compiler.reset()


def max_pool(x):
    return pk.max_pool(x, 3, 2, 1, layout="NCHW")


def native(x):
    y, indices = pk.max_pool(x, 2, layout="NCHW", return_indices=True)
    return (
        pk.min_pool(x, 3, 2, "same", axes=(2, 3), nodata=math.nan),
        pk.avg_pool(x.relu(), 3, 2, 1, layout="NCHW", nodata=0, count_include_pad=True),
        pk.sum_pool(x, 2, axes=1, dtype=torch.float64),
        pk.lp_pool(x, 2, layout="NCHW", p=3),
        pk.lp_pool(x, 2, layout="NCHW", p=math.inf),
        pk.std_pool(x, 2, layout="NCHW", ddof=1),
        pk.median_pool(x, 3, 2, 1, layout="NCHW", where=x[0] > -9, boundary=("wrap", 0.5), min_count=2),
        pk.adaptive_avg_pool(x, 1, layout="NCHW"),
        pk.max_unpool(y, indices, x.shape, layout="NCHW"),
        pk.max_pool_grad(x, y, 2, layout="NCHW"),
        pk.depth_to_space(x, 2, layout="NCHW"),
    )


def drop_ins(x):
    y, indices = poolkit.torch.max_pool2d(x, 2, return_indices=True)
    return (
        poolkit.torch.max_pool3d(x, 2),
        poolkit.torch.avg_pool2d(x, 3, 2, 1),
        poolkit.torch.avg_pool1d(x[0], 2),
        poolkit.torch.adaptive_max_pool2d(x, (3, None)),
        poolkit.torch.adaptive_avg_pool2d(x, 3),
        poolkit.torch.lp_pool2d(x, 2, 2),
        poolkit.torch.max_unpool2d(y, indices, 2),
        poolkit.torch.pixel_unshuffle(poolkit.torch.pixel_shuffle(x, 2), 2),
    )


def results_and_gradient(function, x):
    x = x.clone().requires_grad_()
    results = function(x)
    return results, torch.autograd.grad(sum(result.sin().sum() for result in results), x)


def assert_trains_alike(function, expected, x):
    torch.testing.assert_close(results_and_gradient(function, x), results_and_gradient(expected, x))


def model():
    return nn.Sequential(
        nn.Conv2d(3, 4, 1),
        nn.MaxPool2d(3, 2, 1),
        nn.ReLU(inplace=True),
        nn.AvgPool2d(2, ceil_mode=True),
        nn.AdaptiveMaxPool2d(3),
        nn.AdaptiveAvgPool2d(1),
    )


@pytest.mark.parametrize("function", [native, drop_ins])
@pytest.mark.sampled(2)
def test_compile_in_one_graph(function, device):
    compiled = torch.compile(function, fullgraph=True, backend="aot_eager")
    assert_trains_alike(
        compiled, function, torch.randn(2, 4, 8, 10).to(device, memory_format=torch.channels_last)
    )


@pytest.mark.parametrize("function", [native, drop_ins])
@pytest.mark.slow
def test_one_dynamic_graph_serves_other_sizes(function):
    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(function, fullgraph=True, dynamic=True, backend=counter)
    for shape in ((2, 4, 8, 10), (3, 4, 14, 12)):
        assert_trains_alike(compiled, function, torch.randn(shape))
    assert counter.frame_count == 1


@on_linux
def test_inductor(device):
    def function(x):
        return max_pool(x * 2).relu_(), pk.avg_pool(x, 2, layout="NCHW", nodata=math.nan)

    x = torch.randn(2, 4, 8, 10).to(device, memory_format=torch.channels_last)
    assert_trains_alike(torch.compile(function, fullgraph=True), function, x)


def test_compiled_training_saves_only_the_taps():
    saved = []
    compiled = torch.compile(max_pool, fullgraph=True, backend="aot_eager")
    with torch.autograd.graph.saved_tensors_hooks(saved.append, lambda packed: packed):
        compiled(torch.randn(2, 4, 8, 10, requires_grad=True))
    assert [(tensor.dtype, tensor.shape) for tensor in saved] == [(torch.uint8, (2, 4, 4, 5))]


def jvp(pool, x, tangent):
    return torch.func.jvp(pool, (x,), (tangent,))[1]


def dual(pool, x, tangent):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(pool(forward_ad.make_dual(x, tangent))).tangent


def mapped_gradient(pool, x, tangent):
    return torch.func.vmap(torch.func.grad(lambda x: pool(x).square().sum()))(torch.stack([x, tangent]))


@pytest.mark.parametrize("compiler", ["eager", "aot_eager"])
@pytest.mark.parametrize("transform", [jvp, dual, mapped_gradient])
@pytest.mark.sampled(2)
def test_transforms_inside_compile(transform, compiler):
    x, tangent = torch.randn(2, 4, 8, 10), torch.randn(2, 4, 8, 10)
    expected = transform(lambda x: functional.max_pool2d(x, 3, 2, 1), x, tangent)
    compiled = torch.compile(transform, fullgraph=True, backend=compiler)
    torch.testing.assert_close(compiled(max_pool, x, tangent), expected)


def test_out_inside_compile():
    def function(x, out):
        return pk.max_pool(x, 3, 2, 1, layout="NCHW", out=out)

    x, out = torch.randn(2, 4, 8, 10), torch.empty(2, 4, 4, 5)
    torch.compile(function, fullgraph=True, backend="aot_eager")(x, out)
    assert torch.equal(out, max_pool(x))


def test_backward_of_an_eager_result_inside_compile():
    x = torch.randn(2, 4, 8, 10, requires_grad=True)
    (expected,) = torch.autograd.grad(max_pool(x).sum(), x)
    torch.compile(lambda y: y.sum().backward(), backend="aot_eager")(max_pool(x))
    assert torch.equal(x.grad, expected)


def test_compiled_autograd():
    x = torch.randn(2, 4, 8, 10, requires_grad=True)
    (expected,) = torch.autograd.grad(max_pool(x).sum(), x)
    with torch._dynamo.config.patch(compiled_autograd=True):
        torch.compile(lambda y: y.sum().backward(), backend="eager")(max_pool(x))
    assert torch.equal(x.grad, expected)


def test_float_arguments_under_dynamic_shapes():
    def function(x, nodata, p):
        return pk.avg_pool(x, 2, nodata=nodata), pk.lp_pool(x, 2, p=p)

    compiled = torch.compile(function, fullgraph=True, dynamic=True, backend="aot_eager")
    for arguments in ((torch.arange(4.0), 1.0, 2.0), (torch.arange(4.0), 2.0, 3.0)):
        torch.testing.assert_close(compiled(*arguments), function(*arguments))


def test_accelerating_a_compiled_model_takes_effect(device):
    counter = CompileCounterWithBackend("eager")
    compiled = torch.compile(model().to(device), fullgraph=True, backend=counter)
    x = torch.randn(2, 3, 20, 24, device=device)
    expected = compiled(x)
    torch.testing.assert_close(poolkit.torch.accelerate(compiled)(x), expected)
    assert "poolkit.extremum" in counter.graphs[-1].code


@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_program_is_saved_resized_and_trained(strict):
    original = model()
    sizes = {
        0: torch.export.Dim("batch"),
        2: torch.export.Dim("height", min=16),
        3: torch.export.Dim("width", min=16),
    }
    program = torch.export.export(
        poolkit.torch.accelerate(original),
        (torch.randn(2, 3, 20, 24),),
        dynamic_shapes=(sizes,),
        strict=strict,
    )
    assert "poolkit.extremum" in program.graph_module.code
    file = io.BytesIO()
    torch.export.save(program, file)
    assert_trains_alike(
        torch.export.load(file).module(), poolkit.torch.restore(original), torch.randn(3, 3, 245, 233)
    )


def test_every_kind_of_argument_survives_saving():
    class Native(nn.Module):
        def forward(self, x):
            return native(x)

    x, file = torch.randn(2, 4, 8, 10), io.BytesIO()
    torch.export.save(torch.export.export(Native(), (x,)).run_decompositions({}), file)
    assert_trains_alike(torch.export.load(file).module(), native, x)


@pytest.mark.filterwarnings("error::torch.jit.TracerWarning", "ignore::DeprecationWarning")
def test_a_trace_is_saved_resized_and_trained():
    original, file = model(), io.BytesIO()
    torch.jit.save(torch.jit.trace(poolkit.torch.accelerate(original), torch.randn(2, 3, 20, 24)), file)
    file.seek(0)
    assert_trains_alike(torch.jit.load(file), poolkit.torch.restore(original), torch.randn(3, 3, 245, 233))


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("function", [native, drop_ins])
def test_a_trace_computes_on_new_data(function):
    traced = torch.jit.trace(function, torch.randn(2, 4, 8, 10))
    assert_trains_alike(traced, function, torch.randn(2, 4, 8, 10))
