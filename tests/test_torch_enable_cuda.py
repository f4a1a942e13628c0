"""What `enable()` does on a GPU and in deterministic mode.

The choice of calls is tested on fake CUDA tensors, and deterministic mode on the CPU too. The tests that take
the `gpu` fixture run only with --gpu.
"""

import os
import subprocess
import sys

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

import poolkit as pk
from poolkit.torch import _costs, _enabling, enable
from poolkit.torch._aten import OPERATORS, Declined
from poolkit.torch._serving import GradientOnDevice, OnDevice
from test_torch_enable import assert_unchanged, bound, observe, outcomes, switched_off  # noqa: F401
from test_torch_functions import RANKS, calls

HEAT_MAPS, OVERLAPPING = (8, 17, 128, 128), ([11, 11], [1, 1], [5, 5])


@pytest.fixture
def deterministic():
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


@pytest.fixture
def usable_gpu(monkeypatch):
    monkeypatch.setattr(_costs._runtime, "for_device", lambda device: None)


@pytest.fixture
def gpu(device):
    if device == "cpu":
        pytest.skip("needs --gpu")


def choice(name, shape, arguments, dtype=torch.float16, devices=("cpu", "cuda")):
    """The outcome for a fake CUDA tensor."""
    (operator,) = [each for each in OPERATORS if each.name == name]
    override = OnDevice(operator, (name, "CUDA"), {(name, "CUDA"): None}, devices)
    with FakeTensorMode():
        try:
            override._describe(torch.empty(shape, dtype=dtype, device="cuda"), arguments)
        except Declined as reason:
            return str(reason)
    return "served"


CHOICES = [
    ("max_pool2d", HEAT_MAPS, OVERLAPPING, "served"),
    ("avg_pool2d", (32, 64, 56, 56), ([3], [1], [1]), "served"),
    ("avg_pool2d", (32, 64, 56, 56), ([3], [1]), "served"),
    ("max_pool3d_with_indices", (2, 4, 64, 64, 64), ([3], [1], [1]), "served"),
    ("max_pool1d", (64, 64, 4096), ([18], [2]), "served"),
    ("max_pool2d", (1, 1, 64, 64), OVERLAPPING, "small for a GPU"),
    ("max_pool2d", (256, 64, 112, 112), ([3], [2], [1]), "little overlap for a GPU"),
    ("max_pool2d", (256, 64, 112, 112), ([9],), "little overlap for a GPU"),
    ("avg_pool2d", (256, 2048, 7, 7), ([7], [1]), "little overlap for a GPU"),
    ("adaptive_avg_pool2d", (256, 2048, 7, 7), ([1, 1],), "little overlap for a GPU"),
    ("adaptive_max_pool3d", (1, 1, 4, 4, 4), ([2, 2, 2],), "little overlap for a GPU"),
    ("pixel_shuffle", (256, 64, 112, 112), (2,), "little overlap for a GPU"),
]


@pytest.mark.parametrize(("name", "shape", "arguments", "outcome"), CHOICES)
def test_large_overlapping_pools_are_served(name, shape, arguments, outcome, usable_gpu):
    assert choice(name, shape, arguments) == outcome
    assert choice(name, shape, arguments, devices=("cpu",)) == "device cuda"


def test_deterministic_mode_serves_them_all(usable_gpu, deterministic):
    assert {choice(*case[:3]) for case in CHOICES} == {"served"}


def test_integers_are_left_to_pytorch_which_refuses_them(usable_gpu):
    assert choice("max_pool2d", HEAT_MAPS, OVERLAPPING, torch.int32) == "dtype torch.int32"


@pytest.mark.parametrize(
    ("error", "outcome"),
    [(ImportError, "cuda-bindings is not installed"), (RuntimeError, "unsupported GPU or driver")],
)
def test_a_gpu_that_poolkit_cannot_use_is_left_to_pytorch(error, outcome, monkeypatch):
    def fail(device):
        raise error

    monkeypatch.setattr(_costs._runtime, "for_device", fail)
    assert choice("max_pool2d", HEAT_MAPS, OVERLAPPING) == outcome


def test_gpus_are_switched_on_by_default_if_pytorch_has_them(monkeypatch):
    switched = []
    monkeypatch.setattr(_enabling, "_switch_to", switched.append)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    enable(), enable(cuda=False)
    monkeypatch.setattr(torch.version, "cuda", None)
    enable()
    assert switched == [("cpu", "cuda"), ("cpu",), ("cpu",)]


@pytest.mark.parametrize("is_checkpointed", [False, True])
@pytest.mark.parametrize("rank", RANKS)
@pytest.mark.sampled(3)
def test_deterministic_mode_serves_every_pool_and_its_gradient(rank, is_checkpointed, device, request):
    x = torch.randn(2, 4, *[4] * rank, device=device, requires_grad=True)
    functions = [bound(name, *arguments) for name, arguments in calls(rank, x)]
    expected = [observe(function, x)[0] for function in functions]
    request.getfixturevalue("deterministic")
    with enable():
        for function, wanted in zip(functions, expected, strict=True):
            run = (lambda x: checkpoint(function, x, use_reentrant=False)) if is_checkpointed else function  # noqa: B023
            torch.testing.assert_close(observe(run, x)[0], wanted)
    assert outcomes() == {"served"}


@pytest.mark.parametrize(
    "operator",
    [each for each in OPERATORS if each.is_pool and not each.is_composite],
    ids=lambda each: each.name,
)
@pytest.mark.sampled(2)
def test_deterministic_mode_serves_the_gradients_of_pytorchs_nodes(operator, device, request):
    """The kernel is called directly, since on a CPU that of a maximum is not registered."""
    x = torch.randn(2, *[5] * operator.rank, 4, device=device).movedim(-1, 1).requires_grad_()
    settings = operator.with_defaults(
        [[3] * operator.rank] + [[2] * operator.rank] * (not operator.is_adaptive)
    )
    found = getattr(torch.ops.aten, operator.name)(x, *settings)
    y, *indices = found if operator.is_maximum else (found,)
    dy = torch.randn_like(y)
    (expected,) = torch.autograd.grad(y, x, dy)

    request.getfixturevalue("deterministic")
    place = operator.backward_name, device.upper()
    kernel = GradientOnDevice(operator, place, {place: None}, [device])
    with torch.no_grad():
        actual = kernel(
            torch._C._dispatch_keys(x), dy, x, *([] if operator.is_adaptive else settings), *indices
        )
    torch.testing.assert_close(actual, expected, check_stride=True)


def peaks(x):
    return functional.avg_pool2d(functional.max_pool2d(x, *OVERLAPPING), 5, 1, 2)


def heat_maps(**options):
    return torch.randn(HEAT_MAPS, device="cuda", **options)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_gpu_pools_are_served_by_default(layout, gpu):
    x = heat_maps().contiguous(memory_format=layout).requires_grad_()
    assert assert_unchanged(peaks, x, rtol=1e-4, atol=1e-4) == {"served"}
    assert assert_unchanged(bound("max_pool2d", 2), x) == {"little overlap for a GPU"}
    with enable(cuda=False):
        peaks(x)
    assert outcomes() == {"device cuda"}


def test_gpu_autocast_keeps_its_dtypes(gpu):
    def function(x):
        with torch.autocast("cuda"):
            return peaks(x).float() + functional.lp_pool2d(x, 2, 5, 1).mean()

    assert assert_unchanged(function, heat_maps(dtype=torch.float16), rtol=1e-2, atol=1e-2) == {"served"}


def test_gpu_training_step_is_captured_in_a_graph(gpu):
    x = heat_maps(requires_grad=True)
    expected = observe(peaks, x)[0]
    with enable():
        graphed = torch.cuda.make_graphed_callables(peaks, (heat_maps(requires_grad=True),))
    assert outcomes() == {"served"}
    torch.testing.assert_close(observe(graphed, x)[0], expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_gpu_pools_are_served_under_the_compiler(mode, gpu):
    x = heat_maps(requires_grad=True)
    expected = observe(peaks, x)[0]
    with enable():
        compiled = torch.compile(peaks, fullgraph=True, mode=mode)
        for _ in range(3):
            torch.compiler.cudagraph_mark_step_begin()
            torch.testing.assert_close(observe(compiled, x)[0], expected, rtol=1e-4, atol=1e-4)
    assert pk.usage()["torch", "max_pool2d", "served"] and outcomes() == {"served"}


STRAY_INDEX = """
import sys, torch, poolkit, poolkit.torch
y, indices = torch.ones(1, 1, 2, device="cuda"), torch.tensor([[[0, int(sys.argv[2])]]], device="cuda")
poolkit.torch.enable()
torch.use_deterministic_algorithms(True)
unpool = (torch.nn.functional if sys.argv[1] == "enabled" else poolkit.torch).max_unpool1d
print(unpool(y, indices, 2).sum().item())
"""


@pytest.mark.parametrize(
    ("way", "index", "printed"),
    [
        ("drop-in", -1, "1.0"),
        ("drop-in", 4, ""),
        ("enabled", 3, "2.0"),
        ("enabled", -1, ""),
        ("enabled", 4, ""),
    ],
)
def test_gpu_index_out_of_range_fails_on_the_device(way, index, printed, gpu):
    """In a process of its own, since the failure ends that process's use of the GPU."""
    command = [sys.executable, "-c", STRAY_INDEX, way, str(index)]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    assert result.stdout.strip() == printed and (printed or "CUDA" in result.stderr)
