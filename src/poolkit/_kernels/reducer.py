"""What a reducer is: the maths of an operation, which knows nothing of devices, layouts or loops."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple, Protocol

from poolkit._frozen import frozen
from poolkit._kernels.windows import WindowBounds
from poolkit._lang import Condition, Integer, Pointer, Type, Value, as_type, constant, select

State = tuple[Value, ...]


class OutputVector(Protocol):
    """A vector of results."""

    @property
    def is_unrolled(self) -> bool:
        """Whether every tap has code of its own, so that a fold's states may differ in length."""

    def fold(self, fold: "Fold") -> State: ...

    def bounds(self) -> Sequence[WindowBounds]:
        """Returns where the results' windows lie along each pooled axis."""

    def load(self, result: int) -> Value:
        """Loads an input that the loop nest lists as a result, at the results' positions. Only a CPU can."""

    def anchor(self, operand: int) -> tuple[Pointer, Value]:
        """Locates an operand's elements at the results' positions: an address, and each lane's offset."""


class Loadable(Protocol):
    def load(self, operand: int) -> Value: ...


class Element(Loadable, Protocol):
    """One tap of a window, for each result of a vector. Backward, it is one covering window."""

    @property
    def output(self) -> OutputVector: ...

    def tap(self) -> Integer:
        """Returns the element's number within the window. Only a fold that `reads_taps` may call this."""

    def is_valid(self) -> Condition: ...


class Fold(NamedTuple):
    """An associative merge of states. Schedules fold one axis at a time, from the last."""

    identity: State
    lift: Callable[[Element], State]
    merge: Callable[[State, State], State]
    idempotent: bool = False
    # Whether `merge` rounds nothing.
    exact: bool = False
    # Whether `lift` itself gives the identity for an element in the padding.
    masks: bool = False
    # Whether `lift` uses the element's tap. If so, windows cannot share states, and the nearest element
    # cannot stand in for padding.
    reads_taps: bool = False
    # If `merge` needs its operands in order, this is a merge that does not.
    merge_unordered: Callable[[State, State], State] | None = None
    # A quicker merge, for states whose first field is not NaN.
    merge_nnan: Callable[[State, State], State] | None = None
    # Merges after applying a tap's weight, or its height, to the later state.
    merge_weighted: Callable[[State, State, Value], State] | None = None
    # Whether states are best merged one after another, and not as a tree.
    sequential: bool = False
    # Adds to the tap numbers in a state.
    offset_index: Callable[[State, Integer], State] | None = None
    # Scales a state by where the window that it came from lies along one axis.
    scale: Callable[[State, WindowBounds], State] | None = None
    # Restates a state so that further merges are more accurate: after each axis, and now and then in a loop.
    normalize: Callable[[State], State] | None = None

    @property
    def is_exact(self) -> bool:
        """Whether every grouping of the merges gives the same bits."""
        return self.exact or self.idempotent or self.offset_index is not None

    def normalized(self, state: State) -> State:
        return self.normalize(state) if self.normalize else state

    def masked(self, wanted: Condition, state: State) -> State:
        return state if wanted is True or self.masks else choose(wanted, state, self.identity)


def add(earlier: State, later: State) -> State:
    return tuple(map(operator.add, earlier, later))


def counting(counter: Type, holds: Callable[[Element], Condition]) -> Fold:
    """Counts the elements for which a condition holds."""
    return Fold((constant(counter, 0),), lambda element: (as_type(holds(element), counter),), add)


def choose(condition: Condition, if_true: State, if_false: State) -> State:
    return tuple(select(condition, *pair) for pair in zip(if_true, if_false, strict=True))


Guarantee = Literal["splittable", "separable", "commutes", "idempotent", "invertible", "box_extremes"]


class Traits(NamedTuple):
    """All that a schedule may assume about a reducer.

    Every guarantee is false unless the reducer states it, so leaving one out costs speed and never a result.
    """

    # What the reducer guarantees.
    splittable: bool = False  # One fold is all that reads the window, so lanes or threads may share it out.
    separable: bool = False  # An element's state is the same in every window, so windows may share work.
    commutes: bool = False  # The axes may be folded in any order.
    idempotent: bool = False  # Merging an element twice changes nothing.
    invertible: bool = False  # Merging only adds integers, so subtracting undoes it.
    # The taps that it reads are the extremes of boxes. Windows that chose the same row of elements then also
    # chose the same element of it, which is false for a median and for a footprint.
    box_extremes: bool = False

    # What it asks of a schedule.
    needs_bounds: bool = False  # `finish` asks where its windows lie.
    counts_taps: bool = False  # `finish` uses those bounds only to count taps.
    gives_indices: bool = False  # A result holds positions, so no other axis may be merged into a pooled one.
    loads_results: bool = False  # `finish` calls its output's `load`.
    has_scale: bool = False  # The fold has a `scale`.
    weight: Type | None = None  # The fold has a `merge_weighted`, for weights or heights of this type.

    # What it costs.
    has_nnan_merge: bool = False  # The fold has a `merge_nnan`.
    is_sequential: bool = False  # The fold is `sequential`, so a loop gives the bits of unrolled code.
    has_costly_lift: bool = False  # Lifting an element again takes longer than keeping its state in memory.
    shares_taps: bool = True  # Neighbouring results have enough work in common to be computed together.
    drops_absent_taps: bool = False  # Its code shrinks enough to be worth compiling for each footprint.
    unrolled_taps: int = 64  # The most taps whose code is worth writing out.
    merges_per_tap: int | None = 1  # An estimate, for unrolled code. None means one for each other tap.


# The traits of a plain associative and commutative merge, such as a sum's or a maximum's.
PLAIN = Traits(splittable=True, separable=True, commutes=True)

# The traits of a reducer that reads its window again for each of its elements.
QUADRATIC = Traits(commutes=True, shares_taps=False, merges_per_tap=None)


@frozen
class Reducer(ABC):
    """Lifts each element to a state, merges a window's states, and finishes the outcome into results."""

    @property
    @abstractmethod
    def traits(self) -> Traits: ...

    @property
    @abstractmethod
    def state(self) -> tuple[Type, ...]: ...

    @abstractmethod
    def fold(self) -> Fold: ...

    @abstractmethod
    def finish(self, state: State, output: OutputVector) -> Sequence[Value]:
        """Gives one value for each result."""


@frozen
class Wrapper(Reducer):
    """Delegates to another reducer, and has its traits. A subclass overrides only what it changes."""

    reducer: Reducer

    @property
    def traits(self) -> Traits:
        return self.reducer.traits

    @property
    def state(self) -> tuple[Type, ...]:
        return self.reducer.state

    def fold(self) -> Fold:
        return self.reducer.fold()

    def finish(self, state: State, output: OutputVector) -> Sequence[Value]:
        return self.reducer.finish(state, output)


@frozen
class PartialReduction(Wrapper):
    """One pass of a reducer over some of the axes. Between passes, its state is kept in scratch arrays."""

    resumes: bool
    finishes: bool

    @property
    def traits(self) -> Traits:
        whole = self.reducer.traits
        return whole._replace(
            needs_bounds=self.finishes and whole.needs_bounds,
            has_costly_lift=whole.has_costly_lift and not self.resumes,
            unrolled_taps=PLAIN.unrolled_taps if self.resumes else whole.unrolled_taps,
        )

    def fold(self) -> Fold:
        fold = self.reducer.fold()
        if not self.resumes:
            return fold
        return fold._replace(lift=lambda element: tuple(map(element.load, range(len(self.state)))))

    def finish(self, state: State, output: OutputVector) -> Sequence[Value]:
        return self.reducer.finish(state, output) if self.finishes else self.fold().normalized(state)
