"""Arguments that are tensors or come from a traced shape: they stay dynamic, and lose no gradient."""

import io

import onnx.reference
import pytest
import torch
from torch import nn
from torch._dynamo.testing import CompileCounterWithBackend
from torch.nn import functional

import poolkit as pk
import poolkit.torch as ours
from test_torch_compile import assert_trains_alike, fresh_compiler  # noqa: F401

pytestmark = pytest.mark.filterwarnings(
    "error::torch.jit.TracerWarning", "ignore::DeprecationWarning", "ignore::FutureWarning"
)


def halves(x):
    return x.size(2) // 2, x.size(3) // 2


def unpooled(x, stride, **keywords):
    return ours.max_unpool2d(*ours.max_pool2d(x, 2, stride, return_indices=True), 2, stride, **keywords)


def native_unpooled(x):
    return pk.max_unpool(*pk.max_pool(x, 2, layout="NCHW", return_indices=True), x.shape, layout="NCHW")


FROM_SHAPES = {
    "window": lambda x: ours.avg_pool2d(x, (x.size(2), x.size(3))),
    "shape": lambda x: ours.max_pool2d(x, x.shape[2:]),
    "one number": lambda x: ours.max_pool1d(x[0], x.size(3)),
    "stride": lambda x: ours.avg_pool2d(x, 2, halves(x)),
    "padding": lambda x: ours.max_pool2d(x, halves(x), 2, x.size(2) // 4, return_indices=True)[0],
    "dilation": lambda x: ours.max_pool2d(x, 2, 2, 0, halves(x)),
    "bins": lambda x: ours.adaptive_avg_pool2d(x, halves(x)),
    "kept extent": lambda x: ours.adaptive_max_pool2d(x, (None, 2)),
    "even power": lambda x: ours.lp_pool2d(x, 2, halves(x), ceil_mode=True),
    "odd power": lambda x: ours.lp_pool2d(x.abs(), 3, halves(x)),
    "unpooled size": lambda x: unpooled(x, 2, output_size=x.size()),
    "default unpooled size": lambda x: unpooled(x, 1),
    "same": lambda x: ours.avg_pool2d(x, 2, 4, "same"),
    "native window": lambda x: pk.sum_pool(x, halves(x), 3, "same", layout="NCHW"),
    "native bins": lambda x: pk.adaptive_max_pool(x, halves(x), layout="NCHW"),
    "native size": native_unpooled,
    "native gradient": lambda x: pk.max_pool_grad(x, pk.max_pool(x, 2, axes=(2, 3)), 2, axes=(2, 3)),
    "native mean's gradient": lambda x: pk.avg_pool_grad(x[..., :1], x.size(3), x.size(3), axes=3),
}

# These are constants of an exported program in PyTorch too.
ONLY_TRACED = {
    "divisor": lambda x: ours.avg_pool2d(x, 2, divisor_override=x.size(3)),
    "int64 divisor": lambda x: ours.avg_pool2d((x * 99).long(), 2, divisor_override=x.size(3)) + x.sum(),
    "block": lambda x: ours.pixel_unshuffle(x[..., : x.size(2)], x.size(2)),
    "native block": lambda x: pk.space_to_depth(x, x.shape[2:], layout="NCHW"),
    "pyramid": lambda x: pk.pyramid(x, halves(x), reduce="max", levels=1, layout="NCHW")[0],
}


class Module(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return (self.function(x),)


def inputs():
    return torch.randn(2, 3, 10, 12), torch.randn(2, 3, 13, 15)


@pytest.mark.parametrize("name", FROM_SHAPES | ONLY_TRACED)
@pytest.mark.sampled(2)
def test_a_trace_follows_the_shape(name):
    module, (x, other), file = Module((FROM_SHAPES | ONLY_TRACED)[name]), inputs(), io.BytesIO()
    torch.jit.save(torch.jit.trace(module, x), file)
    assert_trains_alike(torch.jit.load(io.BytesIO(file.getvalue())), module, other)


SAMPLED = [
    pytest.param(name, marks=[pytest.mark.slow] * (number % 6 != 1))
    for number, name in enumerate(FROM_SHAPES)
]


@pytest.mark.parametrize("name", SAMPLED)
def test_an_exported_program_follows_the_shape(name):
    module, (x, other) = Module(FROM_SHAPES[name]), inputs()
    sizes = {2: torch.export.Dim.DYNAMIC, 3: torch.export.Dim.DYNAMIC}
    assert_trains_alike(torch.export.export(module, (x,), dynamic_shapes=(sizes,)).module(), module, other)


@pytest.mark.parametrize("name", SAMPLED)
@pytest.mark.sampled(3)
def test_a_compiled_graph_follows_the_shape(name):
    module, counter = Module(FROM_SHAPES[name]), CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(module, fullgraph=True, dynamic=True, backend=counter)
    for x in inputs():
        assert_trains_alike(compiled, module, x)
    # The checks ask whether padding exceeds the window, and here it does for only one of the inputs.
    assert counter.frame_count == (2 if name == "padding" else 1)


@pytest.mark.parametrize("dynamo", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_onnx_gets_pytorchs_operators(dynamo, tmp_path):
    model = nn.Sequential(nn.MaxPool2d(2), ours.AvgPool2d(2), ours.AdaptiveAvgPool2d(1))
    (x, other), path = inputs(), tmp_path / "model.onnx"
    sizes = {2: "height", 3: "width"}
    options = {"dynamic_shapes": (sizes,)} if dynamo else {"dynamic_axes": {"x": sizes}}
    torch.onnx.export(ours.accelerate(model).eval(), (x,), path, input_names=["x"], dynamo=dynamo, **options)
    (y,) = onnx.reference.ReferenceEvaluator(onnx.load(path)).run(None, {"x": other.numpy()})
    torch.testing.assert_close(torch.from_numpy(y), model(other))


def test_a_native_power_that_needs_a_gradient_is_refused():
    x, power = torch.rand(4, 4), nn.Parameter(torch.tensor(3.0))

    def norm(p):
        return pk.lp_pool(x, 2, p=p).sum()

    for differentiate in (norm, torch.func.grad(norm), torch.func.jacfwd(norm)):
        with pytest.raises(TypeError, match="p requires a gradient"):
            differentiate(power if differentiate is norm else power.detach())
    with torch.no_grad():
        assert norm(power) == norm(3)


def test_a_drop_in_s_power_gets_its_gradient():
    x, power = torch.rand(1, 4, 4), nn.Parameter(torch.tensor(2.0))
    expected = torch.autograd.grad(functional.avg_pool2d(x**power, 2).mul(4).pow(1 / power).sum(), power)
    for y in (ours.lp_pool2d(x, power, 2), ours.LPPool2d(power, 2)(x)):
        torch.testing.assert_close(torch.autograd.grad(y.sum(), power), expected)
