"""The CUDA launch code: against a mock driver everywhere, and on a real GPU with --gpu."""

import ctypes
import inspect
import sys
import threading
from dataclasses import dataclass

import numpy as np
import pytest
from cuda.bindings import driver

import poolkit as pk
from poolkit._runtime import cuda
from poolkit._runtime.base import BLOCK_THREADS, Compiled, Launch, Step

SUCCESS = driver.CUresult.CUDA_SUCCESS
CONTEXT, MODULE, FUNCTION, STREAM = 0x1000, 0x2000, 0x3000, 0x7F00_0000_4000
GLOBAL_MODE = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL
RELAXED_MODE = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED


class MockDriver:
    """The real binding's types, with functions that keep the state that a driver would.

    It has no function that copies, allocates or waits, so a call to one is an AttributeError.
    """

    CUdevice_attribute = driver.CUdevice_attribute
    CUjit_option = driver.CUjit_option
    CUstream = driver.CUstream
    CUstreamCaptureMode = driver.CUstreamCaptureMode

    def __init__(self):
        self.capability = (9, 0)
        self.failing_call = None
        self.during_launch = None
        self.argument_count = 1
        self.calls, self.launches, self.images = [], [], []
        self.contexts = []
        self.capture_mode = GLOBAL_MODE

    def __getattr__(self, name):
        behaviour = getattr(type(self), f"_{name}")

        def call(*arguments):
            self.calls.append((name, arguments))
            if len(self.calls) - 1 == self.failing_call:
                return driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY, *[None] * (name != "cuLaunchKernel")
            return SUCCESS, *behaviour(self, *arguments)

        return call

    def _cuInit(self, flags):
        assert flags == 0
        return ()

    def _cuDeviceGet(self, number):
        return (driver.CUdevice(number),)

    def _cuDeviceGetCount(self):
        return (1,)

    def _cuDeviceGetName(self, length, device):
        return (b"Mock GPU\0".ljust(length),)

    def _cuDeviceGetAttribute(self, attribute, device):
        return (self.capability[("MAJOR", "MINOR").index(attribute.name[-5:])],)

    def _cuDevicePrimaryCtxRetain(self, device):
        return (driver.CUcontext(CONTEXT + int(device)),)

    def _cuCtxGetCurrent(self):
        return (driver.CUcontext(self.contexts[-1] if self.contexts else 0),)

    def _cuCtxPushCurrent(self, context):
        self.contexts.append(int(context))
        return ()

    def _cuCtxPopCurrent(self):
        return (driver.CUcontext(self.contexts.pop()),)

    def _cuThreadExchangeStreamCaptureMode(self, mode):
        previous, self.capture_mode = self.capture_mode, mode
        return (previous,)

    def _cuModuleLoadDataEx(self, image, count, options, values):
        assert self.contexts
        assert self.capture_mode == RELAXED_MODE
        self.images.append(image)
        return (driver.CUmodule(MODULE),)

    def _cuModuleGetFunction(self, module, name):
        assert int(module) == MODULE
        assert b".entry " + name + b"(" in self.images[-1]
        return (driver.CUfunction(FUNCTION),)

    def _cuLaunchKernel(self, function, *arguments):
        *extents, shared_bytes, stream, pointers, extra = arguments
        assert (int(function), shared_bytes, extra) == (FUNCTION, 0, 0)
        assert extents[1:] == [1, 1, BLOCK_THREADS, 1, 1]
        if self.during_launch:
            interruption, self.during_launch = self.during_launch, None
            interruption()
        places = (ctypes.c_void_p * self.argument_count).from_address(pointers)
        values = [ctypes.c_int64.from_address(place).value for place in places]
        self.launches.append(Launched(self.contexts[-1], int(stream), extents[0], values))
        return ()


@dataclass
class Launched:
    context: int
    stream: int
    blocks: int
    values: list[int]


@dataclass(frozen=True)
class EmptyKernel:
    def phases(self):
        return [lambda block, thread: None]


def empty_step():
    return Step(EmptyKernel(), (), lanes=1, work=1, cost=0)


@pytest.fixture
def mock(monkeypatch):
    monkeypatch.setattr("cuda.bindings.driver", MockDriver())
    return sys.modules["cuda.bindings"].driver


def launch(*, arrays=(), values=(), blocks=1):
    compiled = Compiled(driver.CUfunction(FUNCTION), len(arrays), tuple(range(len(values))))
    return Launch(compiled, arrays, values, blocks, cost=0)


def compile_and_run():
    cuda.describe_devices()
    target = cuda.CudaTarget(0)
    target.bind([target.compile(empty_step())])([], STREAM, None)


def test_arguments_are_first_block_then_addresses_then_values(mock):
    mock.argument_count = 5
    addresses = [0x7F12_3456_7800, 0x10, 0x7FFF_0000_0010]
    launches = [launch(arrays=(2, 0), values=(-1, 2**40), blocks=7), launch(arrays=(1,), values=(3, 4, 5))]
    cuda.CudaTarget(0).bind(launches)(addresses, STREAM, None)
    assert mock.launches == [
        Launched(CONTEXT, STREAM, 7, [0, addresses[2], addresses[0], -1, 2**40]),
        Launched(CONTEXT, STREAM, 1, [0, addresses[1], 3, 4, 5]),
    ]


def test_each_call_has_its_own_addresses_even_amid_another(mock):
    """The binding lets other threads run before the driver has read the arguments."""
    mock.argument_count = 2
    run = cuda.CudaTarget(0).bind([launch(arrays=(0,))])
    run([0x100], STREAM, None)
    mock.during_launch = lambda: run([0x300], STREAM, None)
    run([0x200], STREAM, None)
    assert [launched.values[1] for launched in mock.launches] == [0x100, 0x300, 0x200]


def test_a_call_in_the_right_context_only_asks_for_it_and_launches(mock):
    mock.contexts = [CONTEXT]
    run = cuda.CudaTarget(0).bind([launch(), launch()])
    mock.calls.clear()
    run([], STREAM, None)
    assert [name for name, _ in mock.calls] == ["cuCtxGetCurrent", "cuLaunchKernel", "cuLaunchKernel"]


def test_launch_is_on_the_given_stream_and_0_is_the_legacy_one(mock):
    """An environment variable can make the binding take 0 for the thread's own stream."""
    legacy, per_thread = int(driver.CU_STREAM_LEGACY), int(driver.CU_STREAM_PER_THREAD)
    run = cuda.CudaTarget(0).bind([launch()])
    for stream in (0, legacy, per_thread, STREAM):
        run([], stream, None)
    assert [launched.stream for launched in mock.launches] == [legacy, legacy, per_thread, STREAM]


@pytest.mark.parametrize("before", [[], [CONTEXT]], ids=["no context", "another device's context"])
def test_launch_is_in_the_device_s_context_and_restores_the_caller_s(mock, before):
    mock.contexts = list(before)
    cuda.CudaTarget(3).bind([launch()])([], STREAM, None)
    assert [launched.context for launched in mock.launches] == [CONTEXT + 3]
    assert mock.contexts == before


def test_more_blocks_than_a_grid_holds_take_several_launches(mock):
    largest = 2**31 - 1
    cuda.CudaTarget(0).bind([launch(blocks=2 * largest + 5)])([], STREAM, None)
    grids = [(launched.values[0], launched.blocks) for launched in mock.launches]
    assert grids == [(0, largest), (largest, largest), (2 * largest, 5)]


def test_no_blocks_is_no_launch(mock):
    cuda.CudaTarget(0).bind([launch(blocks=0)])([], STREAM, None)
    assert not mock.launches


def test_a_kernel_is_loaded_once_as_a_terminated_string(mock):
    target = cuda.CudaTarget(0)
    assert target.compile(empty_step()).compiled is target.compile(empty_step()).compiled
    (image,) = mock.images
    assert image.index(b"\0") == len(image) - 1
    assert (mock.capture_mode, mock.contexts) == (GLOBAL_MODE, [])


@pytest.mark.parametrize(
    ("capability", "architecture"),
    [((7, 5), 75), ((8, 0), 80), ((8, 7), 86), ((9, 0), 90), ((10, 3), 100), ((12, 1), 120), ((25, 0), 120)],
)
def test_a_chip_gets_the_newest_ptx_that_it_can_run(mock, capability, architecture):
    mock.capability = capability
    compile_and_run()
    assert f".target sm_{architecture}\n".encode() in mock.images[0]


def test_describing_the_devices_makes_no_context(mock):
    assert cuda.describe_devices() == ["Mock GPU (compute capability 9.0)"]
    assert "cuDevicePrimaryCtxRetain" not in dict(mock.calls)


def test_an_old_chip_is_refused(mock):
    mock.capability = (7, 0)
    with pytest.raises(RuntimeError, match=r"7\.0.*7\.5 or later"):
        cuda.CudaTarget(0)


def test_every_return_code_is_checked_and_a_failure_leaves_the_thread_as_it_was(mock):
    compile_and_run()
    names = [name for name, _ in mock.calls]
    for number, name in enumerate(names):
        mock.__init__()
        mock.failing_call = number
        with pytest.raises(RuntimeError, match=f"{name} failed with CUDA_ERROR_OUT_OF_MEMORY"):
            compile_and_run()
        assert not mock.contexts or name == "cuCtxPopCurrent"
        assert mock.capture_mode == GLOBAL_MODE or name == "cuThreadExchangeStreamCaptureMode"


def test_a_refused_kernel_comes_with_the_compiler_s_log(mock):
    def refuse(image, count, options, values):
        given = dict(zip(options[:count], values, strict=True))
        log = given[driver.CUjit_option.CU_JIT_ERROR_LOG_BUFFER]
        assert given[driver.CUjit_option.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES] == len(log)
        log[:24] = b"line 5; fatal: .version\0"
        return driver.CUresult.CUDA_ERROR_UNSUPPORTED_PTX_VERSION, None

    mock.cuModuleLoadDataEx = refuse
    with pytest.raises(RuntimeError, match=r"UNSUPPORTED_PTX_VERSION\nline 5; fatal: \.version$"):
        compile_and_run()


def test_the_mock_has_the_real_binding_s_signatures(mock):
    compile_and_run()
    for name, arguments in mock.calls:
        inspect.signature(getattr(driver, name)).bind(*arguments)


def test_the_real_binding_accepts_every_argument(mock):
    """It converts the arguments before it looks for the driver, so a wrong type is a TypeError first."""
    if has_driver():
        pytest.skip("made-up handles must not reach a real driver")
    compile_and_run()
    for name, arguments in mock.calls:
        with pytest.raises(Exception, match=r"(?i)libcuda|driver library|not found") as raised:
            getattr(driver, name)(*arguments)
        assert not isinstance(raised.value, TypeError | OverflowError), name
    with pytest.raises(TypeError):
        driver.cuModuleGetFunction(driver.CUmodule(MODULE), "a str is not bytes")


def has_driver():
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True


def test_a_missing_extra_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "cuda.bindings", None)
    with pytest.raises(ImportError, match="cuda extra"):
        cuda.CudaTarget(0)


def test_a_missing_driver_says_what_to_install():
    if has_driver():
        pytest.skip("this machine has a driver")
    with pytest.raises(RuntimeError, match="install NVIDIA's driver"):
        cuda.CudaTarget(0)


@pytest.fixture
def torch(device):
    if device == "cpu":
        pytest.skip("needs --gpu")
    import torch

    assert torch.cuda.is_available(), "--gpu was given, but PyTorch finds no GPU"
    return torch


def random_tensor(torch, seed=0):
    return torch.from_numpy(np.random.default_rng(seed).standard_normal((4, 16, 71, 71), np.float32))


def pooled(x, window=3):
    return pk.max_pool(x, window, 2, 1, layout="NCHW")


def test_gpu_call_waits_for_earlier_work_on_its_own_stream(torch):
    x = random_tensor(torch)
    source, late = x.cuda(), torch.zeros(x.shape, device="cuda")
    pooled(late)  # Compiling first leaves the launch no time to be right by luck.
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)
        y = pooled(late.copy_(source)).cpu()
    assert torch.equal(y, pooled(x))


def test_gpu_call_on_cupy_s_current_stream_is_captured(torch):
    import cupy

    x = random_tensor(torch).numpy()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        source = cupy.asarray(x)
        y = cupy.zeros_like(pooled(source))
        stream.begin_capture()
        pk.max_pool(source, 3, 2, 1, layout="NCHW", out=y)
        graph = stream.end_capture()
        assert not y.get().any()
        graph.launch(stream)
        np.testing.assert_array_equal(y.get(), pooled(x))


def test_gpu_call_from_a_thread_with_no_context(torch):
    x = random_tensor(torch)
    source, expected = x.cuda(), pooled(x, 4)
    y = torch.zeros(expected.shape, device="cuda")
    thread = threading.Thread(target=lambda: pk.max_pool(source, 4, 2, 1, layout="NCHW", out=y))
    thread.start()
    thread.join()
    assert torch.equal(y.cpu(), expected)


def test_gpu_call_on_a_device_that_is_not_current(torch):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    x = random_tensor(torch)
    y = pooled(x.to("cuda:1"))
    assert (y.device.index, torch.cuda.current_device()) == (1, 0)
    assert torch.equal(y.cpu(), pooled(x))


def test_gpu_first_call_can_be_captured_in_a_graph(torch):
    window = (5, 3)  # Used by no other test, so that the kernel is loaded during the capture.
    source, graph = random_tensor(torch).cuda(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = pooled(source, window)
    x = random_tensor(torch, seed=1)
    source.copy_(x)
    graph.replay()
    assert torch.equal(y.cpu(), pooled(x, window))


def test_gpu_gradients_have_the_same_bits_on_every_run(torch):
    x, dy = random_tensor(torch).cuda().requires_grad_(), random_tensor(torch, seed=1).cuda()
    repeated = torch.randint(5, x.shape, device="cuda")

    def gradients():
        layers = [pool(x, 5, 1, 2, layout="NCHW") for pool in (pk.max_pool, pk.avg_pool)]
        scattered = pk.max_pool_grad_from_indices(dy, repeated, (9, 9), layout="NCHW")
        return [*(torch.autograd.grad(y, x, dy)[0] for y in layers), scattered]

    torch.use_deterministic_algorithms(True)
    try:
        first = gradients()
        for _ in range(20):
            assert all(map(torch.equal, gradients(), first))
    finally:
        torch.use_deterministic_algorithms(False)
