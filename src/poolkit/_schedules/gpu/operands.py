"""How a GPU's threads reach a loop nest's arrays: in the widest aligned chunks, by 32-bit strides."""

import math
from collections.abc import Collection, Mapping, Sequence

from poolkit._kernels.stencil import Operand, Stencil
from poolkit._lang import INT32, Parameter
from poolkit._plan import stencils
from poolkit._plan.builder import alignment_of
from poolkit._plan.loop_nest import LoopNest
from poolkit._recording import gcd

# A thread's widest access, and the least that the caches move.
ACCESS_BYTES, SECTOR_BYTES = 16, 32


def element_size(nest: LoopNest) -> int:
    """Returns the size of an element of the unpooled array, which has most of the bytes."""
    return nest.arrays[-1 if nest.transposed else 0].type.size


def state_size(nest: LoopNest) -> int:
    return sum(field.size for field in nest.reducer.state)


def has_few_channels(nest: LoopNest) -> bool:
    """Whether a pixel is less than one access, and its channels still pack well along a row."""
    channels = nest.dimensions[-1].results
    return channels * element_size(nest) < ACCESS_BYTES and (channels <= 4 or channels % 2 == 0)


def allows_wide_access(nest: LoopNest) -> bool:
    """Whether threads that each take a few channels or pixels of the unpooled array use whole sectors."""
    unpooled, along_row = len(nest.arrays) - 1 if nest.transposed else 0, has_few_channels(nest)
    length = math.prod(nest.extent(each, unpooled) for each in nest.dimensions[-1 - along_row :])
    chunk = operand(nest, unpooled, ACCESS_BYTES, along_row=along_row).chunk
    least = 2 * SECTOR_BYTES if along_row else ACCESS_BYTES
    is_wide = chunk > 1 and 2 * chunk * element_size(nest) >= ACCESS_BYTES
    return is_wide and length * element_size(nest) >= least


def channel_lanes(nest: LoopNest, most: int) -> int:
    """Returns how many channels a thread takes: a power of two that divides them, up to one access."""
    widest = min(ACCESS_BYTES // element_size(nest), max(most, 1))
    return gcd(nest.dimensions[-1].results, 1 << (widest.bit_length() - 1))


def operand(nest: LoopNest, number: int, elements: int, *, along_row: bool) -> Operand:
    """Describes an array for threads whose accesses start at multiples of `elements`."""
    array = nest.arrays[number]
    if not stencils.is_dense(nest, number, along_row=along_row):
        return stencils.strided_operand(nest, number, along_row=along_row)
    inner, size = 2 if along_row else 1, array.type.size
    length = math.prod(nest.extent(dimension, number) for dimension in nest.dimensions[-inner:])
    strides = [each.strides[number] for each in nest.dimensions[:-inner] if nest.extent(each, number) > 1]
    alignment = alignment_of(array.alignment, elements * size, length * size, *strides)
    return Operand(array.type, True, alignment // size)


def make_stencil(
    nest: LoopNest, rolled: Collection[int], tiles: Mapping[int, int], operands: Sequence[Operand]
) -> Stencil:
    stencil = stencils.make_stencil(nest, rolled, tiles, operands, nest.result_count)

    def narrowed(stride: Parameter) -> Parameter:
        return Parameter(stride.argument, INT32) if abs(stride.argument) < 2**31 else stride

    return stencil._replace(
        axes=tuple(axis._replace(strides=tuple(map(narrowed, axis.strides))) for axis in stencil.axes)
    )
