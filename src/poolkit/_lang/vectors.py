"""Shuffles, gathers and tests of a vector's lanes."""

from collections.abc import Sequence

from poolkit._lang.builder import current, isa, padded
from poolkit._lang.types import INT64, MASK, Type, unsigned
from poolkit._lang.values import Value, cast, constant, instruction, intrinsic, splat

# A vector and one of its lanes.
Lane = tuple[Value, int]


def lane_numbers(element: Type, count: int, *, repeat: int = 1, step: int = 1) -> Value:
    """Returns the vector 0, step, 2 * step, ..., with `count` numbers, each `repeat` times."""
    return constant(element, [lane // repeat * step for lane in range(count * repeat)])


def shuffle(first: Value, picks: Sequence[int | None], second: Value | None = None) -> Value:
    """Picks lanes from `first` followed by `second`, which has as many. None leaves a lane undefined."""
    if second is None and list(picks) == list(range(first.lanes)):
        return first
    other = f"{first.llvm_type} poison" if second is None else _as_vector(second)
    if first.lanes == 1 and second is None:
        other = f"<1 x {first.llvm_type}> poison"
    if len(picks) == 1:
        source, lane = divmod(picks[0] or 0, first.lanes)
        return instruction(
            first.type, 1, f"extractelement {other if source else _as_vector(first)}, i32 {lane}"
        )
    spare = padded(first.lanes) - first.lanes
    places = ["poison" if pick is None else pick + spare * (pick >= first.lanes) for pick in picks]
    mask = ", ".join(f"i32 {place}" for place in places + ["poison"] * (padded(len(picks)) - len(picks)))
    return instruction(
        first.type,
        len(picks),
        f"shufflevector {_as_vector(first)}, {other}, <{padded(len(picks))} x i32> <{mask}>",
    )


def look_up(table: Value, places: Value) -> Value:
    """Reads a table's lane at each place.

    A register of them takes AVX-512 one instruction, and AVX2 a few.
    """
    parts = []
    for first in range(0, places.lanes, table.lanes):
        own = shuffle(places, [min(first + lane, places.lanes - 1) for lane in range(table.lanes)])
        found = [f"extractelement {table}, {shuffle(own, [lane])}" for lane in range(own.lanes)]
        parts.append(gather_lanes([(instruction(table.type, 1, each), 0) for each in found]))
    return gather_lanes([(part, lane) for part in parts for lane in range(part.lanes)][: places.lanes])


def any_lane(mask: Value) -> Value:
    lanes = padded(mask.lanes)
    if lanes == 1:
        return mask
    whole = shuffle(mask, [min(lane, mask.lanes - 1) for lane in range(lanes)])
    return instruction(MASK, 1, f"icmp ne i{lanes} {current().pure(f'bitcast {whole} to i{lanes}')}, 0")


def count_lanes(mask: Value) -> Value:
    """Counts the true lanes, as an int64. The mask must have a power of two of lanes, and at least 8."""
    bits = instruction(unsigned(mask.lanes), 1, f"bitcast {mask} to i{mask.lanes}")
    return intrinsic("ctpop", cast("zext", bits, INT64))


def opaque_splat(scalar: Value, lanes: int, *, stays: bool = False) -> Value:
    """Broadcasts a scalar on x86, so that the optimiser cannot tell that the lanes are equal.

    With `stays`, it is not hoisted out of its loop.
    """
    short = splat(scalar, 16 // scalar.type.size)
    kind, traits = ("sideeffect", "") if stays else ("", "nounwind willreturn memory(none)")
    hidden = instruction(
        short.type, short.lanes, f'call {short.llvm_type} asm {kind} "", "=v,0"({short}) {traits}'
    )
    return shuffle(hidden, [lane % short.lanes for lane in range(lanes)])


def _as_vector(value: Value) -> str:
    if value.lanes > 1:
        return str(value)
    spelled = f"<1 x {value.llvm_type}>"
    return f"{spelled} {instruction(value.type, 1, f'insertelement {spelled} poison, {value}, i32 0').text}"


def gather_lanes(lanes: Sequence[Lane]) -> Value:
    """Builds a vector of the given lanes, which may come from any number of vectors and scalars."""
    if all(source is lanes[0][0] and lane == place for place, (source, lane) in enumerate(lanes)):
        return shuffle(lanes[0][0], range(len(lanes)))
    register = max(isa().vector_bytes // max(lanes[0][0].type.size, 1), 1)
    parts = [_fill_register(lanes[start : start + register]) for start in range(0, len(lanes), register)]
    while len(parts) > 1:
        parts = [_concatenate(*parts[start : start + 2]) for start in range(0, len(parts), 2)]
    return parts[0]


def _concatenate(first: Value, second: Value | None = None) -> Value:
    if second is None:
        return first
    return shuffle(first, range(first.lanes + second.lanes), _lengthened(second, first.lanes))


def _lengthened(value: Value, lanes: int) -> Value:
    return shuffle(value, [lane if lane < value.lanes else None for lane in range(lanes)])


def _fill_register(lanes: Sequence[Lane]) -> Value:
    if len(lanes) == 1:
        return shuffle(lanes[0][0], [lanes[0][1]])
    vectors = list({source.text: source for source, _ in lanes if source.lanes > 1}.values())
    result = _blend(lanes, vectors) if vectors else Value(lanes[0][0].type, len(lanes), "poison")
    for place, (source, _) in enumerate(lanes):
        if source.lanes == 1:
            result = instruction(result.type, result.lanes, f"insertelement {result}, {source}, i32 {place}")
    return result


def _blend(lanes: Sequence[Lane], sources: Sequence[Value]) -> Value:
    """Moves the lanes that come from `sources` to their final places, by a tree of two-input shuffles."""
    if len(sources) > 2:
        middle = (len(sources) + 1) // 2
        earlier = {source.text for source in sources[:middle]}
        later = {source.text for source in sources[middle:]}
        picks = [
            place if source.text in earlier else place + len(lanes) if source.text in later else None
            for place, (source, _) in enumerate(lanes)
        ]
        return shuffle(_blend(lanes, sources[:middle]), picks, _blend(lanes, sources[middle:]))
    width = max(source.lanes for source in sources)
    starts = {source.text: number * width for number, source in enumerate(sources)}
    picks = [starts[source.text] + lane if source.text in starts else None for source, lane in lanes]
    first, *rest = (_lengthened(source, width) for source in sources)
    return shuffle(first, picks, *rest)
