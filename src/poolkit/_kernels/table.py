"""Tables of numbers that a kernel reads while it runs, so that other numbers need no other kernel."""

from collections.abc import Sequence

from poolkit._frozen import frozen
from poolkit._lang import INT64, Integer, Parameter, Type, Value, array, convert, when
from poolkit._runtime.base import Phase

# A GPU takes 4 KiB of parameters, but more than these would take longer to compile than to launch again.
WORDS_PER_LAUNCH = 128


@frozen
class Table:
    """A column of numbers in one of a launch's last arrays."""

    array: int  # counted from the end, as a negative number
    start: Parameter  # bytes
    element: Type

    def __getitem__(self, place: Integer) -> Value:
        """Loads the number at a place, or at each of a vector of places."""
        first = array(self.array).advance(self.start.get())
        if isinstance(place, Value) and place.lanes > 1:
            return first.gather(self.element, convert(place, INT64) * self.element.size, True)
        return first.advance(place, self.element.size).load(self.element)


@frozen
class WriteTable:
    """A kernel that writes its parameters into a table.

    Unlike a copy from the host, that works in any stream and in a CUDA graph.
    """

    words: tuple[Parameter, ...]
    start: Parameter  # bytes

    def phases(self) -> Sequence[Phase]:
        return [self._trace_thread]

    def _trace_thread(self, block: Value, thread: Value) -> None:
        for _ in when(thread.equals(0)):
            self.trace(block, block)

    def trace(self, begin: Value, end: Value) -> None:
        first = array(0).advance(self.start.get())
        for place, word in enumerate(self.words):
            first.advance(place, INT64.size).store(word.get())
