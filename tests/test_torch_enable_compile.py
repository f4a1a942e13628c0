"""`poolkit.torch.enable()` under torch.compile, and what is saved or exported while it is on."""

import io
import os
import re
import subprocess
import sys

import onnx
import pytest
import torch
from torch import nn
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.testing import CompileCounter
from torch.autograd import forward_ad
from torch.nn import functional

import poolkit as pk
from platforms import on_linux
from poolkit.torch import enable
from test_torch_compile import assert_trains_alike, fresh_compiler, model, results_and_gradient  # noqa: F401
from test_torch_enable import any_size, images, outcomes, pool, saved_bytes  # noqa: F401

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


def pools(x):
    y, indices = functional.max_pool2d(x, 2, return_indices=True)
    return (
        functional.max_pool1d(x[..., :32].flatten(0, 1), 2),
        functional.max_pool3d(x, 3, 1, 1),
        functional.avg_pool2d(x, 7, 1),
        functional.adaptive_max_pool2d(x, 3),
        functional.adaptive_avg_pool2d(x, 1),
        functional.max_unpool2d(y, indices, 2),
        functional.pixel_shuffle(x, 2),
    )


@pytest.mark.usefixtures("any_size")
@pytest.mark.slow
def test_one_dynamic_graph_serves_every_operator():
    inputs = [torch.randn(2, 4, 48, 52), torch.randn(3, 4, 56, 44)]
    expected = [results_and_gradient(pools, x) for x in inputs]
    compiled = torch.compile(pools, fullgraph=True, dynamic=True, backend="aot_eager")
    with enable():
        torch.testing.assert_close([results_and_gradient(compiled, x) for x in inputs], expected)
    assert outcomes() == {"served"} and len(pk.usage()) == 8
    assert pk.usage()["torch", "max_pool3d", "served"] == 1


def test_code_that_was_compiled_before_follows_the_switch():
    compiled, x = torch.compile(pool, fullgraph=True, backend="aot_eager"), images(requires_grad=True)
    before = saved_bytes(compiled, x)
    with enable():
        assert saved_bytes(compiled, x) == 1 < before
    assert saved_bytes(compiled, x) == before


@pytest.mark.parametrize("size", [4, 64])
def test_a_program_that_enters_forward_mode_unseen_keeps_its_tangents(size):
    def tangent(x):
        with forward_ad.dual_level():
            dual = forward_ad.make_dual(x, x.cos())
            return forward_ad.unpack_dual(functional.avg_pool2d(dual, 1) + dual).tangent

    x = torch.randn(2, 4, size, size)
    with enable():
        functional.avg_pool2d(x, 1)
        torch.testing.assert_close(torch.compile(tangent, backend="eager")(x), 2 * x.cos())


def test_torch_func_inside_compile():
    function, x = torch.func.vmap(torch.func.grad(lambda x: pool(x).square().sum())), images()
    expected = function(x)
    with enable():
        assert torch.equal(torch.compile(function, fullgraph=True, backend="aot_eager")(x), expected)
    assert outcomes() == {"served"}


@pytest.mark.usefixtures("any_size")
@on_linux
def test_inductor_keeps_the_pools_that_it_can_fuse():
    def function(x):
        return functional.max_pool2d(functional.max_pool2d(x * 2, 11, 1, 5), 2)

    x = images()
    expected = function(x)
    with enable():
        assert torch.equal(torch.compile(function, fullgraph=True)(x), expected)
    assert pk.usage() == {
        ("torch", "max_pool2d", outcome): 1 for outcome in ("served", "fused by the compiler")
    }


def test_another_backend_is_given_only_pytorchs_operators():
    def backend(graph, inputs):
        graphs.append(graph.code)
        return graph

    graphs, x = [], images()
    expected = pool(x)
    with enable():
        assert torch.equal(torch.compile(pool, backend=aot_autograd(fw_compiler=backend))(x), expected)
    assert "aten.max_pool2d" in graphs[0] and "poolkit" not in graphs[0] and outcomes() == {"served"}


def test_a_kernel_that_runs_between_graphs_is_not_compiled():
    counter, eager = CompileCounter(), torch.compiler.disable(lambda x: pool(x), recursive=False)
    with enable():
        torch.compile(lambda x: eager(x), backend=counter)(images())
    assert counter.frame_count <= 1 and pk.usage() == {("torch", "max_pool2d", "served"): 1}


def onnx_graph(network, x, **options):
    if options["dynamo"]:
        return onnx.printer.to_text(
            torch.onnx.export(network, (x,), verbose=False, **options).model_proto.graph
        )
    file = io.BytesIO()
    torch.onnx.export(network, (x,), file, **options)
    return onnx.printer.to_text(onnx.load_from_string(file.getvalue()).graph)


SAVED_FORMS = {
    "script": lambda network, x: [node.kind() for node in torch.jit.script(network).inlined_graph.nodes()],
    "trace": lambda network, x: [node.kind() for node in torch.jit.trace(network, x).inlined_graph.nodes()],
    "make_fx": lambda network, x: torch.fx.experimental.proxy_tensor.make_fx(network)(x).code,
    "export": lambda network, x: torch.export.export(network, (x,)).graph_module.code,
    "strict": lambda network, x: torch.export.export(network, (x,), strict=True).graph_module.code,
    "functional": lambda network, x: (
        torch.export.export(network, (x,)).run_decompositions({}).graph_module.code
    ),
    "core": lambda network, x: torch.export.export(network, (x,)).run_decompositions().graph_module.code,
    "traced onnx": lambda network, x: onnx_graph(network, x, dynamo=False),
    "onnx": lambda network, x: onnx_graph(network, x, dynamo=True),
}


@pytest.mark.parametrize(
    "form", [pytest.param(form, marks=[pytest.mark.slow] * (form == "onnx")) for form in SAVED_FORMS]
)
@pytest.mark.sampled(2)
def test_what_is_saved_is_the_same_as_without(form):
    network, x = model().eval(), torch.randn(2, 3, 96, 96)
    network[4] = nn.AdaptiveAvgPool2d(3) if "onnx" in form else network[4]
    expected = SAVED_FORMS[form](network, x)
    with enable():
        assert SAVED_FORMS[form](network, x) == expected


@pytest.mark.parametrize("compiler", ["aot_eager", pytest.param("inductor", marks=pytest.mark.slow)])
def test_a_function_that_is_compiled_ahead_of_time_holds_pytorchs_operators(compiler, tmp_path):
    if compiler == "aot_eager" and torch.__version__ < "2.12":
        pytest.skip("this PyTorch fails to compile ahead of time with that backend, even without poolkit")

    def function(x):
        return torch.max_pool2d(x, 11, 1, 5)

    x, file = images(), tmp_path / "saved"
    with enable(), torch._dynamo.config.patch(enable_aot_compile=True):
        compiled = torch.compile(function, fullgraph=True, backend=compiler).aot_compile(((x,), {}))
        compiled.save_compiled_function(str(file))
    # The file holds this one's source too.
    assert torch.equal(compiled(x), function(x)) and not re.search(rb"ops\.poolkit", file.read_bytes())


def test_a_trace_computes_on_new_data():
    network = model()
    with enable():
        traced = torch.jit.trace(network, torch.randn(2, 3, 96, 96))
    assert "served" in outcomes()
    assert_trains_alike(traced, network, torch.randn(1, 3, 80, 88))


COMPILE = """
import sys, torch
if sys.argv[1] == "on":
    import poolkit
    poolkit.enable()
x = torch.rand(2, 4, 32, 32, requires_grad=True)
torch.compile(lambda x: torch.nn.functional.max_pool2d(x, 11, 1, 5))(x).sum().backward()
assert x.grad.sum() == x.numel()
print(list(poolkit.usage()) if "poolkit" in sys.modules else None)
"""


@pytest.mark.slow
def test_the_compilers_files_serve_processes_with_and_without(tmp_path):
    environment = {
        **os.environ,
        "PYTHONPATH": os.pathsep.join(sys.path),
        "TORCHINDUCTOR_CACHE_DIR": str(tmp_path),
    }
    served = "[('torch', 'max_pool2d', 'served')]\n"
    for switch, printed in (("on", served), ("off", "None\n"), ("on", served)):
        assert (
            subprocess.check_output([sys.executable, "-c", COMPILE, switch], env=environment, text=True)
            == printed
        )
