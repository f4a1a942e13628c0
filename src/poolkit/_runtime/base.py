"""What a target is, and what it asks of kernels and plans."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from poolkit._lang import CACHE_LINE, Constant, Isa, Parameter, Type, Value, launched_with
from poolkit._runtime.llvm_lock import compiling

BLOCK_THREADS = 256

# A CPU keeps this many of its latest kernels, and any other that a plan or an XLA program still holds.
_MOST_CPU_KERNELS = 1024

# Types that hold no parameter. Most of a kernel's members have these, so its search for parameters skips them
# first.
_LEAVES = frozenset({type(None), bool, int, str, Constant, Type})

# Traces what one thread does between two barriers, given its block's number (int64) and its own (int32).
Phase = Callable[[Value, Value], None]

# Takes the arrays' addresses, the queue, and whatever keeps the memory at those addresses alive.
# On a CPU it gives the flags that the kernels raised.
Run = Callable[[Sequence[int], int, object], int | None]


class CpuKernel(Protocol):
    def trace(self, begin: Value, end: Value) -> None:
        """Writes the code that does the units of work from `begin` up to `end`."""


class GpuKernel(Protocol):
    def phases(self) -> Sequence[Phase]: ...


Kernel = CpuKernel | GpuKernel


class Choice(NamedTuple):
    """The record of one schedule's being asked to compute a loop nest."""

    schedule: str
    declined: str | None  # the reason, or None if it took the nest


class Step(NamedTuple):
    """One launch of a plan. Its kernel is a frozen description, which holds its parameters."""

    kernel: Kernel
    arrays: tuple[int, ...]  # which of the call's arrays the kernel's are
    lanes: int
    work: int  # units on a CPU, blocks on a GPU
    cost: int  # in bytes that could be copied in the same time
    offsets: tuple[Parameter, ...] = ()  # in bytes, if it takes only parts of its arrays
    choices: tuple[Choice, ...] = ()  # made since the step before


class Mending(NamedTuple):
    """A plan that a CPU runs if the first plan's kernels raise any of these flags. It is made only then."""

    flags: int
    plan: Callable[[], "Plan"]
    arrays: tuple[int, ...]  # which of the call's arrays that plan's inputs and results are


class Plan(NamedTuple):
    """The launches of a call.

    Steps name arrays by number: the inputs, the results, and then scratch arrays of these sizes.
    """

    steps: tuple[Step, ...] = ()
    scratch: tuple[int, ...] = ()
    interleaved: bool = False  # the steps read one array and not each other's results, so they may take turns
    mendings: tuple[Mending, ...] = ()


class Compiled(NamedTuple):
    """Code that takes `arrays` addresses and then one int64 for each of `parameters`."""

    code: Any
    arrays: int
    parameters: tuple[int, ...]  # from `build`, their ids; in the cache, their places in the kernel
    holder: object = None  # keeps the code loaded


class Launch(NamedTuple):
    """A step together with its compiled code."""

    compiled: Compiled
    arrays: tuple[int, ...]
    values: tuple[int, ...]
    work: int
    cost: int


class Target(ABC):
    """A device, with the kernels compiled for it. A GPU's are never unloaded: a CUDA graph may hold one."""

    is_gpu: bool
    isa: Isa

    def __init__(self) -> None:
        self._compiled: dict[tuple[Any, ...], Compiled] = {}

    def prepare(self, plan: Plan) -> Run:
        """Compiles a plan, and returns a function that runs it."""
        return self.bind_mended(self.load(plan), plan.mendings)

    def bind_mended(self, launches: Sequence[Launch], mendings: Sequence[Mending]) -> Run:
        """Returns a function that runs the launches, and then any mendings whose flags they raised."""
        return self.bind(launches)

    def load(self, plan: Plan) -> list[Launch]:
        return [self.compile(step) for step in plan.steps]

    def compile(self, step: Step) -> Launch:
        key, parameters = identity_of(step)
        with compiling():
            compiled = self._compiled.pop(key, None)
            if compiled is None:
                with launched_with(len(step.arrays), step.offsets):
                    built = self.build(step.kernel)
                places = _places(parameters)
                compiled = built._replace(parameters=tuple(places[each] for each in built.parameters))
            self._compiled[key] = compiled
            if len(self._compiled) > _MOST_CPU_KERNELS and not self.is_gpu:
                # The one that was asked for longest ago. Its code goes once no call holds it.
                del self._compiled[next(iter(self._compiled))]
        values = tuple(parameters[place].argument for place in compiled.parameters)
        return Launch(compiled, step.arrays[: compiled.arrays], values, step.work, step.cost)

    def alignment(self, address: int) -> int:
        """Returns an address's alignment, up to the most that a plan can use."""
        return math.gcd(address, 16 if self.is_gpu else CACHE_LINE)

    @abstractmethod
    def build(self, kernel: Any) -> Compiled: ...

    @abstractmethod
    def bind(self, launches: Sequence[Launch]) -> Run:
        """Returns a function that runs the launches in order."""


def identity_of(step: Step) -> tuple[tuple[Any, ...], list[Parameter]]:
    """Returns the key under which a step's code is cached, and the step's parameters.

    Equal kernels share their code, provided that they reuse `Parameter` objects in the same places.
    """
    parameters = _parameters_in(step.kernel, [*step.offsets])
    sharing = map(_places(parameters).get, map(id, parameters))
    return (step.kernel, step.offsets, len(step.arrays), *sharing), parameters


def _places(parameters: Sequence[Parameter]) -> dict[int, int]:
    return {id(parameter): place for place, parameter in enumerate(parameters)}


def _parameters_in(part: Any, found: list[Parameter]) -> list[Parameter]:
    """Adds the parameters in a kernel's tuples and dataclasses, in an order that equal kernels share."""
    for member in part if isinstance(part, tuple) else vars(part).values():
        kind = type(member)
        if kind is Parameter:
            found.append(member)
        elif kind not in _LEAVES and (isinstance(member, tuple) or hasattr(kind, "__dataclass_fields__")):
            _parameters_in(member, found)
    return found
