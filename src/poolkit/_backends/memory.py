"""Libraries whose arrays a kernel can reach by address and strides: allocate, plan, compile and launch."""

import math
import operator
from abc import abstractmethod
from collections.abc import Callable, Hashable, Sequence

from poolkit import _runtime
from poolkit._arrays import LARGE_RESULT_BYTES, Array, Layout
from poolkit._backends import call_cache, replay
from poolkit._backends.base import Backend
from poolkit._backends.call_cache import Call
from poolkit._backends.outputs import check_out, out_guard
from poolkit._dtypes import STORAGE
from poolkit._geometry import Order, Shape, dense_strides
from poolkit._ops.base import Operation
from poolkit._ops.indexed import trapping
from poolkit._plan.builder import together
from poolkit._runtime.base import Run, Target


class MemoryBackend(Backend):
    checks_indices = True  # or else kernels skip those that are out of range

    @abstractmethod
    def traits(self, array: Array) -> Hashable:
        """Returns everything about an array that a plan and its allocations depend on."""

    @abstractmethod
    def address(self, array: Array) -> int: ...

    @abstractmethod
    def device(self, array: Array) -> int | None:
        """Returns the array's CUDA device number, or None for the CPU."""

    @abstractmethod
    def queue(self, array: Array) -> int:
        """Returns where to run kernels: a CUDA stream, or the address of a parallel-for.

        On a CPU, 0 stands for poolkit's own threads.
        """

    @abstractmethod
    def allocator(
        self, like: Array, shape: Shape, dtype: str | None, order: Order
    ) -> Callable[[Array], Array]:
        """Returns a function that makes a new array on its argument's device.

        The dtype defaults to `like`'s.
        """

    def locator(self, array: Array, *, writes: bool = False) -> Callable[[Array], int]:
        """Returns a function that gives the address of an array like this one, after any checks it needs."""
        return self.address

    def is_writable(self, array: Array) -> bool:
        return True

    def place(self, array: Array) -> object:
        return array.device

    def layout(self, array: Array, alignment: int = 1) -> Layout:
        return Layout(tuple(array.shape), self.strides(array), self.dtype(array), array.itemsize, alignment)

    def apply(
        self, operation: Operation, inputs: Sequence[Array], out: Sequence[Array] = ()
    ) -> Sequence[Array]:
        return self.launch((operation,), inputs, out)

    def prepare(self, operation: Operation, inputs: Sequence[Array], out: Sequence[Array] = ()) -> Call:
        """Returns a function that does what `apply` does, for any arrays with the traits of these."""
        return self.bind((operation,), inputs, out)

    def launch(
        self, operations: tuple[Operation, ...], inputs: Sequence[Array], out: Sequence[Array], *detail: int
    ) -> Sequence[Array]:
        """Runs the kernels without telling the library's autograd or tracers.

        `detail` sets this call apart in the cache.
        """
        key = (self, operations, detail, _runtime.override(), *map(self.traits, (*inputs, *out)))
        return (call_cache.get(key) or call_cache.put(key, self.bind(operations, inputs, out)))(*inputs, *out)

    def bind(self, operations: tuple[Operation, ...], inputs: Sequence[Array], out: Sequence[Array]) -> Call:
        """Plans and compiles the operations, and returns a function that runs them on arrays like these.

        That function only allocates, finds the addresses and launches. Several operations must have one
        result each.
        """
        first = inputs[0]
        target = _runtime.for_device(self.device(first))
        locators = [*map(self.locator, inputs), *(self.locator(array, writes=True) for array in out)]
        read = [self._input_layout(array, target) for array in inputs]
        shapes = [layout.shape for layout in read]
        wanted = [
            (each.result_shape(shapes), dtype, each.order)
            for each in operations
            for dtype in each.result_dtypes()
        ]

        # The results go into the caller's arrays, or else into new dense ones.
        if out:
            allocators = []
            written = [_as_result(self.layout(array), self.address(array), target) for array in out]
            check_out(written, [(shape, dtype or read[0].dtype) for shape, dtype, _ in wanted[: len(out)]])
            guard = out_guard(read, written, self.is_writable)
        else:
            allocators = [self.allocator(first, *result) for result in wanted]
            written = [_as_result(_dense_layout(read[0], *result), 0, target) for result in wanted]
            guard = None

        # A GPU's kernel traps on an index that is out of range. A CPU checks indices before each run.
        index_limit = operations[0].index_limit(shapes) if self.checks_indices else None
        traps = target.is_gpu and index_limit is not None
        limit = None if target.is_gpu or _runtime.override().dry_run else index_limit
        planned = tuple(map(trapping, operations)) if traps else operations
        run, scratch = _prepared(target, planned, read, written)

        # Each call's arrays are its inputs, then its results, then its scratch.
        allocators += [self.allocator(first, (size,), "uint8", (0,)) for size in scratch]
        locators += [self.address] * len(allocators)
        aligned = [(n, each.alignment) for n, each in enumerate((*read, *written)) if each.alignment > 1]
        results = slice(len(read), len(read) + len(written))
        # A GPU's current stream changes from call to call.
        threads = self.queue(first) if self.device(first) is None else None

        def call(*arrays: Array) -> Sequence[Array]:
            first = arrays[0]
            for allocate in allocators:
                arrays += (allocate(first),)
            addresses = [*map(operator.call, locators, arrays)]
            if guard:
                guard(arrays, addresses)
            for number, alignment in aligned:
                if addresses[number] % alignment:  # The plan's accesses would fault.
                    detail = map(target.alignment, addresses[: results.stop])
                    return self.launch(operations, arrays[: results.start], arrays[results], *detail)
            if limit is not None:
                self.check_indices(arrays[1], limit)
            run(addresses, self.queue(first) if threads is None else threads, arrays)
            return arrays[results]

        return call

    def _input_layout(self, array: Array, target: Target) -> Layout:
        """Describes an input. Only a GPU's plans depend on how it is aligned."""
        return self.layout(array, target.alignment(self.address(array)) if target.is_gpu else 1)


def _prepared(
    target: Target, operations: Sequence[Operation], read: Sequence[Layout], written: Sequence[Layout]
) -> tuple[Run, Sequence[int]]:
    """Gives what runs the operations, and the sizes of their scratch arrays."""
    dry_run = _runtime.override().dry_run
    if len(operations) > 1:
        plan = together([each.plan(target.isa, (*read, written[n])) for n, each in enumerate(operations)])
    elif dry_run:
        plan = operations[0].plan(target.isa, (*read, *written))
    else:
        return replay.prepare(target, operations[0], (*read, *written))
    return (lambda *_: dry_run(plan, target)) if dry_run else target.prepare(plan), plan.scratch


def _dense_layout(like: Layout, shape: Shape, dtype: str | None, order: Order) -> Layout:
    itemsize = STORAGE[dtype][1] // 8 if dtype else like.itemsize
    return Layout(shape, dense_strides(shape, order, itemsize), dtype or like.dtype, itemsize, 1)


def _as_result(layout: Layout, address: int, target: Target) -> Layout:
    """Adds a result's alignment to its layout, if a plan can depend on it."""
    matters = target.is_gpu or math.prod(layout.shape) * layout.itemsize >= LARGE_RESULT_BYTES
    return layout._replace(alignment=target.alignment(address)) if matters else layout
