"""Block moves, as copies between two views of one shape."""

import math
import operator
from collections.abc import Sequence
from typing import NamedTuple

from poolkit._geometry import ceil_divide
from poolkit._kernels.schedules.permute import Permute, Side
from poolkit._kernels.strips import power_of_two_within
from poolkit._lang import unsigned
from poolkit._plan.draft import Array, Draft, Parameters, alignment_of, position_type
from poolkit._plan.streaming import is_worth_streaming, streamed_bytes
from poolkit._problem import PACKED_CHANNELS, Move

_BYTE = unsigned(8)

# A tile should stay in registers.
_TILE_VECTORS = 16


class Digit(NamedTuple):
    """One axis of the common view, with its strides in the array of pixels and in the array of channels."""

    extent: int
    space: int
    depth: int = 0


def plan(draft: Draft, move: Move) -> None:
    source, result = (_as_bytes(draft, number) for number in (0, 1))
    space, depth = (result, source) if move.to_space else (source, result)
    digits = _digits(move, space, depth)
    if digits is not None:
        return _copy(draft, digits, space, depth, to_space=move.to_space)
    # Blocks straddle the packed channels, so these are first brought next to the rest.
    plain = draft.temporary(_BYTE, depth.shape, (0, 2, 3, 1, 4, 5))
    repacking = [Digit(*axis) for axis in zip(depth.shape, plain.strides, depth.strides, strict=True)]
    steps = [(repacking, plain, depth), (_digits(move, space, plain) or [], space, plain)]
    for step in steps if move.to_space else reversed(steps):
        _copy(draft, *step, to_space=move.to_space)
    return None


def _as_bytes(draft: Draft, number: int) -> Array:
    array = draft.array(number, _BYTE)
    return array._replace(shape=(*array.shape, draft.layouts[number].itemsize), strides=(*array.strides, 1))


def _digits(move: Move, space: Array, depth: Array) -> list[Digit] | None:
    blocks = dict(zip(move.axes, move.blocks, strict=True))
    lane_axis = len(space.shape) - 2 if move.packed else None
    kept = [
        Digit(depth.shape[axis], space.strides[axis] * blocks.get(axis, 1), depth.strides[axis])
        for axis in range(len(space.shape))
        if axis not in (move.channel_axis, lane_axis)
    ]
    channel_axes = [move.channel_axis, *([lane_axis] if lane_axis else [])]
    channel = [Digit(space.shape[axis], space.strides[axis]) for axis in channel_axes]
    within = [Digit(block, space.strides[axis]) for axis, block in blocks.items()]
    # The digits of a channel's number in `depth`, laid over its one or two axes from the last.
    pending = [*within, *channel] if move.blocks_first else [*channel, *within]
    stride = depth.strides[move.channel_axis]
    if lane_axis:
        lane, room = depth.strides[lane_axis], PACKED_CHANNELS
        if stride == lane * room or depth.shape[move.channel_axis] == 1:
            stride, room = lane, 1
        while room > 1:
            extent, step, _ = pending.pop()
            taken = min(extent, room)
            if max(extent, room) % taken:
                return None
            kept.append(Digit(taken, step, lane))
            pending += [Digit(extent // taken, step * taken)] if extent > taken else []
            lane, room = lane * taken, room // taken
    for digit in reversed(pending):
        kept.append(digit._replace(depth=stride))
        stride *= digit.extent
    return kept


def _merged(digits: Sequence[Digit]) -> list[Digit]:
    """In the order of the pixels' memory, which leaves the fewest streams. The last is a run of bytes."""
    kept = [Digit(1, 1, 1)]
    for digit in sorted((digit for digit in digits if digit.extent > 1), key=lambda digit: abs(digit.space)):
        extent, space, depth = kept[0]
        if (digit.space, digit.depth) == (space * extent, depth * extent):
            kept[0] = Digit(extent * digit.extent, space, depth)
        else:
            kept.insert(0, digit)
    return kept


def _copy(draft: Draft, digits: Sequence[Digit], space: Array, depth: Array, *, to_space: bool) -> None:
    is_gpu = draft.target.is_gpu
    *outer, common = _merged(digits)
    offsets = [space.alignment, depth.alignment, *(stride for digit in outer for stride in digit[1:])]
    size = math.gcd(8, common.extent, *(offsets if is_gpu else []))
    axes = [*outer, Digit(common.extent // size, size, size)]
    extents = [axis.extent for axis in axes]
    sides = [(depth, [axis.depth for axis in axes]), (space, [axis.space for axis in axes])]
    arrays, strides = zip(*(sides if to_space else reversed(sides)), strict=True)
    chains = [_consecutive(extents, side, size) for side in strides]

    lanes = draft.target.dialect.vector_bytes // size
    while math.prod(tile := _tile(extents, chains, lanes, exact=is_gpu)) > _TILE_VECTORS * lanes:
        lanes //= 2
    stepped = [axis for axis, extent in enumerate(extents) if tile[axis] < extent] or [0]

    def side(array: Array, own: Sequence[int], chain: Sequence[int]) -> Side:
        partial = [place for place, axis in enumerate(chain) if tile[axis] < extents[axis]]
        run = chain[: partial[0] + 1] if partial else chain
        length = math.prod(tile[axis] for axis in run)
        chunk = power_of_two_within(min(length, lanes))
        if is_gpu:
            steps = [own[axis] for axis in range(len(own)) if axis not in run and extents[axis] > 1]
            chunk = min(chunk, alignment_of(array.alignment, length * size, *steps) // size)
        return Side(tuple(reversed(run)), chunk)

    grid = [ceil_divide(extents[axis], tile[axis]) for axis in stepped]
    parameters: Parameters = {("last", axis): extent - tile[axis] for axis, extent in enumerate(extents)}
    for operand, own in enumerate(strides):
        parameters |= {("stride", operand, axis): stride for axis, stride in enumerate(own)}
    source, result = map(side, arrays, strides, chains)
    if is_worth_streaming(draft, arrays[:1], arrays[1]) and not any(map(operator.mod, extents, tile)):
        steps = [
            strides[1][axis] for axis in range(len(tile)) if axis not in result.run and extents[axis] > 1
        ]
        if (
            streamed_bytes(size * result.chunk, size * math.prod(tile[axis] for axis in result.run), *steps)
            == size * result.chunk
        ):
            result = result._replace(streams=True)
    position = position_type(*extents, math.prod(grid))
    draft.launch(
        Permute(unsigned(8 * size), position, tuple(tile), tuple(stepped), (source, result)),
        arrays,
        parameters,
        grid,
    )


def _consecutive(extents: Sequence[int], strides: Sequence[int], size: int) -> list[int]:
    """The axes, from the innermost, along which elements follow each other without a gap."""
    chain = []
    for axis in sorted(range(len(extents)), key=lambda axis: strides[axis]):
        if extents[axis] > 1 and strides[axis] == size:
            chain.append(axis)
            size *= extents[axis]
    return chain


def _tile(extents: Sequence[int], chains: Sequence[Sequence[int]], lanes: int, *, exact: bool) -> list[int]:
    """The least that fills whole vectors on both sides. An `exact` tile divides the shape."""
    tile = [1] * len(extents)
    for chain in chains:
        length = 1
        for axis in chain:
            extent, wanted = extents[axis], lanes // math.gcd(length, lanes)
            whole = extent <= wanted or (extent < 4 and wanted > 1)
            tile[axis] = max(tile[axis], extent if whole else math.gcd(extent, wanted) if exact else wanted)
            length *= extent
            if tile[axis] < extent or length >= 2 * lanes:
                break
    return tile
