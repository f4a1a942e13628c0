"""Collects the LLVM IR of one kernel's body. A target wraps it in a function."""

import itertools
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Literal, NamedTuple, TypeVar

from poolkit._lang.types import Type

Result = TypeVar("Result")


def padded(lanes: int) -> int:
    """Rounds a lane count up to a power of two. LLVM takes vectors of other lengths apart lane by lane."""
    return 1 << (lanes - 1).bit_length()


class Isa(NamedTuple):
    """What an instruction set changes about the IR that should be written for it."""

    family: Literal["x86", "aarch64", "nvptx", "other"]
    vector_bytes: int
    converts_half: bool  # between float16 and float32, without a runtime call
    capability: int = 0  # of the GPU that code is being written for, such as 90

    @property
    def is_gpu(self) -> bool:
        return self.family == "nvptx"

    @property
    def packs_half(self) -> bool:
        """Whether float16 and bfloat16 are best compared as they are. Elsewhere they are only bits."""
        return self.family == "nvptx"

    @property
    def masks_arithmetic(self) -> bool:
        """Whether an instruction can leave out some lanes at no cost, as AVX-512's can."""
        return self.family == "x86" and self.vector_bytes == 64

    def llvm_type(self, element: Type, lanes: int = 1) -> str:
        if not element.is_float or (element.is_half and not self.packs_half):
            name = f"i{element.bits}"
        else:
            name = (
                "bfloat"
                if element.kind == "bfloat"
                else {16: "half", 32: "float", 64: "double"}[element.bits]
            )
        return name if lanes == 1 else f"<{padded(lanes)} x {name}>"


class Builder:
    """Collects the IR of a kernel's body.

    The body may use `%array0`, ..., `%parameter0`, ... (i64) and `%shared`, which the target defines.
    """

    def __init__(self, isa: Isa) -> None:
        self.isa = isa
        self.parameters: dict[int, str] = {}  # the name of each Parameter in use, by its id
        self.arrays = 0
        self.shared_bytes = 0
        self.declarations: dict[str, None] = {}
        self._allocations: list[str] = []
        self._reserved: list[tuple[int, str]] = []
        self._free: list[tuple[int, str]] = []
        self._lines: list[str] = []
        self._numbers = itertools.count()
        # Overlapping windows ask for the same loads and partial results many times over. Naming each only
        # once keeps the text, and so LLVM's time, in proportion to the code that comes out.
        self._known: list[dict[Hashable, Any]] = [{}]

    def name(self, stem: str = "v") -> str:
        return f"%{stem}{next(self._numbers)}"

    def pure(self, instruction: str) -> str:
        """Emits an instruction that always gives the same value, or reuses an equal one. Returns its name."""
        return self.cse(instruction, lambda: self.impure(instruction))

    def cse(self, key: Hashable, trace: Callable[[], Result]) -> Result:
        """Returns what `trace` gave for this key if that code is sure to have run, and else traces it now."""
        for known in self._known:
            if key in known:
                return known[key]  # type: ignore[no-any-return]
        result = self._known[-1][key] = trace()
        return result

    def impure(self, instruction: str) -> str:
        result = self.name()
        self._lines.append(f"{result} = {instruction}")
        return result

    def statement(self, instruction: str) -> None:
        self._lines.append(instruction)

    def label(self, name: str) -> None:
        self._lines.append(f"{name[1:]}:")

    def allocate(self, llvm_type: str) -> str:
        slot = self.name("slot")
        self._allocations.append(f"{slot} = alloca {llvm_type}")
        return slot

    def reserve(self, size: int) -> str:
        """Reserves bytes on the stack. They may have had another use before."""
        free = [each for each in self._free if each[0] == size]
        if free:
            self._free.remove(free[0])
        self._reserved.append(free[0] if free else (size, self.allocate(f"[{size} x i8], align 64")))
        return self._reserved[-1][1]

    @contextmanager
    def borrowing(self) -> Iterator[None]:
        before = len(self._reserved)
        yield
        self._free += self._reserved[before:]
        del self._reserved[before:]

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Encloses code that may not run, so that nothing computed in it is reused after it."""
        self._known.append({})
        try:
            yield
        finally:
            self._known.pop()

    @contextmanager
    def tracing(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    def module(self, signature: str, prologue: list[str], preamble: str = "") -> str:
        """Returns the whole module: the body as one function, after a prologue that defines what it uses."""
        lines = [*self._allocations, *prologue, *self._lines, "ret void"]
        return "\n".join(
            [preamble, *self.declarations, f"define {signature} {{", *lines, "}", "!0 = !{}", ""]
        )


_current: ContextVar[Builder] = ContextVar("builder")
current = _current.get


def cse(key: Hashable, trace: Callable[[], Result]) -> Result:
    return current().cse(key, trace)


def isa() -> Isa:
    return current().isa
