"""A kernel's arrays, and loads and stores."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from functools import partial
from typing import NamedTuple

from poolkit._lang.arithmetic import select
from poolkit._lang.builder import cse, current, isa, padded
from poolkit._lang.conversions import convert
from poolkit._lang.nvptx import inline
from poolkit._lang.parameters import Parameter
from poolkit._lang.types import INT32, INT64, Type
from poolkit._lang.values import Condition, Integer, Value, instruction
from poolkit._lang.vectors import gather_lanes, shuffle

CACHE_LINE = 64

_GLOBAL, _SHARED = 1, 3  # NVPTX's address spaces

# How many arrays the launch has, and their offsets if it takes only parts of them.
_launched: ContextVar[tuple[int, Sequence[Parameter]]] = ContextVar("launched", default=(0, ()))


class Pointer(NamedTuple):
    """A byte address. On a GPU, a load or store of n bytes must be aligned to n; on a CPU it need not be."""

    text: str
    space: int

    def __str__(self) -> str:
        return f"{self.llvm_type} {self.text}"

    @property
    def llvm_type(self) -> str:
        return f"ptr addrspace({self.space})" if isa().family == "nvptx" else "ptr"

    def advance(self, count: Integer, stride: Integer = 1) -> "Pointer":
        """Moves the address by `count * stride` bytes.

        The product is taken in 64 bits, whatever the operands' width.
        """
        if isa().is_gpu and _is_int32(stride) and _is_int32(count):
            # ptxas makes one instruction of these, and three of `mad.wide`. LLVM's own code takes four.
            product = inline("i64", "mul.wide.s32 $0, $1, $2", "=l,r,r", count, stride)
            moved = inline(self.llvm_type, "add.s64 $0, $1, $2", "=l,l,l", self, f"i64 {product}")
            return Pointer(moved, self.space)
        factors = [
            convert(factor, INT64) if isinstance(factor, Value) else factor for factor in (count, stride)
        ]
        if any(not isinstance(factor, Value) and factor == 0 for factor in factors):
            return self
        offset = factors[0] * factors[1]
        spelled = offset if isinstance(offset, Value) else f"i64 {offset}"
        return Pointer(current().pure(f"getelementptr i8, {self}, {spelled}"), self.space)

    def where(self, condition: Value, otherwise: "Pointer") -> "Pointer":
        return Pointer(
            current().pure(f"select {condition}, {self}, {otherwise}, !unpredictable !0"), self.space
        )

    def number(self) -> Value:
        return instruction(INT64, 1, f"ptrtoint {self} to i64")

    def load(self, element: Type, lanes: int = 1) -> Value:
        """Loads from memory that nothing writes while the kernel runs."""
        return instruction(element, lanes, f"{self._load(element, lanes)}, !invariant.load !0")

    def reload(self, element: Type, lanes: int = 1) -> Value:
        """Loads from memory that the kernel also writes."""
        return Value(element, lanes, current().impure(self._load(element, lanes)))

    def store(self, value: Value) -> None:
        current().statement(f"store {value}, {self}, align {self._access(value.type.size * value.lanes)}")

    def overwrite(self, value: Value) -> None:
        """Stores every lane, on a CPU. LLVM would mask those that keep their value, which is slow on AMD."""
        current().statement(
            f"store volatile {value}, {self}, align {self._access(value.type.size * value.lanes)}"
        )

    def store_nontemporal(self, value: Value) -> None:
        """Stores past a CPU's caches, which saves reading the line first. The address must be aligned."""
        size = min(value.type.size * value.lanes, CACHE_LINE)
        current().statement(f"store {value}, {self}, align {size}, !nontemporal !{{i32 1}}")

    def prefetch(self, size: int) -> None:
        """Prefetches this many bytes. It never faults, so it may point past the array.

        It fills the second-level cache, which keeps more requests in flight than the first does. That made
        pooling a fifth faster.
        """
        current().declarations["declare void @llvm.prefetch.p0(ptr, i32, i32, i32)"] = None
        for offset in range(0, size if size >= CACHE_LINE // 2 else 0, CACHE_LINE):
            call = f"call void @llvm.prefetch.p0({self.advance(offset)}, i32 0, i32 2, i32 1)"
            cse(call, partial(current().statement, call))

    def exchange(self, value: Value) -> Value:
        """Stores an integer atomically, and returns what was there."""
        scope = ' syncscope("device")' if isa().family == "nvptx" else ""
        return Value(value.type, 1, current().impure(f"atomicrmw xchg {self}, {value}{scope} monotonic"))

    def gather(self, element: Type, offsets: Value, wanted: Condition) -> Value:
        """Loads an element at each byte offset, and 0 where it is not wanted. This address must be readable.

        Scalar loads match AVX2's gather instruction on most processors, and serve every element size.
        """
        safe = select(wanted, offsets, 0)
        loaded = [(self.advance(shuffle(safe, [lane])).load(element), 0) for lane in range(safe.lanes)]
        return select(wanted, gather_lanes(loaded), 0)

    def _load(self, element: Type, lanes: int) -> str:
        return f"load {isa().llvm_type(element, lanes)}, {self}, align {self._access(element.size * lanes)}"

    def _access(self, size: int) -> int:
        """Returns the alignment to declare for an access of this many bytes."""
        if size != padded(size):
            raise TypeError(f"an access of {size} bytes would touch its vector's spare lanes")
        return min(size, 16) if isa().family == "nvptx" else 1


def _is_int32(number: Integer) -> bool:
    return isinstance(number, Value) and number.type == INT32


def array(number: int) -> Pointer:
    """Returns the address of one of the launch's arrays. A negative number counts from the last."""
    builder, (count, offsets) = current(), _launched.get()
    number += count if number < 0 else 0
    builder.arrays = max(builder.arrays, number + 1)
    start = Pointer(f"%array{number}", _GLOBAL)
    return start.advance(offsets[number].get()) if offsets else start


@contextmanager
def launched_with(arrays: int, offsets: Sequence[Parameter]) -> Iterator[None]:
    """Tells a kernel that is traced within this block how many arrays it has, and their byte offsets."""
    token = _launched.set((arrays, offsets))
    try:
        yield
    finally:
        _launched.reset(token)


def local(size: int) -> Pointer:
    """Reserves bytes on the thread's stack, which a GPU keeps in its local memory."""
    return Pointer(current().reserve(size), 0)


def borrowed_stack() -> AbstractContextManager[None]:
    """Frees what `local` reserves within this block at its end, so that it can be reused."""
    return current().borrowing()


def call_kernel(code: Value, begin: Value, end: Value, arguments: Pointer) -> None:
    """Calls the compiled CPU kernel at this address, for its units from `begin` up to `end`."""
    function = current().pure(f"inttoptr {code} to ptr")
    current().statement(f"call void {function}({begin}, {end}, {arguments})")


def shared(size: int) -> Pointer:
    """Returns the memory that a block of GPU threads shares, and makes it at least `size` bytes."""
    builder = current()
    builder.shared_bytes = max(builder.shared_bytes, size)
    return Pointer("%shared", _SHARED)
