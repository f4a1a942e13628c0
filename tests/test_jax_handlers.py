"""The compiled handlers, called as XLA calls them, with a mock of XLA's functions and of cuLaunchKernel.

The structures are written from xla/ffi/api/c_api.h. None of this shows that a kernel runs on a GPU.
"""

import ctypes
from ctypes import CFUNCTYPE, POINTER, Structure, c_char_p, c_int32, c_int64, c_size_t, c_uint32, c_void_p

import jax
import numpy as np
import pytest

import poolkit as pk
import reference
import simulated_gpu
from comparison import assert_matches
from poolkit._backends.jax import handlers
from poolkit._runtime.base import BLOCK_THREADS, Compiled, Launch
from poolkit._runtime.xla_cpu import cpu_handler
from poolkit._runtime.xla_cuda import cuda_handler

CONTEXT, STREAM, ERROR = 0x1000, 0x7F00_0000_2000, 0x3000
FUNCTIONS = """Error_Create Error_GetMessage Error_Destroy Handler_Register Stream_Get Type_Register
    ExecutionContext_Get State_Set State_Get DeviceMemory_Allocate DeviceMemory_Free ThreadPool_Schedule
    ThreadPool_NumThreads Future_Create Future_SetAvailable Future_SetError RunId_Get
    DeviceOrdinal_Get""".split()  # noqa: SIM905
Function = CFUNCTYPE(c_void_p, c_void_p)
Task = CFUNCTYPE(None, c_void_p)
Kernel = CFUNCTYPE(None, c_int64, c_int64, POINTER(c_int64))
LaunchKernel = CFUNCTYPE(c_int32, c_void_p, *[c_uint32] * 7, c_void_p, POINTER(POINTER(c_int64)), c_void_p)


def structure(**fields):
    return type(
        "XLA_FFI", (Structure,), {"_fields_": [("size", c_size_t), ("next", c_void_p), *fields.items()]}
    )


Version = structure(major=c_int32, minor=c_int32)


class Metadata(Structure):
    _fields_ = (("size", c_size_t), ("version", Version), ("traits", c_uint32))


class MetadataExtension(Structure):
    _fields_ = (("size", c_size_t), ("kind", c_int32), ("next", c_void_p), ("metadata", POINTER(Metadata)))


Api = structure(version=Version, internal=c_void_p, **dict.fromkeys(FUNCTIONS, Function))
Buffer = structure(dtype=c_int32, data=c_void_p, rank=c_int64, extents=c_void_p)
Buffers = structure(count=c_int64, types=c_void_p, buffers=POINTER(POINTER(Buffer)))
Frame = structure(api=POINTER(Api), context=c_void_p, stage=c_int32, operands=Buffers, results=Buffers)
ARGUMENTS = {
    "Error_Create": structure(message=c_char_p, code=c_int32),
    "Error_Destroy": structure(error=c_void_p),
    "Stream_Get": structure(context=c_void_p, stream=c_void_p),
    "DeviceOrdinal_Get": structure(context=c_void_p, device=c_int32),
    "ThreadPool_NumThreads": structure(context=c_void_p, count=POINTER(c_int64)),
    "ThreadPool_Schedule": structure(context=c_void_p, task=Task, data=c_void_p),
}


def address_of(function):
    return ctypes.cast(function, c_void_p).value


class MockXla:
    def __init__(self, device=0, failing=None, runs_tasks_at_once=False):
        self.device, self.failing, self.runs_tasks_at_once = device, failing, runs_tasks_at_once
        self.messages, self.destroyed, self.tasks, self.malformed = [], [], [], []

    def call(self, handler, operands, results):
        def buffers(addresses):
            pointers = [ctypes.pointer(Buffer(data=address)) for address in addresses]
            return Buffers(count=len(pointers), buffers=(POINTER(Buffer) * len(pointers))(*pointers))

        api = Api(
            **{name: Function(lambda address, name=name: self._answer(name, address)) for name in ARGUMENTS}
        )
        frame = Frame(
            api=ctypes.pointer(api), context=CONTEXT, operands=buffers(operands), results=buffers(results)
        )
        error = Function(handler)(ctypes.addressof(frame))
        assert not self.malformed
        return error

    def _answer(self, name, address):
        arguments = ARGUMENTS[name].from_address(address)
        last = getattr(ARGUMENTS[name], ARGUMENTS[name]._fields_[-1][0])
        if arguments.size != last.offset + last.size or getattr(arguments, "context", CONTEXT) != CONTEXT:
            self.malformed.append(name)
        if name == self.failing:
            return ERROR
        match name:
            case "Error_Create":
                self.messages.append(arguments.message.decode())
                return ERROR
            case "Error_Destroy":
                self.destroyed.append(arguments.error)
            case "Stream_Get":
                arguments.stream = STREAM
            case "DeviceOrdinal_Get":
                arguments.device = self.device
            case "ThreadPool_NumThreads":
                arguments.count[0] = 4
            case "ThreadPool_Schedule" if self.runs_tasks_at_once:
                arguments.task(arguments.data)
            case "ThreadPool_Schedule":
                self.tasks.append((Task(address_of(arguments.task)), arguments.data))
        return None


class MockDriver:
    def __init__(self, status=0, arguments=4):
        self.launches = []

        def launch(function, *rest):
            *dimensions, stream, pointers, extra = rest
            self.launches.append(
                (function, *dimensions, stream, [pointers[n][0] for n in range(arguments)], extra)
            )
            return status

        self.function = LaunchKernel(launch)


def launch(code, arrays, work, cost=0):
    return Launch(Compiled(code, 2, ("extent",)), arrays, (-5,), work, cost)


def queued(function, blocks, arguments):
    return (function, blocks, 1, 1, BLOCK_THREADS, 1, 1, 0, STREAM, arguments, None)


def test_cuda_queues_the_launches_of_the_calling_device_in_order():
    driver = MockDriver()
    launches = {0: [launch(0xA0, (0, 1), 1)], 3: [launch(0xB0, (0, 2), 7), launch(0xB1, (2, 1), 2**31 + 4)]}
    assert (
        MockXla(device=3).call(cuda_handler(launches, address_of(driver.function)), [100], [200, 2**40])
        is None
    )
    assert driver.launches == [
        queued(0xB0, 7, [0, 100, 2**40, -5]),
        queued(0xB1, 2**31 - 1, [0, 2**40, 200, -5]),
        queued(0xB1, 5, [2**31 - 1, 2**40, 200, -5]),
    ]


@pytest.mark.parametrize(
    ("options", "launched", "message"),
    [
        ({}, 1, "cuLaunchKernel failed"),
        ({"device": 1}, 0, "no kernel on this CUDA device"),
        ({"failing": "Stream_Get"}, 0, ""),
        ({"failing": "DeviceOrdinal_Get"}, 0, ""),
    ],
)
def test_cuda_stops_at_the_first_error(options, launched, message):
    driver, xla = MockDriver(status=719), MockXla(**options)
    handler = cuda_handler({0: [launch(0xA0, (0, 1), 1)] * 2}, address_of(driver.function))
    assert xla.call(handler, [100], [200]) == ERROR
    assert len(driver.launches) == launched
    assert message in "".join(xla.messages)


@pytest.mark.parametrize("platform", ["cpu", "cuda"])
def test_only_the_cuda_handler_may_be_replayed_as_a_graph(platform):
    handler = cpu_handler([]) if platform == "cpu" else cuda_handler({0: []}, 0)
    metadata = Metadata(traits=0xFF)
    question = MetadataExtension(kind=1, metadata=ctypes.pointer(metadata))
    frame = Frame(next=ctypes.addressof(question))
    assert Function(handler)(ctypes.addressof(frame)) is None
    assert (metadata.version.minor, metadata.traits) == (1, platform == "cuda")


@pytest.fixture
def cupy():
    with simulated_gpu.installed() as cupy:
        yield cupy


def test_cuda_lowering_registers_a_handler_that_computes(monkeypatch, cupy):
    """The handler's cuLaunchKernel is the simulated GPU's."""
    gpu, device, registered = simulated_gpu.DRIVER, cupy.Device().id, {}

    def launch_kernel(*arguments):
        return gpu.cuLaunchKernel(*arguments[:-2], address_of(arguments[-2]), arguments[-1])[0]

    driver = LaunchKernel(launch_kernel)
    monkeypatch.setattr(handlers, "_registered", {})
    monkeypatch.setattr(handlers, "_cuda_devices", lambda: [device])
    monkeypatch.setattr(handlers, "launch_kernel_address", lambda: address_of(driver))
    monkeypatch.setattr(jax.ffi, "pycapsule", int)
    monkeypatch.setattr(
        jax.ffi, "register_ffi_target", lambda *entry: registered.update({entry[2]: entry[:2]})
    )

    y, indices = np.arange(1, 9, dtype=np.float32), np.array([3, 0, 3, 7, -1, 11, 5, 5], np.int32)
    traced = jax.jit(lambda y, indices: pk.max_unpool(y, indices, 12)).trace(y, indices)
    text = traced.lower(lowering_platforms=("cuda",)).as_text()
    name, handler = registered["CUDA"]
    assert f"@{name}(" in text
    scratch = handlers._registered["cuda", name].scratch
    operands = [cupy.asarray(y), cupy.asarray(indices)]
    results = [cupy.empty(12, np.float32), *(cupy.empty(size, np.uint8) for size in scratch)]
    addresses = [[array.data.ptr for array in arrays] for arrays in (operands, results)]
    gpu.cuCtxPushCurrent(gpu.cuDevicePrimaryCtxRetain(device)[1])
    error = MockXla(device).call(handler, *addresses)
    gpu.cuCtxPopCurrent()
    assert error is None
    assert_matches(results[0].get(), reference.max_unpool(y, indices, 12))


@pytest.fixture
def three_threads():
    before = pk.get_num_threads()
    pk.set_num_threads(3)
    yield
    pk.set_num_threads(before)


@pytest.mark.parametrize(
    ("options", "late", "refused"),
    [
        ({}, 2, 0),
        ({"runs_tasks_at_once": True}, 0, 0),
        ({"failing": "ThreadPool_NumThreads"}, 0, 1),
        ({"failing": "ThreadPool_Schedule"}, 0, 2),
    ],
)
def test_cpu_does_every_unit_once_whatever_the_pool_does(three_threads, options, late, refused):
    units, xla = [], MockXla(**options)
    kernel = Kernel(lambda begin, end, arguments: units.extend((n, arguments[:3]) for n in range(begin, end)))
    assert xla.call(cpu_handler([launch(address_of(kernel), (1, 0), 100, cost=2**30)]), [100], [200]) is None
    assert (len(xla.tasks), xla.destroyed) == (late, [ERROR] * refused)
    for task, data in xla.tasks:
        task(data)
    assert units == [(n, [200, 100, -5]) for n in range(100)]
