"""Branches, loops and the variables that live across them. Each Python body runs once, to write its code."""

from collections.abc import Callable, Iterator

from poolkit._lang.builder import current, isa
from poolkit._lang.values import Condition, Integer, Number, Value, as_value, splat, unify
from poolkit._lang.vectors import shuffle


class Variable:
    def __init__(self, initial: Value) -> None:
        self._initial = initial
        self._slot = current().allocate(initial.llvm_type)
        self.set(initial)

    def get(self) -> Value:
        like = self._initial
        return Value(like.type, like.lanes, current().impure(f"load {like.llvm_type}, ptr {self._slot}"))

    def set(self, value: Number) -> None:
        stored = splat(as_value(value, self._initial.type), self._initial.lanes)
        current().statement(f"store {stored}, ptr {self._slot}")


def optimization_barrier(value: Value) -> None:
    """Makes x86 compute these floats here. LLVM may else put that off, and spill the operands meanwhile."""
    if isa().family == "x86":
        current().statement(f'call void asm sideeffect "", "v"({shuffle(value, [0])})')


def trap() -> None:
    """Ends a GPU's kernel with an error, which the driver reports at a later call."""
    current().statement('call void asm sideeffect "trap;", ""()')


def when(condition: Condition) -> Iterator[None]:
    """`for _ in when(condition):` runs its body if the scalar condition holds."""
    if isinstance(condition, Value):
        yield from _guarded(condition, None)
    elif condition:
        yield


def unless(condition: Condition) -> Iterator[None]:
    return when(~condition if isinstance(condition, Value) else not condition)


def repeat_while(condition: Callable[[], Value]) -> Iterator[None]:
    builder = current()
    top = builder.name("loop")
    builder.statement(f"br label {top}")
    builder.label(top)
    yield from _guarded(condition(), top)


def loop(start: Integer, stop: Integer, step: Integer = 1) -> Iterator[Value]:
    """Traces a loop that counts upward, as `range` does. One of the bounds must be a traced value."""
    first, last = unify(start, stop)
    counter = Variable(first)
    for _ in repeat_while(lambda: counter.get() < last):
        position = counter.get()
        yield position
        counter.set(position + step)


def _guarded(condition: Value, afterwards: str | None) -> Iterator[None]:
    builder = current()
    body, end = builder.name("body"), builder.name("end")
    builder.statement(f"br {condition}, label {body}, label {end}")
    builder.label(body)
    with builder.scope():
        yield
    builder.statement(f"br label {afterwards or end}")
    builder.label(end)
