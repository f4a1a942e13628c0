"""The maths of each operation. Reducers know nothing of devices, layouts or loops."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Protocol

from poolkit._kernels.frames import Span
from poolkit._lang import Condition, Integer, Pointer, Type, Value, select

State = tuple[Value, ...]


class Site(Protocol):
    """A vector of results."""

    def fold(self, fold: "Fold") -> State: ...

    def spans(self) -> Sequence[Span]:
        """The results' windows, along each pooled axis."""

    def anchor(self, operand: int) -> tuple[Pointer, Value]:
        """Where an operand's elements at the results' positions are: an address, and each lane's offset."""


class Element(Protocol):
    """One of the things that each result of a site folds."""

    @property
    def site(self) -> Site: ...

    def load(self, operand: int) -> Value: ...

    def tap(self) -> Integer:
        """Its number within the window."""

    def is_real(self) -> Condition: ...


class Fold(NamedTuple):
    """An associative merge of states. Schedules fold one axis at a time, from the last."""

    identity: State
    lift: Callable[[Element], State]
    merge: Callable[[State, State], State]
    idempotent: bool = False
    # Whether `lift` itself gives the identity for an element that is not real.
    masks: bool = False
    # For a merge that needs its operands in order: one that does not.
    merge_unordered: Callable[[State, State], State] | None = None
    # A quicker merge, for states whose first field is no NaN.
    merge_numbers: Callable[[State, State], State] | None = None
    # Whether states are best merged one after another, and not as a tree.
    chains: bool = False
    # Adds to the tap numbers in a state.
    label: Callable[[State, Integer], State] | None = None
    # Scales a state by where the window that it came from lies along one axis.
    weigh: Callable[[State, Span], State] | None = None

    @property
    def is_exact(self) -> bool:
        """Whether every grouping of the merges gives the same bits."""
        return self.idempotent or self.label is not None

    def masked(self, wanted: Condition, state: State) -> State:
        return state if wanted is True or self.masks else choose(wanted, state, self.identity)


def choose(condition: Condition, if_true: State, if_false: State) -> State:
    return tuple(select(condition, *pair) for pair in zip(if_true, if_false, strict=True))


@dataclass(frozen=True)
class Reducer(ABC):
    # Whether the one fold is all that reads the window, so that it may be split over lanes or threads.
    divisible: ClassVar[bool] = True
    # Whether an element is lifted alike for every window that holds it, so that windows may share work.
    separable: ClassVar[bool] = True

    @property
    @abstractmethod
    def state(self) -> tuple[Type, ...]: ...

    @abstractmethod
    def fold(self) -> Fold: ...

    @abstractmethod
    def finish(self, state: State, site: Site) -> Sequence[Value]:
        """One value per result."""

    @property
    def needs_spans(self) -> bool:
        return False

    @property
    def minds_nan(self) -> bool:
        """Whether the fold has a `merge_numbers`."""
        return False

    @property
    def unrolled_taps(self) -> int:
        """The most taps whose code is worth writing out."""
        return 64


@dataclass(frozen=True)
class Stage(Reducer):
    """One pass of a reducer over some of the axes. Between passes, its state waits in arrays."""

    reducer: Reducer
    resumes: bool
    finishes: bool

    @property
    def state(self) -> tuple[Type, ...]:
        return self.reducer.state

    @property
    def needs_spans(self) -> bool:
        return self.finishes and self.reducer.needs_spans

    @property
    def minds_nan(self) -> bool:
        return self.reducer.minds_nan

    def fold(self) -> Fold:
        fold = self.reducer.fold()
        if not self.resumes:
            return fold
        return fold._replace(lift=lambda element: tuple(map(element.load, range(len(self.state)))))

    def finish(self, state: State, site: Site) -> Sequence[Value]:
        return self.reducer.finish(state, site) if self.finishes else state
