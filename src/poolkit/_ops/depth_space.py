"""Moves of blocks from the channel axis to the spatial axes, or back, as copies between two views."""

from collections.abc import Sequence
from typing import Self

from poolkit._arrays import TensorMeta
from poolkit._geometry import Order, Shape, Strided, product, with_extents
from poolkit._lang import unsigned
from poolkit._ops.base import Operation, operation, shifted
from poolkit._ops.checks import check_axes, check_range
from poolkit._ops.equivalents import Arrays, WindowAlgebra
from poolkit._plan.builder import PlanBuilder, View
from poolkit._schedules import permute

# The lanes of NCHW_VECT_C.
PACKED_CHANNELS = 4

_BYTE = unsigned(8)


@operation("move")
class DepthSpace(Operation):
    to_space: bool
    channel_axis: int
    axes: tuple[int, ...]
    blocks: Shape
    blocks_first: bool  # DCR; otherwise CRD
    packed: bool  # NCHW_VECT_C
    order: Order

    @property
    def coupled_axes(self) -> tuple[int, ...]:
        return (self.channel_axis, *self.axes, *[len(self.order) - 1] * self.packed)

    def check(self, inputs: Sequence[TensorMeta], block: str = "block") -> None:
        """Checks the input. `block` is the name by which errors call the block."""
        name, shape, _ = inputs[0]
        check_axes(shape, self.axes, self.order, self.blocks)
        if self.channel_axis in self.axes or self.channel_axis not in self.order:
            raise ValueError(f"channel_axis is {self.channel_axis}; name an axis that is not spatial")
        last = len(shape) - 1
        if self.packed and (self.channel_axis, *self.axes, shape[-1]) != (
            last - 3,
            last - 2,
            last - 1,
            PACKED_CHANNELS,
        ):
            raise ValueError(f"{name} has shape {shape}; packed axes must end in C/4, H, W, 4")
        check_range(block, *self.blocks, product(self.blocks), least=1)
        for rank, axis in enumerate(self.axes):
            if not self.to_space and shape[axis] % self.blocks[rank] != 0:
                raise ValueError(
                    f"{block} {self.blocks[rank]} does not divide axis {axis} of length {shape[axis]}; "
                    f"crop or pad {name} to a multiple of it"
                )
        if self.to_space and shape[self.channel_axis] % product(self.blocks) != 0:
            lanes = PACKED_CHANNELS if self.packed else 1
            raise ValueError(
                f"{block} {self.blocks} needs a multiple of {product(self.blocks) * lanes} channels, but "
                f"{name} has {shape[self.channel_axis] * lanes}; change the {block} or the channels"
            )

    def result_shape(self, shapes: Sequence[Shape]) -> Shape:
        shape = list(shapes[0])
        for rank, axis in enumerate(self.axes):
            grows, shrinks = (axis, self.channel_axis) if self.to_space else (self.channel_axis, axis)
            shape[grows] = shape[grows] * self.blocks[rank]
            shape[shrinks] = shape[shrinks] // self.blocks[rank]
        return tuple(shape)

    def batched(self) -> Self:
        order = (0, *shifted(self.order))
        return self.replace(channel_axis=self.channel_axis + 1, axes=shifted(self.axes), order=order)

    def linearized(self) -> Operation:
        return self

    def transpose(self, shape: Shape, dtype: str) -> Operation:
        return self.replace(to_space=not self.to_space)

    def equivalent(self, xp: WindowAlgebra, inputs: Arrays) -> Arrays:
        (x,), channel, moveaxis = inputs, self.channel_axis, xp.namespace.moveaxis
        shapes = [x.shape, self.result_shape([x.shape])]
        if self.packed:
            shapes = [with_extents(each[:-1], [channel], [each[channel] * each[-1]]) for each in shapes]
            x = moveaxis(x, -1, channel + 1).reshape(shapes[0])
        space, depth = shapes[::-1] if self.to_space else shapes

        # Both arrays are the same digits in another order: a block's offset is named (axis, 1).
        extents = {(axis, 0): (space if axis == channel else depth)[axis] for axis in range(x.ndim)}
        offsets = {(axis, 1): block for axis, block in zip(self.axes, self.blocks, strict=True)}
        place = channel + (not self.blocks_first)
        in_depth, in_space = (
            [*list(extents)[:place], *offsets, *list(extents)[place:]],
            sorted(extents | offsets),
        )
        source, target = (in_depth, in_space) if self.to_space else (in_space, in_depth)
        digits = x.reshape([(extents | offsets)[digit] for digit in source])
        y = digits.transpose([source.index(digit) for digit in target]).reshape(shapes[1])
        if self.packed:
            y = moveaxis(y.reshape(*y.shape[:channel], -1, PACKED_CHANNELS, *y.shape[-2:]), channel + 1, -1)
        return [y]

    def schedule(self, plan: PlanBuilder) -> None:
        direction = -1 if self.to_space else 1
        space, depth = [_as_bytes(plan, number) for number in (0, 1)][::direction]
        copies = [(self._dims(space, depth), space, depth)]
        if not copies[0][0]:
            # Blocks straddle the packed channels, so these are first brought next to the rest.
            plain = plan.temporary(_BYTE, depth.shape, (0, 2, 3, 1, 4, 5))
            repacking = list(map(Strided, depth.shape, zip(plain.strides, depth.strides, strict=True)))
            copies = [(self._dims(space, plain), space, plain), (repacking, plain, depth)]
        for dims, *arrays in copies[::direction]:
            directed = [Strided(extent, strides[::direction]) for extent, strides in dims]
            # The order of the pixels' memory leaves the fewest streams.
            permute.schedule(plan, directed, arrays[::direction], ordering=int(self.to_space))

    def _dims(self, space: View, depth: View) -> list[Strided]:
        """Returns the axes of a view that both arrays share, with their strides in each.

        The list is empty if there is no such view.
        """
        blocks = dict(zip(self.axes, self.blocks, strict=True))
        channel_axes = [self.channel_axis, *[len(space.shape) - 2] * self.packed]
        dims = [
            Strided(depth.shape[axis], (space.strides[axis] * blocks.get(axis, 1), depth.strides[axis]))
            for axis in range(len(space.shape))
            if axis not in channel_axes
        ]
        channel = [(space.shape[axis], space.strides[axis]) for axis in channel_axes]
        within = [(block, space.strides[axis]) for axis, block in blocks.items()]
        # The digits of a channel's number in `depth`, laid over its one or two axes from the last.
        digits = [*within, *channel] if self.blocks_first else [*channel, *within]
        stride = depth.strides[self.channel_axis]
        if self.packed:
            lane, room = depth.strides[channel_axes[1]], PACKED_CHANNELS
            if stride == lane * room or depth.shape[self.channel_axis] == 1:
                stride, room = lane, 1
            while room > 1:
                extent, step = digits.pop()
                taken = min(extent, room)
                if max(extent, room) % taken:
                    return []
                dims.append(Strided(taken, (step, lane)))
                digits += [(extent // taken, step * taken)] if extent > taken else []
                lane, room = lane * taken, room // taken
        for extent, step in reversed(digits):
            dims.append(Strided(extent, (step, stride)))
            stride *= extent
        return dims


def _as_bytes(plan: PlanBuilder, number: int) -> View:
    array = plan.array(number, _BYTE)
    return array._replace(shape=(*array.shape, plan.layouts[number].itemsize), strides=(*array.strides, 1))
