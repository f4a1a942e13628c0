"""Records what a function computes and decides from some integers, so that it need not be run again.

The function is given `Recorded` numbers. They do arithmetic as plain ones do, and note it. Anything else that
it learns about one, such as the outcome of a comparison, is noted as a decision. Other inputs that lead to
the same decisions would take the same path through the function, so the noted arithmetic gives its results.

That holds for a function that depends on nothing that changes, and never asks for a number's exact `type`.
Nor may it `sum` recorded floats, since Python adds plain ones more accurately from version 3.12 on.
`range`, `int`, `hash`, `math.gcd` and the like decide on a number's whole value. That is always right, but
other inputs then seldom take the same path.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

Function = Callable[[Any, Any], Any]
Label = TypeVar("Label")

# Appends `function(values[left], constant if right is None else values[right])` to the list of values.
Instruction = tuple[Function, int, int | None, Any]

# Past this many operations, redoing them would save little.
_LONGEST_RECORDING = 4096

# The right operands that leave an integer as it is. Every `sum` and `math.prod` starts with one.
_NEUTRAL: dict[Function, int] = {operator.add: 0, operator.sub: 0, operator.mul: 1, operator.floordiv: 1}


class Unrecordable(Exception):
    """The function did something with a `Recorded` number that cannot be noted."""


# Some instructions, the place of the value that says where to go on, and the next node by that value. The
# last node of a path has no place, and then its results and its label. Plain tuples unpack fastest.
Node = tuple[tuple[Instruction, ...], int | None, Any]


class Recording:
    """One run of a function, which is to be given the `inputs`."""

    def __init__(self, numbers: Sequence[int]) -> None:
        self.inputs: list[Any] = [Recorded(self, number, None, place) for place, number in enumerate(numbers)]
        self.decisions: list[tuple[Node, Any]] = []  # each with its outcome
        self._instructions: list[Instruction] = []  # since the last decision
        self._places = len(numbers)
        self._computed: dict[tuple[Any, ...], Recorded] = {}

    def compute(self, function: Function, left: "Recorded", right: Any) -> Any:
        """Gives `function(left, right)`. The same expression gives the same number, and is noted once."""
        if type(right) is type(left.value) is int and _NEUTRAL.get(function) == right:
            return left
        key = (function, id(left), type(right), id(right) if type(right) is Recorded else right)
        if (number := self._computed.get(key)) is None:
            if len(self._computed) == _LONGEST_RECORDING:
                raise Unrecordable("it takes too many operations")
            value = function(left.value, value_of(right))
            number = self._computed[key] = Recorded(self, value, (function, left, right), None)
        return number.value if number.is_decided else number

    def decide(self, number: "Recorded") -> Any:
        """Gives a number's plain value, on which the rest of the path may then depend."""
        if not number.is_decided:
            place = self._place_of(number)
            self.decisions.append(((tuple(self._instructions), place, {}), number.value))
            self._instructions, number.is_decided = [], True
        return number.value

    def finish(self, results: Sequence[Any], label: object) -> Node:
        sources = tuple(map(self._source_of, results))
        return tuple(self._instructions), None, (sources, label)

    def _source_of(self, number: Any) -> tuple[int | None, Any]:
        return (self._place_of(number), None) if type(number) is Recorded else (None, number)

    def _place_of(self, number: "Recorded") -> int:
        """Gives a number's place among the values. One that nothing asks for gets no instruction."""
        if number.recording is not self:
            raise Unrecordable("it kept a number of another run")
        if number.place is None:
            assert number.origin
            function, left, right = number.origin
            self._instructions.append((function, self._place_of(left), *self._source_of(right)))
            number.place, self._places = self._places, self._places + 1
        return number.place


class DecisionTree(Generic[Label]):
    """The recorded paths through one function."""

    def __init__(self) -> None:
        self._root: dict[Any, Node] = {}

    def add(self, recording: Recording, results: Sequence[Any], label: Label) -> None:
        """Keeps a recording's path, with the numbers that it gave and a label for all that take it."""
        leaf, outcomes, outcome = recording.finish(results, label), self._root, None
        for branch, next_outcome in recording.decisions:
            known = outcomes.setdefault(outcome, branch)
            if known[:2] != branch[:2]:
                raise Unrecordable("it went another way after the same decisions")
            outcomes, outcome = known[2], next_outcome
        outcomes.setdefault(outcome, leaf)

    def replay(self, numbers: Sequence[int]) -> tuple[list[Any], Label] | None:
        """Gives the results and the label for these inputs, or None if their path was not recorded."""
        values, node = list(numbers), self._root.get(None)
        while node is not None:
            instructions, place, onward = node
            for function, left, right, constant in instructions:
                values.append(function(values[left], constant if right is None else values[right]))
            if place is None:
                results, label = onward
                return _looked_up(results, values), label
            node = onward.get(values[place])
        return None


def _looked_up(results: Sequence[tuple[int | None, Any]], values: list[Any]) -> list[Any]:
    return [constant if place is None else values[place] for place, constant in results]


def apply(function: Function, left: Any, right: Any = None) -> Any:
    """Gives `function(left, right)`, and notes it as one instruction. The function must be pure."""
    if type(right) is Recorded and right.is_decided:
        right = right.value
    if type(left) is Recorded and not left.is_decided:
        return left.recording.compute(function, left, right)
    if type(right) is Recorded:
        return right.recording.compute(_swapped(function), right, value_of(left))
    return function(value_of(left), right)


def gcd(*numbers: int) -> int:
    """Acts like `math.gcd`, but records no decision on any of the numbers."""
    return _folded(math.gcd, numbers)


def greatest(*numbers: int) -> int:
    """Acts like `max`, but records no decision on which of the numbers it is."""
    return _folded(max, numbers)


def value_of(number: Any) -> Any:
    """Gives the plain value without a decision, so nothing that is recorded may depend on it."""
    return number.value if type(number) is Recorded else number


def _folded(function: Function, numbers: Sequence[int]) -> int:
    is_recorded = Recorded in map(type, numbers)
    return functools.reduce(functools.partial(apply, function) if is_recorded else function, numbers)


@functools.cache
def _swapped(function: Function) -> Function:
    commutes = function in (operator.add, operator.mul, math.gcd, max)
    return function if commutes else lambda right, left: function(left, right)


def _binary(function: Function) -> Function:
    def method(number: "Recorded", other: Any) -> Any:
        if type(other) in (int, Recorded, float, bool):
            return apply(function, number, other)
        return function(number.decided(), other)  # for a NumPy array, a list to repeat, and so on

    return method


def _both_ways(function: Function) -> tuple[Function, Function]:
    return _binary(function), _binary(_swapped(function))


def _comparison(function: Function) -> Function:
    compare = _binary(function)

    def method(number: "Recorded", other: Any) -> Any:
        outcome = compare(number, other)
        return outcome.decided() if type(outcome) is Recorded else outcome

    return method


def _unary(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def ignoring_right(left: Any, _: None) -> Any:
        return function(left)

    return lambda number: apply(ignoring_right, number)


def _deciding(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda number: function(number.decided())


class Recorded:
    """An integer or a float within a `Recording`.

    It is no subclass of `int`, since C code would read one's value without the recording noticing.
    """

    __slots__ = ("is_decided", "origin", "place", "recording", "value")

    def __init__(
        self,
        recording: Recording,
        value: Any,
        origin: tuple[Function, "Recorded", Any] | None,
        place: int | None,
    ) -> None:
        self.recording, self.value, self.origin, self.place = recording, value, origin, place
        self.is_decided = False

    def decided(self) -> Any:
        return self.recording.decide(self)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Makes `isinstance` treat this as the number that it stands for."""
        return type(self.value)

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    __add__, __radd__ = _both_ways(operator.add)
    __sub__, __rsub__ = _both_ways(operator.sub)
    __mul__, __rmul__ = _both_ways(operator.mul)
    __truediv__, __rtruediv__ = _both_ways(operator.truediv)
    __floordiv__, __rfloordiv__ = _both_ways(operator.floordiv)
    __mod__, __rmod__ = _both_ways(operator.mod)
    __pow__, __rpow__ = _both_ways(operator.pow)
    __lshift__, __rlshift__ = _both_ways(operator.lshift)
    __rshift__, __rrshift__ = _both_ways(operator.rshift)
    __and__, __rand__ = _both_ways(operator.and_)
    __or__, __ror__ = _both_ways(operator.or_)
    __lt__, __le__, __eq__ = map(_comparison, (operator.lt, operator.le, operator.eq))
    __gt__, __ge__, __ne__ = map(_comparison, (operator.gt, operator.ge, operator.ne))
    __neg__, __abs__ = _unary(operator.neg), _unary(abs)
    __floor__, __ceil__ = _unary(math.floor), _unary(math.ceil)
    bit_length, bit_count = map(_unary, (int.bit_length, int.bit_count))
    __index__, __int__, __float__ = _deciding(operator.index), _deciding(int), _deciding(float)
    __hash__, __repr__ = _deciding(hash), _deciding(repr)

    # NumPy's operators then defer to the ones above, and its functions refuse the number.
    __array_ufunc__ = None

    def __array__(self, *_: Any, **__: Any) -> Any:
        raise Unrecordable("it put a number into an array")
