"""The memory of large NumPy results, which fills huge pages and can be lent again.

NumPy's own starts 16 bytes into a page, which rules out streaming stores and costs hundreds of small pages'
faults at its ends. A view of a larger array could not be resized, so these arrays have a memory handler
(NEP 49) that wraps the default one. It is native code, since arrays are also freed while an exception is
under way and while the interpreter ends.
"""

import contextvars
import ctypes
import functools
from collections.abc import Callable
from ctypes import PYFUNCTYPE, c_char, c_int64, c_size_t, c_uint8, c_void_p, py_object
from typing import NamedTuple

import numpy as np

from poolkit._arrays import Array
from poolkit._backends.pages import HUGE_PAGE
from poolkit._runtime.cpu import host_processor

# Places in NumPy's table of C functions.
_SET_HANDLER, _DEFAULT_HANDLER = 304, 306

# The words before an array's memory: how many refer to it, its size, and the default handler's pointer.
_USERS, _SIZE, _START = -8, -16, -24

# Large inputs start near the start of a page. A result half a page off does not compete for their cache sets.
_LEAD = 2048

_MODULE = """
@numpy_context = external global ptr
declare ptr @numpy_malloc(ptr, i64)
declare ptr @numpy_calloc(ptr, i64, i64)
declare void @numpy_free(ptr, ptr, i64)
declare ptr @numpy_memmove(ptr, ptr, i64)

@offer = internal global ptr null
@handler = constant {{ [127 x i8], i8, ptr, ptr, ptr, ptr, ptr, [12 x i8] }} {{
    [127 x i8] c"{name}", i8 1, ptr @offer, ptr @allocate, ptr @allocate_zeros, ptr @resize, ptr @release,
    [12 x i8] c"mem_handler\\00" }}

define internal ptr @aligned(ptr %start, i64 %size) {{
    %failed = icmp eq ptr %start, null
    br i1 %failed, label %fail, label %mark
fail:
    ret ptr null
mark:
    %beyond = getelementptr i8, ptr %start, i64 {reach}
    %huge_page = call ptr @llvm.ptrmask.p0.i64(ptr %beyond, i64 -{page})
    %memory = getelementptr i8, ptr %huge_page, i64 -{lead}
    %users.at = getelementptr i8, ptr %memory, i64 {users}
    %size.at = getelementptr i8, ptr %memory, i64 {size}
    %start.at = getelementptr i8, ptr %memory, i64 {start}
    store i64 1, ptr %users.at
    store i64 %size, ptr %size.at
    store ptr %start, ptr %start.at
    ret ptr %memory
}}

define internal ptr @fresh(i64 %size) {{
    %whole = add i64 %size, {slack}
    %context = load ptr, ptr @numpy_context
    %start = call ptr @numpy_malloc(ptr %context, i64 %whole)
    %memory = call ptr @aligned(ptr %start, i64 %size)
    ret ptr %memory
}}

define internal ptr @allocate(ptr %offer, i64 %size) {{
    %offered = atomicrmw xchg ptr %offer, ptr null seq_cst
    %is_offered = icmp ne ptr %offered, null
    br i1 %is_offered, label %compare, label %new
compare:
    %size.at = getelementptr i8, ptr %offered, i64 {size}
    %its_size = load i64, ptr %size.at
    %fits = icmp eq i64 %its_size, %size
    br i1 %fits, label %take, label %new
take:
    %users.at = getelementptr i8, ptr %offered, i64 {users}
    %before = atomicrmw add ptr %users.at, i64 1 seq_cst
    ret ptr %offered
new:
    %memory = call ptr @fresh(i64 %size)
    ret ptr %memory
}}

define internal ptr @allocate_zeros(ptr %offer, i64 %count, i64 %itemsize) {{
    %size = mul i64 %count, %itemsize
    %whole = add i64 %size, {slack}
    %context = load ptr, ptr @numpy_context
    %start = call ptr @numpy_calloc(ptr %context, i64 %whole, i64 1)
    %memory = call ptr @aligned(ptr %start, i64 %size)
    ret ptr %memory
}}

define internal ptr @resize(ptr %offer, ptr %old, i64 %size) {{
    %memory = call ptr @fresh(i64 %size)
    %failed = icmp eq ptr %memory, null
    br i1 %failed, label %done, label %move
move:
    %size.at = getelementptr i8, ptr %old, i64 {size}
    %old_size = load i64, ptr %size.at
    %kept = call i64 @llvm.umin.i64(i64 %old_size, i64 %size)
    %moved = call ptr @numpy_memmove(ptr %memory, ptr %old, i64 %kept)
    call void @release(ptr %offer, ptr %old, i64 0)
    br label %done
done:
    ret ptr %memory
}}

define internal void @release(ptr %offer, ptr %memory, i64 %ignored) {{
    %is_null = icmp eq ptr %memory, null
    br i1 %is_null, label %done, label %count
count:
    %users.at = getelementptr i8, ptr %memory, i64 {users}
    %before = atomicrmw sub ptr %users.at, i64 1 seq_cst
    %is_last = icmp eq i64 %before, 1
    br i1 %is_last, label %free, label %done
free:
    %size.at = getelementptr i8, ptr %memory, i64 {size}
    %start.at = getelementptr i8, ptr %memory, i64 {start}
    %size = load i64, ptr %size.at
    %start = load ptr, ptr %start.at
    %whole = add i64 %size, {slack}
    %context = load ptr, ptr @numpy_context
    call void @numpy_free(ptr %context, ptr %start, i64 %whole)
    br label %done
done:
    ret void
}}
"""


class _Handler(ctypes.Structure):
    """NumPy's PyDataMem_Handler. In the module it is followed by its capsule's name, which must never go."""

    _fields_ = (
        ("name", c_char * 127),
        ("version", c_uint8),
        *((name, c_void_p) for name in ("context", "malloc", "calloc", "realloc", "free")),
    )


class _Native(NamedTuple):
    context: contextvars.Context  # in which NumPy uses the handler; the caller's is never changed
    offer: c_void_p  # memory that the next array of its size takes
    release: Callable[..., None]


@functools.cache
def _native() -> _Native:
    pointer_in = PYFUNCTYPE(c_void_p, py_object, ctypes.c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))
    new_capsule = PYFUNCTYPE(py_object, *[c_void_p] * 3)(("PyCapsule_New", ctypes.pythonapi))
    table = ctypes.cast(pointer_in(np._core.multiarray._ARRAY_API, None), ctypes.POINTER(c_void_p))  # type: ignore[attr-defined]
    default = _Handler.from_address(
        pointer_in(py_object.from_address(table[_DEFAULT_HANDLER]).value, b"mem_handler")
    )
    pointers = {name: getattr(default, name) for name in ("malloc", "calloc", "free")}
    pointers["context"] = ctypes.addressof(default) + _Handler.context.offset
    pointers["memmove"] = ctypes.cast(ctypes.memmove, c_void_p).value
    text = _MODULE.format(
        name="poolkit" + r"\00" * 120,
        page=HUGE_PAGE,
        slack=HUGE_PAGE - _START,
        reach=HUGE_PAGE - _START + _LEAD,
        lead=_LEAD,
        users=_USERS,
        size=_SIZE,
        start=_START,
    )
    address = host_processor()[0].load(
        text, "handler", {f"numpy_{name}": each for name, each in pointers.items()}
    )
    context, handler = contextvars.Context(), _Handler.from_address(address)
    set_handler = PYFUNCTYPE(py_object, py_object)(table[_SET_HANDLER])
    context.run(set_handler, new_capsule(address, address + ctypes.sizeof(handler), None))
    release = PYFUNCTYPE(None, c_void_p, c_void_p, c_size_t)(handler.free)
    return _Native(context, c_void_p.from_address(handler.context), release)


def by_default(allocate: Callable[[Array], Array], empty: Callable[[], Array]) -> Callable[[Array], Array]:
    """Returns a function that calls `allocate`, or `empty` if the caller has set a memory handler.

    Such a handler may pin or track memory.
    """
    handler_name = np._core.multiarray.get_handler_name  # type: ignore[attr-defined]
    return lambda first: allocate(first) if handler_name() == "default_allocator" else empty()


def aligned(empty: Callable[[], Array]) -> Array:
    """Calls `empty` with poolkit's memory handler in force, and returns the new array."""
    return _native().context.copy().run(empty)


class ArrayBuffer:
    """A `recycling.Buffer` of an array that `aligned` made."""

    def __init__(self, result: Array) -> None:
        self._native, self.address = _native(), result.ctypes.data
        users = c_int64.from_address(self.address + _USERS)
        users.value += 1
        self._users = users

    def __del__(self) -> None:
        if hasattr(self, "_users"):  # Or else its making was interrupted.
            self._native.release(None, self.address, 0)

    def is_free(self) -> bool:
        return self._users.value == 1

    def lend(self, empty: Callable[[], Array]) -> Array:
        try:
            self._native.offer.value = self.address
            return self._native.context.copy().run(empty)
        finally:
            self._native.offer.value = None
