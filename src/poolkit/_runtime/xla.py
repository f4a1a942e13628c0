"""XLA's foreign function interface in LLVM IR: what the CPU's and CUDA's handlers share.

The structures follow xla/ffi/api/c_api.h. Each plan gets a handler of its own, with its launches written out.
Their numbers and addresses are in a table beside the code, so that other shapes and later processes find that
code in the disk cache.
"""

import ctypes
from collections.abc import Iterable, Sequence
from typing import Any

from poolkit._runtime.base import Launch
from poolkit._runtime.cpu import host_processor
from poolkit._runtime.llvm import keep_loaded

_API_VERSION = (0, 1)

# Places in XLA_FFI_Api's table of functions.
ERROR_CREATE, ERROR_DESTROY, STREAM_GET, POOL_SCHEDULE, POOL_SIZE, DEVICE_ORDINAL_GET = 0, 2, 4, 11, 12, 17

_METADATA_EXTENSION = 1
_INTERNAL_ERROR = 13

# The trait of a handler that only queues the same kernels on every call: XLA may replay it as a graph.
COMMAND_BUFFER_COMPATIBLE = 1

# Every structure opens with its size and a list of extensions.
PRELUDE = f"""
%Version = type {{ i64, ptr, i32, i32 }}
%Api = type {{ i64, ptr, %Version, ptr, [18 x ptr] }}
%Buffer = type {{ i64, ptr, i32, ptr }}
%Buffers = type {{ i64, ptr, i64, ptr, ptr }}
%Frame = type {{ i64, ptr, ptr, ptr, i32, %Buffers, %Buffers }}
%Extension = type {{ i64, i32, ptr, ptr }}
%Metadata = type {{ i64, %Version, i32 }}
%Request = type {{ i64, ptr, ptr, i64, ptr }}

; Calls a function of XLA whose arguments fit a Request, and leaves its answer, if any, in the fourth field.
define internal ptr @request(ptr %frame, i64 %function, ptr %request,
                             i64 %size, ptr %first, i64 %second, ptr %third) {{
    %sized = insertvalue %Request zeroinitializer, i64 %size, 0
    %one = insertvalue %Request %sized, ptr %first, 2
    %two = insertvalue %Request %one, i64 %second, 3
    %three = insertvalue %Request %two, ptr %third, 4
    store %Request %three, ptr %request
    %api.at = getelementptr %Frame, ptr %frame, i64 0, i32 2
    %api = load ptr, ptr %api.at
    %callee.at = getelementptr %Api, ptr %api, i64 0, i32 4, i64 %function
    %callee = load ptr, ptr %callee.at
    %error = call ptr %callee(ptr %request)
    ret ptr %error
}}

define internal ptr @context(ptr %frame) {{
    %context.at = getelementptr %Frame, ptr %frame, i64 0, i32 3
    %context = load ptr, ptr %context.at
    ret ptr %context
}}

define internal ptr @fail(ptr %frame, ptr %message) {{
    %request = alloca %Request
    %error = call ptr @request(ptr %frame, i64 {ERROR_CREATE}, ptr %request,
                               i64 28, ptr %message, i64 {_INTERNAL_ERROR}, ptr null)
    ret ptr %error
}}

; The address of an array. Results are numbered after the operands.
define internal i64 @address(ptr %frame, i64 %number) {{
    %operands = getelementptr %Frame, ptr %frame, i64 0, i32 5
    %results = getelementptr %Frame, ptr %frame, i64 0, i32 6
    %count.at = getelementptr %Buffers, ptr %operands, i64 0, i32 2
    %count = load i64, ptr %count.at
    %is_operand = icmp slt i64 %number, %count
    %result_number = sub i64 %number, %count
    %place = select i1 %is_operand, i64 %number, i64 %result_number
    %buffers = select i1 %is_operand, ptr %operands, ptr %results
    %list.at = getelementptr %Buffers, ptr %buffers, i64 0, i32 4
    %list = load ptr, ptr %list.at
    %buffer.at = getelementptr ptr, ptr %list, i64 %place
    %buffer = load ptr, ptr %buffer.at
    %data.at = getelementptr %Buffer, ptr %buffer, i64 0, i32 3
    %data = load i64, ptr %data.at
    ret i64 %data
}}
"""

# XLA first calls a handler to ask for its version and traits, with no arrays.
_HANDLER = f"""
define ptr @handler(ptr %frame) nounwind {{
    %extension.at = getelementptr %Frame, ptr %frame, i64 0, i32 1
    %extension = load ptr, ptr %extension.at
    %is_plain = icmp eq ptr %extension, null
    br i1 %is_plain, label %execute, label %extended
extended:
    %kind.at = getelementptr %Extension, ptr %extension, i64 0, i32 1
    %kind = load i32, ptr %kind.at
    %is_question = icmp eq i32 %kind, {_METADATA_EXTENSION}
    br i1 %is_question, label %answer, label %execute
answer:
    %metadata.at = getelementptr %Extension, ptr %extension, i64 0, i32 3
    %metadata = load ptr, ptr %metadata.at
    %version = getelementptr %Metadata, ptr %metadata, i64 0, i32 1
    store %Version {{ i64 24, ptr null, i32 {_API_VERSION[0]}, i32 {_API_VERSION[1]} }}, ptr %version
    %traits = getelementptr %Metadata, ptr %metadata, i64 0, i32 2
    %declared = load i32, ptr @traits
    store i32 %declared, ptr %traits
    ret ptr null
execute:
    %error = call ptr @execute(ptr %frame)
    ret ptr %error
}}
"""


class Table:
    """The numbers and addresses that a handler reads from memory."""

    def __init__(self) -> None:
        self.words: list[int] = []

    def read(self, name: str, word: int, llvm_type: str = "i64") -> str:
        """Adds a word, and gives the code that loads it into `name`."""
        self.words.append(word)
        return f"{name} = load {llvm_type}, ptr getelementptr (i64, ptr @table, i64 {len(self.words) - 1})"


def load_handler(definitions: Iterable[str], table: Table, traits: int = 0) -> int:
    """Compiles a handler around the `ptr @execute(ptr %frame)` in `definitions`, and returns its address."""
    machine, _ = host_processor()
    words = (ctypes.c_int64 * (1 + len(table.words)))(*table.words)
    keep_loaded(words)
    constants = ["@table = external global i64", f"@traits = private constant i32 {traits}"]
    text = "\n".join([PRELUDE, *constants, _HANDLER, *definitions])
    return machine.load(text, "handler", {"table": ctypes.addressof(words)})


def address_of(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def message(name: str, text: str) -> str:
    return f'@{name} = private constant [{len(text) + 1} x i8] c"{text}\\00"'


def words(name: str, leading: Sequence[int], launch: Launch, table: Table) -> list[str]:
    """Returns code that fills a new array of int64, `name`, with `leading` and the launch's arguments."""
    contents = [*leading, *launch.arrays, *launch.values]
    lines = [f"{name} = alloca i64, i64 {len(contents)}"]
    for place, content in enumerate(contents):
        word, is_array = f"{name}.word{place}", 0 <= place - len(leading) < len(launch.arrays)
        lines += [
            f"{word} = call i64 @address(ptr %frame, i64 {content})"
            if is_array
            else table.read(word, content),
            f"{name}.{place} = getelementptr i64, ptr {name}, i64 {place}",
            f"store i64 {word}, ptr {name}.{place}",
        ]
    return lines
