"""What a reducer is: the maths of an operation, which knows nothing of devices, layouts or loops."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import ClassVar, NamedTuple, Protocol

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
        """The results' windows, along each pooled axis."""

    def anchor(self, operand: int) -> tuple[Pointer, Value]:
        """Where an operand's elements at the results' positions are: an address, and each lane's offset."""


class Loadable(Protocol):
    def load(self, operand: int) -> Value: ...


class Element(Loadable, Protocol):
    """One of the things that each result of a vector folds."""

    @property
    def output(self) -> OutputVector: ...

    def tap(self) -> Integer:
        """The element's number within the window."""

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
    # For a merge that needs its operands in order: one that does not.
    merge_unordered: Callable[[State, State], State] | None = None
    # A quicker merge, for states whose first field is no NaN.
    merge_nnan: Callable[[State, State], State] | None = None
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


@frozen
class Reducer(ABC):
    """Lifts each element to a state, merges a window's states, and finishes the outcome into results."""

    # Whether the one fold is all that reads the window, so that it may be split over lanes or threads.
    splittable: ClassVar[bool] = True
    # Whether an element is lifted alike for every window that holds it, so that windows may share work.
    separable: ClassVar[bool] = True
    # Whether the axes may be folded in any order.
    commutes: ClassVar[bool] = True

    @property
    @abstractmethod
    def state(self) -> tuple[Type, ...]: ...

    @abstractmethod
    def fold(self) -> Fold: ...

    @abstractmethod
    def finish(self, state: State, output: OutputVector) -> Sequence[Value]:
        """One value per result."""

    @property
    def needs_bounds(self) -> bool:
        """Whether `finish` asks where its windows lie."""
        return False

    @property
    def gives_indices(self) -> bool:
        """Whether a result holds positions, so that no other axis may be merged into a pooled one."""
        return False

    @property
    def has_scale(self) -> bool:
        """Whether the fold has a `scale`."""
        return False

    @property
    def has_nnan_merge(self) -> bool:
        """Whether the fold has a `merge_nnan`."""
        return False

    @property
    def is_sequential(self) -> bool:
        """Whether the fold is, so that a loop over taps gives the same bits as code for each."""
        return False

    @property
    def adds_integers(self) -> bool:
        """Whether that is all that a merge does, so that subtracting undoes it."""
        return False

    @property
    def has_costly_lift(self) -> bool:
        """Whether lifting an element again takes longer than keeping its state in memory."""
        return False

    @property
    def shares_taps(self) -> bool:
        """Whether neighbouring results have enough work in common to be computed together."""
        return self.splittable

    @property
    def unrolled_taps(self) -> int:
        """The most taps whose code is worth writing out."""
        return 64

    def merges_per_tap(self, taps: int) -> int:
        """Roughly, in the code for a window of which so many are written out."""
        return 1 if self.splittable else taps


@frozen
class PartialReduction(Reducer):
    """One pass of a reducer over some of the axes. Between passes, its state waits in arrays."""

    reducer: Reducer
    resumes: bool
    finishes: bool

    @property
    def state(self) -> tuple[Type, ...]:
        return self.reducer.state

    @property
    def commutes(self) -> bool:  # type: ignore[override]
        return self.reducer.commutes

    @property
    def needs_bounds(self) -> bool:
        return self.finishes and self.reducer.needs_bounds

    @property
    def has_scale(self) -> bool:
        return self.reducer.has_scale

    @property
    def has_nnan_merge(self) -> bool:
        return self.reducer.has_nnan_merge

    @property
    def unrolled_taps(self) -> int:
        return super().unrolled_taps if self.resumes else self.reducer.unrolled_taps

    def fold(self) -> Fold:
        fold = self.reducer.fold()
        if not self.resumes:
            return fold
        return fold._replace(lift=lambda element: tuple(map(element.load, range(len(self.state)))))

    def finish(self, state: State, output: OutputVector) -> Sequence[Value]:
        return self.reducer.finish(state, output) if self.finishes else self.fold().normalized(state)
