"""The lane layouts that several schedules share: how a vector lies over the last two axes."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from poolkit._kernels.reducer import Fold, State
from poolkit._kernels.reductions import (
    AxisReduction,
    CoveringWindowLoop,
    Offset,
)
from poolkit._kernels.row_view import RowView
from poolkit._kernels.stencil import Stencil
from poolkit._lang import (
    Pointer,
    Value,
    array,
    lane_numbers,
    splat,
)


class LaneLayout(ABC):
    """How a vector of `pixels` by `channels` lanes is loaded and stored."""

    def __init__(self, stencil: Stencil, pixels: int, channels: int) -> None:
        self.stencil, self.pixels, self.channels = stencil, pixels, channels
        self.lanes = pixels * channels
        self.row = stencil.axes[-2]

    @abstractmethod
    def reductions(self) -> Sequence[AxisReduction | None]:
        """Returns what each vector folds along the row, or None if the lanes do not lie along it."""

    @abstractmethod
    def load(self, operand: int, pointer: Pointer, offset: Offset) -> Value: ...

    @abstractmethod
    def store(self, operand: int, pointer: Pointer, vectors: Sequence[Value]) -> None: ...

    def pointer(self, operand: int, positions: Sequence[Value]) -> Pointer:
        """Returns the pointer that the other methods take, for these positions along the leading axes."""
        return self.stencil.pointer(operand, positions)

    def anchor(self, operand: int, pointer: Pointer) -> tuple[Pointer, Value]:
        raise TypeError(f"a {type(self).__name__} always folds its row")

    def load_at_results(self, operand: int, pointer: Pointer, reduction: AxisReduction) -> Value:
        """Loads from where `store` would put the results of one of the `reductions`."""
        raise TypeError(f"a {type(self).__name__} only stores its results")

    def folds_row_last(self, fold: Fold) -> bool:
        return False

    def collect(self, fold: Fold, state: State) -> State:
        """Converts the lanes' states to the results' states, which differ if several lanes share a window."""
        return state

    def view(self, operand: int, pointer: Pointer) -> RowView:
        return RowView(self.stencil, operand, pointer, self.channels)

    def along(self, first: Value) -> Value:
        """Returns the position of each lane's pixel."""
        return first + lane_numbers(first.type, self.pixels, repeat=self.channels)


class ChannelLanes(LaneLayout):
    """Lays lanes over consecutive channels of one pixel. With one lane, it takes any problem."""

    def __init__(self, stencil: Stencil, channel: Value, lanes: int) -> None:
        super().__init__(stencil, 1, lanes)
        self.channel = channel

    def reductions(self) -> Sequence[AxisReduction | None]:
        return [None]

    def pointer(self, operand: int, positions: Sequence[Value]) -> Pointer:
        """Advances to the channel first, or LLVM would keep every tap's pixel in a stack slot of its own."""
        start = self.view(operand, array(operand)).moved_across(self.channel).pointer
        return self.stencil.pointer(operand, positions, start)

    def load(self, operand: int, pointer: Pointer, offset: Offset) -> Value:
        return self.view(operand, pointer).read([0], range(1), 0)

    def store(self, operand: int, pointer: Pointer, vectors: Sequence[Value]) -> None:
        self.view(operand, pointer).write_vector(splat(vectors[0], self.lanes))

    def load_at_results(self, operand: int, pointer: Pointer, reduction: AxisReduction) -> Value:
        return self.load(operand, pointer, 0)

    def anchor(self, operand: int, pointer: Pointer) -> tuple[Pointer, Value]:
        view = self.view(operand, pointer)
        return view.pointer, view.offsets([0])


class PixelLanes(LaneLayout):
    """Lays lanes over consecutive pixels, which are read at a tap's offset and written from `position` on."""

    def __init__(self, stencil: Stencil, position: Value, pixels: int, channels: int) -> None:
        super().__init__(stencil, pixels, channels)
        self.position = position

    def reductions(self) -> Sequence[AxisReduction | None]:
        return [None]

    def load(self, operand: int, pointer: Pointer, offset: Offset) -> Value:
        assert isinstance(offset, Value)
        return self.view(operand, pointer).moved(offset).read(range(self.pixels), range(self.pixels), 0)

    def store(self, operand: int, pointer: Pointer, vectors: Sequence[Value]) -> None:
        self.view(operand, pointer).moved(self.position).write_vector(splat(vectors[0], self.lanes))

    def load_at_results(self, operand: int, pointer: Pointer, reduction: AxisReduction) -> Value:
        return PixelLanes.load(self, operand, pointer, self.position)


class BroadcastLanes(PixelLanes):
    """Lays lanes over consecutive gradients under long windows, each of which is read once for all lanes."""

    def reductions(self) -> Sequence[AxisReduction | None]:
        return [
            CoveringWindowLoop(
                self.row, self.along(self.position), self.position, self.position + (self.pixels - 1)
            )
        ]

    def load(self, operand: int, pointer: Pointer, offset: Offset) -> Value:
        assert isinstance(offset, Value)
        return self.view(operand, pointer).moved(offset).read([0] * self.pixels, range(1), 0)
