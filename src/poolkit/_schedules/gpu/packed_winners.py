"""A 16-bit extreme and its tap in one register, so that one select merges them and one access moves them."""

from collections.abc import Sequence

from poolkit._frozen import frozen
from poolkit._kernels.extremes import ArgMinMax
from poolkit._kernels.reducer import Fold, OutputVector, Reducer, State, Wrapper, choose
from poolkit._lang import UINT32, Integer, Type, Value, as_type, bitcast, convert, unsigned
from poolkit._lang.nvptx import compares_halves, passes_or_is_nan

_HALF = unsigned(16)


def packed(reducer: Reducer) -> "PackedWinner | None":
    """Gives a reducer of the same results whose state is one word, if it is a 16-bit winner and its tap."""
    fits = [field.bits for field in reducer.state] == [_HALF.bits] * 2
    return (
        PackedWinner(reducer) if fits and isinstance(reducer, ArgMinMax) and not reducer.marks_empty else None
    )


@frozen
class PackedWinner(Wrapper):
    """Packs a 16-bit winner and its tap into one word.

    The element keeps its own bits in the lower half, so ties, zeros and NaNs compare as they always do.

    It is for threads of one lane. Two lanes do better with their elements in one register, and their taps in
    another.
    """

    reducer: ArgMinMax

    @property
    def state(self) -> tuple[Type, ...]:
        return (UINT32,)

    def fold(self) -> Fold:
        apart = self.reducer.fold()

        def merge(earlier: State, later: State) -> State:
            return choose(self._beats(self._unpacked(later)[0], self._unpacked(earlier)[0]), later, earlier)

        def offset_index(state: State, taps: Integer) -> State:
            return (state[0] + (as_type(taps, UINT32) << _HALF.bits),)

        return Fold(
            _word(apart.identity),
            lambda element: _word(apart.lift(element)),
            merge,
            offset_index=offset_index,
        )

    def finish(self, state: State, output: OutputVector) -> Sequence[Value]:
        return self.reducer.finish(self._unpacked(state), output)

    def _beats(self, later: Value, earlier: Value) -> Value:
        comparator = self.reducer.comparator
        if compares_halves(later.type):
            return passes_or_is_nan("gt" if comparator.largest else "lt", later, earlier)
        return comparator.beats(later, earlier)

    def _unpacked(self, state: State) -> State:
        halves = (convert(state[0], _HALF), convert(state[0] >> _HALF.bits, _HALF))
        return tuple(map(bitcast, halves, self.reducer.state))


def _word(state: State) -> State:
    key, tap = (convert(bitcast(field, _HALF), UINT32) for field in state)
    return (key | tap << _HALF.bits,)
