"""Vector loads and stores along the last two axes of an operand: pixels, and their channels."""

from collections.abc import Sequence
from typing import NamedTuple

from poolkit._kernels.stencil import Stencil
from poolkit._lang import INT64, Integer, Lane, Parameter, Pointer, Value, constant, gather_lanes, splat


def power_of_two_within(number: int) -> int:
    return 1 << (number.bit_length() - 1)


def chunk_start(wanted: int, chunk: int, origin: int, readable: range) -> int:
    """Returns the start of the chunk that holds `wanted`.

    Chunks are counted off from `origin`, and shifted inward to stay `readable`.
    """
    return max(min(wanted - (wanted - origin) % chunk, readable.stop - chunk), readable.start)


class RowView(NamedTuple):
    """Pixels of `channels` elements each, numbered from the one at `pointer`."""

    stencil: Stencil
    operand: int
    pointer: Pointer
    channels: int

    def moved(self, pixels: Integer) -> "RowView":
        element, dense, *_ = self.stencil.operands[self.operand]
        stride = element.size * self.channels if dense else self.stencil.stride(self.operand, -2)
        return self._replace(pointer=self.pointer.advance(pixels, stride))

    def moved_across(self, channels: Integer) -> "RowView":
        element, dense, *_ = self.stencil.operands[self.operand]
        stride = element.size if dense else self.stencil.stride(self.operand, -1)
        return self._replace(pointer=self.pointer.advance(channels, stride))

    def address(self, element: int) -> Pointer:
        pixel, channel = divmod(element, self.channels)
        return self.moved(pixel).moved_across(channel).pointer

    def read(self, pixels: Sequence[int], readable: range, first: int) -> Value:
        """Loads these pixels, from chunks that stay `readable` and are counted off from pixel `first`."""
        operand = self.stencil.operands[self.operand]
        if operand.chunk == 0:
            return splat(self.pointer.load(operand.type), len(pixels) * self.channels)
        self._prefetch(first, len(set(pixels)) * self.channels)
        along, across = operand.spacing or (self.channels, 1)

        def places(*pixels: int) -> list[int]:
            return [pixel * along + channel * across for pixel in pixels for channel in range(self.channels)]

        def reach(*pixels: int) -> range:
            return range(min(places(*pixels)), max(places(*pixels)) + 1)

        safe, used = reach(readable[0], readable[-1]), reach(first, max(pixels))
        chunk = power_of_two_within(min(operand.chunk, len(safe), len(used) * 2 - 1))
        chunks: dict[int, Value] = {}
        lanes = []
        for wanted in places(*pixels):
            start = chunk_start(wanted, chunk, used.start, safe)
            if start not in chunks:
                address = (
                    self.pointer.advance(start, operand.type.size) if operand.spacing else self.address(start)
                )
                chunks[start] = address.load(operand.type, chunk)
            lanes.append((chunks[start], wanted - start))
        return gather_lanes(lanes)

    def write(self, lanes: Sequence[Lane]) -> None:
        """Stores consecutive elements. A last chunk that would run past them is shifted inward."""
        self._prefetch(0, len(lanes))
        operand = self.stencil.operands[self.operand]
        chunk = power_of_two_within(min(max(operand.chunk, 1), len(lanes)))
        store = Pointer.store_nontemporal if operand.nontemporal else Pointer.store
        for unshifted in range(0, len(lanes), chunk):
            start = min(unshifted, len(lanes) - chunk)
            store(self.address(start), gather_lanes(lanes[start : start + chunk]))

    def _prefetch(self, pixel: int, elements: int) -> None:
        operand = self.stencil.operands[self.operand]
        if isinstance(operand.prefetch, Parameter):
            ahead = self.moved(pixel).pointer.advance(operand.prefetch.get())
            ahead.prefetch(self.stencil.prefetched_bytes(self.operand, elements))

    def write_vector(self, vector: Value) -> None:
        self.write([(vector, lane) for lane in range(vector.lanes)])

    def offsets(self, pixels: Sequence[int]) -> Value:
        """Returns the distance in bytes from `pointer` to each element of these pixels."""
        along = constant(INT64, [pixel for pixel in pixels for _ in range(self.channels)])
        across = constant(INT64, list(range(self.channels)) * len(pixels))
        pixel, channel = (axis.strides[self.operand] for axis in self.stencil.axes[-2:])
        return along * pixel.get(INT64) + across * channel.get(INT64)
