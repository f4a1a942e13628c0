"""The native kernel that stands where a stock one did. It asks Python first, and else runs the stock kernel.

Being native, it needs no interpreter while poolkit is off, or once Python is shutting down under threads of
tf.data that still run. And it stays in order when Ctrl-C cuts a callback short.
"""

import atexit
import ctypes
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from ctypes import c_int64, c_void_p
from typing import Any

from poolkit._runtime.cpu import host_processor
from poolkit._runtime.llvm import keep_loaded
from poolkit.tf._c_api import Status, functions
from poolkit.tf._registry import Callbacks, labelled_factory

# What a callback did. One that a signal's exception ends leaves 0.
PASSED, HANDLED = 1, 2

Callback = Callable[[int, int], int]


class Kernel(ctypes.Structure):
    """One node's kernel. `definition` is a TF_Buffer with the node. `number` is Python's to set, from 0."""

    _fields_ = (("constructor", c_void_p), ("stock", c_void_p), ("definition", c_void_p), ("number", c_int64))


# The relay reads these after Python has freed its objects, so they live on the C heap.
_libc = ctypes.CDLL(None)
_libc.calloc.restype = c_void_p
is_on, _pauses, _in_python, _factory = (c_int64.from_address(_libc.calloc(1, 8)) for _ in range(4))
_counting_pauses = threading.Lock()

_RELAY = """
%Kernel = type {{ ptr, ptr, ptr, i64 }}

define internal i1 @is_handled(ptr %callback, ptr %kernel, ptr %context) {{
    %answer = alloca i64
    store i64 {PASSED}, ptr %answer
    atomicrmw add ptr {in_python}, i64 1 seq_cst
    %state = load atomic i64, ptr {is_on} seq_cst, align 8
    %pauses = load atomic i64, ptr {pauses} seq_cst, align 8
    %is_on = icmp ne i64 %state, 0
    %is_unpaused = icmp eq i64 %pauses, 0
    %is_open = and i1 %is_on, %is_unpaused
    br i1 %is_open, label %ask, label %leave
ask:
    store i64 0, ptr %answer
    call void %callback(ptr %kernel, ptr %context, ptr %answer)
    br label %leave
leave:
    atomicrmw sub ptr {in_python}, i64 1 seq_cst
    %outcome = load i64, ptr %answer
    switch i64 %outcome, label %done [i64 0, label %interrupted]
interrupted:
    call void {interrupt}()
    br label %done
done:
    %is_handled = icmp eq i64 %outcome, {HANDLED}
    ret i1 %is_handled
}}

; The C API gives `create` no state, so the stock constructor reaches it as a value of the thread.
define internal ptr @construct(ptr %construction, ptr %constructor) noinline {{
    call i32 {set_specific}(i32 {key}, ptr %constructor)
    %factory = load ptr, ptr {factory}
    %method = call ptr @method(ptr %factory, i64 0)
    %relay = call ptr %method(ptr %factory, ptr %construction)
    call i32 {set_specific}(i32 {key}, ptr null)
    ret ptr %relay
}}

define internal ptr @create(ptr %construction) {{
    %constructor = call ptr {get_specific}(i32 {key})
    %kernel = call ptr {calloc}(i64 1, i64 {size})
    %status = call ptr {new_status}()
    %definition = call ptr {get_definition}(ptr %construction, ptr %status)
    call void {delete_status}(ptr %status)
    %first_field = insertvalue %Kernel zeroinitializer, ptr %constructor, 0
    %fields = insertvalue %Kernel %first_field, ptr %definition, 2
    store %Kernel %fields, ptr %kernel
    %is_handled = call i1 @is_handled(ptr {prepare}, ptr %kernel, ptr %construction)
    %has_none = icmp eq ptr %constructor, null
    %goes_without = or i1 %is_handled, %has_none
    br i1 %goes_without, label %done, label %construct
construct:
    %stock = call ptr %constructor(ptr %construction)
    %stock.at = getelementptr %Kernel, ptr %kernel, i64 0, i32 1
    store ptr %stock, ptr %stock.at
    br label %done
done:
    ret ptr %kernel
}}

; A factory's table opens with Create. An OpKernel's holds a destructor, one that also frees it, and Compute.
define internal ptr @method(ptr %object, i64 %place) {{
    %table = load ptr, ptr %object
    %method.at = getelementptr ptr, ptr %table, i64 %place
    %method = load ptr, ptr %method.at
    ret ptr %method
}}

define internal void @compute(ptr %kernel, ptr %context) {{
    %is_handled = call i1 @is_handled(ptr {serve}, ptr %kernel, ptr %context)
    br i1 %is_handled, label %done, label %pass
pass:
    %fields = load %Kernel, ptr %kernel
    %stock = extractvalue %Kernel %fields, 1
    %has_none = icmp eq ptr %stock, null
    br i1 %has_none, label %refuse, label %run
run:
    ; With this frame gone, an exception of the stock kernel unwinds as it always did.
    %method = call ptr @method(ptr %stock, i64 2)
    musttail call void %method(ptr %stock, ptr %context)
    ret void
refuse:
    call void {fail}(ptr %context, ptr {refusal})
    br label %done
done:
    ret void
}}

define internal void @delete(ptr %kernel) {{
    %fields = load %Kernel, ptr %kernel
    %stock = extractvalue %Kernel %fields, 1
    %has_none = icmp eq ptr %stock, null
    br i1 %has_none, label %done, label %destroy
destroy:
    %method = call ptr @method(ptr %stock, i64 1)
    call void %method(ptr %stock)
    br label %done
done:
    %definition = extractvalue %Kernel %fields, 2
    call void {delete_buffer}(ptr %definition)
    call void {free}(ptr %kernel)
    ret void
}}
"""

_CONSTRUCTOR = """
define internal ptr @constructor{number}(ptr %construction) {{
    %relay = tail call ptr @construct(ptr %construction, ptr {stock})
    ret ptr %relay
}}
"""


def compile_relay(
    constructors: Sequence[int], prepare: Callback, serve: Callback, refusal: Status
) -> tuple[Callbacks, list[int]]:
    """Compiles the relay for an op with no stock kernel, and a constructor to replace each stock one.

    Both callbacks are called only while `is_on` and not `paused`. `prepare(kernel, construction)` sees a new
    node, and has HANDLED one that needs no stock kernel. `serve(kernel, context)` is called for each run.
    With no stock kernel, a run that is PASSED fails with `refusal`.
    """
    key = ctypes.c_uint()
    _libc.pthread_key_create(ctypes.byref(key), None)
    addresses = {
        "is_on": ctypes.addressof(is_on),
        "pauses": ctypes.addressof(_pauses),
        "in_python": ctypes.addressof(_in_python),
        "factory": ctypes.addressof(_factory),
        "prepare": _answering(prepare),
        "serve": _answering(serve),
        "refusal": refusal.address,
        "fail": functions().TF_OpKernelContext_Failure,
        "new_status": functions().TF_NewStatus,
        "delete_status": functions().TF_DeleteStatus,
        "get_definition": functions().TF_OpKernelConstruction_GetNodeDef,
        "delete_buffer": functions().TF_DeleteBuffer,
        "interrupt": ctypes.pythonapi.PyErr_SetInterrupt,
        "calloc": _libc.calloc,
        "free": _libc.free,
        "get_specific": _libc.pthread_getspecific,
        "set_specific": _libc.pthread_setspecific,
    }
    constants = {name: _pointer(address) for name, address in addresses.items()}
    names = [*Callbacks._fields, *(f"constructor{number}" for number in range(len(constructors)))]
    parts = [
        _RELAY.format(PASSED=PASSED, HANDLED=HANDLED, size=ctypes.sizeof(Kernel), key=key.value, **constants),
        *(
            _CONSTRUCTOR.format(number=number, stock=_pointer(each))
            for number, each in enumerate(constructors)
        ),
        f"@table = constant [{len(names)} x ptr] [{', '.join(f'ptr @{name}' for name in names)}]",
    ]
    machine, _ = host_processor()
    table = (ctypes.c_size_t * len(names)).from_address(machine.load("\n".join(parts), "table"))
    create, compute, delete, *replacements = table
    relay = Callbacks(create, compute, delete)
    _factory.value = labelled_factory(relay)
    keep_loaded(refusal)
    atexit.register(_leave_python)
    os.register_at_fork(after_in_child=lambda: setattr(_in_python, "value", 0))
    return relay, replacements


@contextmanager
def paused() -> Iterator[None]:
    """Keeps every relay from asking for the GIL within this block, so its holder can wait for kernels."""
    with _counting_pauses:
        _pauses.value += 1
    try:
        _wait_for_callbacks()
        yield
    finally:
        with _counting_pauses:
            _pauses.value -= 1


def _answering(callback: Callback) -> object:
    # A callback that raises returns garbage, so the answer goes to a place that the relay has cleared.
    def answer(kernel: int, context: int, place: int) -> None:
        c_int64.from_address(place).value = callback(kernel, context)

    function = ctypes.CFUNCTYPE(None, c_void_p, c_void_p, c_void_p)(answer)
    keep_loaded(function)
    return function


def _leave_python() -> None:
    """Switches off at exit.

    A thread that asks for the GIL during finalisation is killed, which aborts the process.
    """
    is_on.value = 0
    _wait_for_callbacks()


def _wait_for_callbacks() -> None:
    while _in_python.value:
        time.sleep(0.001)


def _pointer(function: Any) -> str:
    """Gives an address or a ctypes function as a constant of the IR."""
    return f"inttoptr (i64 {ctypes.cast(function, ctypes.c_void_p).value} to ptr)"
