"""Buffers of reducer states that are private to one CPU thread."""

from collections.abc import Sequence

from poolkit._kernels.reducer import State
from poolkit._lang import Integer, Pointer, Type, Value, gather_lanes, local, shuffle, splat

# The stack that all of a kernel's buffers may take. The smallest thread stacks in use are twice as large.
BUFFER_BYTES = 64 << 10


def capacity(state: Sequence[Type], buffers: int) -> int:
    """Returns how many states each buffer holds, if the stack is divided into this many buffers."""
    return BUFFER_BYTES // (buffers * sum(element.size for element in state)) // 64 * 64


class Buffer:
    def __init__(self, state: Sequence[Type], length: Integer, scratch: Pointer | None = None) -> None:
        """Makes room for `length` states, on the stack unless `scratch` is given."""
        self.fields, before = [], 0
        for element in state:
            if scratch is None:
                assert isinstance(length, int)
                self.fields.append((element, local(length * element.size)))
            else:
                self.fields.append((element, scratch.advance(length, before)))
            before += element.size

    def get(self, place: Integer, lanes: int, *, past: Integer = 0) -> State:
        """Loads a vector of states from position `past + place` on."""
        chunk = lanes & -lanes

        def field(element: Type, start: Pointer) -> Value:
            start = start.advance(past, element.size).advance(place, element.size)
            parts = [
                start.advance(first, element.size).reload(element, chunk) for first in range(0, lanes, chunk)
            ]
            return gather_lanes([(part, lane) for part in parts for lane in range(chunk)])

        return tuple(field(*each) for each in self.fields)

    def put(self, place: Integer, lanes: int, state: State) -> None:
        chunk = lanes & -lanes
        for (element, start), value in zip(self.fields, state, strict=True):
            for first in range(0, lanes, chunk):
                part = shuffle(splat(value, lanes), range(first, first + chunk))
                start.advance(place, element.size).advance(first, element.size).overwrite(part)
