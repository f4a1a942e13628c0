"""How a CPU's stencil reaches its arrays: in what vectors and tiles, and with what prefetches and stores."""

import math

from poolkit._geometry import ceil_divide, dense_strides
from poolkit._kernels.prefetch import LONE_PREFETCH_BYTES, PREFETCH_BYTES
from poolkit._kernels.row_view import power_of_two_within
from poolkit._kernels.stencil import Operand, Stencil
from poolkit._lang import Isa, Parameter
from poolkit._plan import stencils
from poolkit._plan.builder import PlanBuilder, View
from poolkit._plan.loop_nest import LoopNest
from poolkit._plan.nontemporal import nontemporal_bytes, wants_nontemporal
from poolkit._plan.schedule import require
from poolkit._recording import gcd

# Where each lane is an instruction of its own, more lanes only lengthen the code.
STRIDED_LANES = 8

# Up to this many elements apart, loading the gaps too and shuffling is quicker than a load for each lane.
_MOST_SPACING = 4

# The most that a loop over taps keeps in registers.
REGISTER_BYTES = 512

# The most results of a tile along one axis. More share more loads, and take more registers.
TILE_DEPTH = 4

# Rows this long are streams of their own to the hardware's prefetcher.
_STREAM_BYTES = 16 << 10

# What is prefetched from further ahead could leave the second-level cache before its turn.
_MOST_AHEAD = 128 << 10


def state_lanes(isa: Isa, nest: LoopNest) -> int:
    """Returns how many of the reducer's states a vector holds, going by their widest field."""
    return max(isa.vector_bytes // max(element.size for element in nest.reducer.state), 1)


def are_few(channels: int, lanes: int) -> bool:
    """Whether the channels are few enough to lay lanes along the row.

    More would fill most of a vector by themselves.
    """
    return channels < lanes and (lanes % channels == 0 or 2 * channels < lanes or channels == 3)


def row_lanes(isa: Isa, nest: LoopNest) -> int:
    """Returns `state_lanes` for a schedule with lanes along the row, or declines if the channels are many."""
    lanes = state_lanes(isa, nest)
    require(are_few(nest.dimensions[-1].results, lanes), "the channels fill a vector by themselves")
    return lanes


def filling_pixels(lanes: int, channels: int) -> int:
    """Returns the fewest pixels that fill whole vectors, unless that takes more than three vectors."""
    return min(lanes // gcd(lanes, channels), power_of_two_within(max(3 * lanes // channels, 1)))


def _spacing(nest: LoopNest, number: int, *, along_row: bool) -> tuple[int, int] | None:
    """Returns a source's strides along and across the row, in elements.

    It is None unless they are short enough to shuffle away.
    """
    *_, row, channels = nest.dimensions
    size = nest.arrays[number].type.size
    along = row.strides[number] if along_row and row.sources > 1 else 0
    across = channels.strides[number] if channels.sources > 1 else 0
    is_close = max(abs(along) / channels.sources, abs(across)) <= _MOST_SPACING * size
    is_whole = along % size == across % size == 0
    return (along // size, across // size) if number < nest.sources and is_close and is_whole else None


def loads_per_vector(nest: LoopNest, *, along_row: bool) -> int:
    """Returns how many vectors are loaded and shuffled to make one, for the most widely spaced source."""
    spacings = [_spacing(nest, number, along_row=along_row) or (1, 1) for number in range(nest.sources)]
    channels = nest.dimensions[-1].sources
    return max(max(ceil_divide(abs(along), channels), abs(across), 1) for along, across in spacings)


def is_packed(array: View) -> bool:
    """Whether an array's elements follow one another without gaps, in the order of its axes."""
    steps = dense_strides(array.shape, range(len(array.shape)), array.type.size)
    return all(
        extent == 1 or stride == step
        for extent, stride, step in zip(array.shape, array.strides, steps, strict=True)
    )


def is_strided(nest: LoopNest, *, along_row: bool) -> bool:
    """Whether some array's lanes must be accessed one by one."""
    return not all(
        stencils.is_dense(nest, array, along_row=along_row)
        or stencils.is_uniform(nest, array, along_row=along_row)
        or _spacing(nest, array, along_row=along_row)
        for array in range(len(nest.arrays))
    )


def operand_of(isa: Isa, nest: LoopNest, number: int, *, along_row: bool, ahead: int | None) -> Operand:
    """Describes an array to a stencil.

    Each access prefetches `ahead` bytes or, for None, each tile prefetches its rows.
    """
    element = nest.arrays[number].type
    chunk = max(isa.vector_bytes // element.size, 1)
    if not stencils.is_dense(nest, number, along_row=along_row):
        strided = stencils.strided_operand(nest, number, along_row=along_row)
        spacing = _spacing(nest, number, along_row=along_row)
        return strided._replace(chunk=chunk, spacing=spacing) if spacing and strided.chunk else strided
    *_, row, channels = nest.dimensions
    interleaves = along_row and nest.transposed and row.reduced and row.reduced.window.stride > 1
    if interleaves and number >= nest.sources and channels.results == 1 and isa.vector_bytes == 32:
        chunk //= 2  # AVX2 interleaves within the halves of a register, and is slow to join them.
    operand = Operand(element, True, chunk)
    if ahead:
        return operand._replace(prefetch=Parameter(ahead))
    *_, above, inner = nest.dimensions[: -1 if along_row else None]
    adjacent = above.strides[number] == nest.extent(inner, number) * inner.strides[number] < _STREAM_BYTES
    return operand._replace(prefetch="adjacent rows" if adjacent else "each row")


def _prefetch_distance(nest: LoopNest, number: int, rolled: set[int], *, along_row: bool) -> int:
    if along_row and len(nest.dimensions) - 2 in rolled:
        return LONE_PREFETCH_BYTES
    # A loop that goes down long rows comes back for the next part of each, and not for the next page.
    row = math.prod(nest.extent(each, number) for each in nest.dimensions[-2 if along_row else -1 :])
    return REGISTER_BYTES if row * nest.arrays[number].type.size > 2 * REGISTER_BYTES else PREFETCH_BYTES


def _tiles(nest: LoopNest, rolled: set[int], *, along_row: bool, dense: bool) -> dict[int, int]:
    """Returns a tile's length along each axis where neighbouring windows can share loads and merges."""
    one_vector = dense and (nest.dimensions[-1].results == 1 or not along_row)
    if (
        not nest.traits.separable
        and nest.transposed
        and any(each.window.dilation > 1 for each in nest.reduced)
    ):
        return {}  # It would share only some loads, which no register could keep for so long.
    tiles = stencils.shared_rows(nest, rolled, TILE_DEPTH if one_vector else 2)
    above, row = len(nest.dimensions) - 3, nest.dimensions[-2].reduced
    if not one_vector or rolled or not nest.traits.splittable:
        return tiles
    if along_row and not (tiles or nest.transposed) and (pooled := nest.dimensions[above].reduced):
        return {above: min(2, pooled.windows)} if pooled.window.size > pooled.window.stride else {}
    if not along_row and row and row.window.stride == row.window.dilation == 1:
        tiles[above + 1] = stencils.tile_depth(nest, above + 1, TILE_DEPTH)
    return tiles


def make_stencil(
    isa: Isa, nest: LoopNest, rolled: set[int], *, along_row: bool, ahead: int = 0, depth: int = TILE_DEPTH
) -> Stencil:
    """Builds a CPU's stencil for lanes `along_row`, or else across channels."""
    operands = []
    for number in range(len(nest.arrays)):
        distance = ahead or _prefetch_distance(nest, number, rolled, along_row=along_row)
        operands.append(
            operand_of(isa, nest, number, along_row=along_row, ahead=distance if rolled else None)
        )
    tiles = _tiles(nest, rolled, along_row=along_row, dense=all(each.dense for each in operands))
    return stencils.make_stencil(
        nest, rolled, {axis: min(tile, depth) for axis, tile in tiles.items()}, operands
    )


def prefetching_next_tile(nest: LoopNest, stencil: Stencil) -> Stencil:
    """Makes a tile whose rows are read in alternation prefetch the next tile.

    A shorter distance would fall in a row that it is already reading.
    """
    operands, rows = list(stencil.operands), stencil.axes[-3].tile
    for number, operand in enumerate(operands[: nest.sources]):
        if isinstance(operand.prefetch, Parameter) and rows > 1:
            ahead = min(rows * nest.dimensions[-3].strides[number], _MOST_AHEAD)
            operands[number] = operand._replace(prefetch=Parameter(max(ahead, LONE_PREFETCH_BYTES)))
    return stencil._replace(operands=tuple(operands))


def with_nontemporal_stores(
    plan: PlanBuilder, nest: LoopNest, stencil: Stencil, elements: int, *, along_row: bool
) -> Stencil | None:
    """Makes a stencil write its first result past the caches.

    Returns None unless that pays, and aligned vectors of `elements` tile the result.
    """
    number, vector_axis = nest.sources, -2 if along_row else -1
    if not wants_nontemporal(plan, nest.arrays[:number], nest.arrays[number]):
        return None
    operand, length = (
        stencil.operands[number],
        math.prod(each.results for each in nest.dimensions[vector_axis:]),
    )
    strides = [each.strides[number] for each in nest.dimensions[:vector_axis] if each.results > 1]
    width = nontemporal_bytes(elements * operand.type.size, *strides)
    if not (operand.dense and width and length % elements == 0):
        return None
    operands = list(stencil.operands)
    chunk = min(operand.chunk, width // operand.type.size)
    operands[number] = Operand(operand.type, True, chunk, nontemporal=True)
    return stencil._replace(operands=tuple(operands))
