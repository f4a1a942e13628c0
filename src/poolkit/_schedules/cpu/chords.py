"""Footprints and weights on a CPU: chooses the stages, tiles and vectors of `_kernels/ring.py`."""

from poolkit._geometry import ceil_divide
from poolkit._kernels.grid import Grid
from poolkit._kernels.prefetch import PREFETCH_BYTES
from poolkit._kernels.ring import Chords, RingAxis, Vectors
from poolkit._kernels.row_view import power_of_two_within
from poolkit._lang import CACHE_LINE, INT64, Isa, Parameter, unsigned
from poolkit._plan.builder import PlanBuilder
from poolkit._plan.footprints import Stage, nested_stages, stages
from poolkit._plan.loop_nest import AxisWindows, Dimension, LoopNest
from poolkit._plan.schedule import Declined, prefer, require, schedule
from poolkit._schedules.cpu import operands
from poolkit._schedules.cpu.lines import SHUFFLED_STRIDE
from poolkit._schedules.cpu.ring_layout import RingLayout, window_of

# A stage merges this many registers of states at once, so that they share the overhead of the loop over
# terms.
_REGISTERS = 8

# Each thread needs a ring. There are at most this many, and together they take no more than the source does,
# or than this many bytes.
_MOST_RINGS, _LEAST_ROOM = 64, 1 << 20

# The most lines that chords gain from.
_MOST_LINES = 12

# Nested stages keep only the source in the ring, and so are the quicker with up to this many times the terms.
# A ring of few lines is small enough as it is.
_NESTED_TERMS, _FEW_LINES = 1.2, 2

# With fewer merges for each element, there is too little to share.
_LEAST_OVERLAP = 3


@schedule("Chords", "separable", reads_boundaries=True, takes_footprints=True)
def chords(plan: PlanBuilder, nest: LoopNest) -> None:
    require(nest.footprint and nest.reduced, "the window is a plain box, or a single tap")
    require(nest.footprint and nest.footprint.count(nest.taps), "no tap has a weight")
    is_spread = nest.transposed and any(each.window.stride > 1 for each in nest.reduced)
    require(not (is_spread or nest.traits.has_scale), "it takes backward passes only at stride 1")
    prefer(nest, nest.overlap >= _LEAST_OVERLAP, "the windows overlap too little")
    nest, batches = _arranged(nest, operands.state_lanes(plan.isa, nest))
    forward = _as_forward(nest) if nest.transposed else nest
    vectors, room = _vectors(plan.isa, forward), max(nest.arrays[0].size, _LEAST_ROOM)
    ring = _ring_within(room, nest, forward.dimensions[batches:], vectors)

    tiles = [1] * batches + ring.tiles
    grid = Grid.of(
        [ceil_divide(each.results, tile) for each, tile in zip(forward.dimensions, tiles, strict=False)]
    )
    terms = sum(len(stage.lines) for stage in ring.program)
    ring_bytes = ring.bytes + terms * INT64.size + CACHE_LINE
    rings = min(grid.units.argument, _MOST_RINGS, max(room // ring_bytes, 1))
    scratch = plan.temporary(unsigned(8), [rings * ring_bytes])
    # A tile's rows are short, so each load prefetches the same place some rows on.
    rows_ahead = ceil_divide(PREFETCH_BYTES, ring.extents[-2] * nest.arrays[0].type.size)
    ahead = rows_ahead * forward.dimensions[-3].strides[0] or CACHE_LINE
    stencil = operands.make_stencil(plan.isa, forward, set(forward.windows), along_row=True, ahead=ahead)
    axes = tuple(
        RingAxis(*map(Parameter, (tile, window.stride, window.before, window.span, pitch)))
        for tile, window, pitch in zip(ring.tiles, ring.windows, ring.pitches, strict=True)
    )
    ranks, built = [each.rank for each in nest.reduced], len(ring.program) - 1
    sizes = (built, 0 if ring.is_nested else built, ring.spare, ring.slab, ring.size, ring_bytes, rings)
    with plan.tables(*ring.columns(nest)) as tables:
        kernel = Chords(
            stencil, axes, vectors, ranks == sorted(ranks), tuple(tables), grid, *map(Parameter, sizes)
        )
        plan.launch(
            kernel,
            Grid.of([rings]),
            [*nest.arrays, scratch],
            lanes=vectors.lanes,
            relative_cost=1 + terms / 8,
        )


def _arranged(nest: LoopNest, lanes: int) -> tuple[LoopNest, int]:
    """Orders the dimensions as: batches, the ring's, any others of a slab, the row, and a few channels.

    Also gives the number of batches. Many channels are a row that is not pooled.
    """
    *others, channels = nest.dimensions
    unit = Dimension(1, 1, tuple(array.type.size for array in nest.arrays))
    batches, tiled = [each for each in others if not each.reduced], [each for each in others if each.reduced]
    if not operands.are_few(channels.results, lanes):
        tiled, channels = [*tiled, channels], unit
    # Chords run within a slab, so the only axis of a flat footprint cannot be the ring's.
    if len(nest.reduced) == 1 and (len(tiled) == 1 or not nest.traits.weight):
        tiled.insert(0, batches.pop() if batches else unit)
    return nest._replace(dimensions=(*batches, *tiled, channels)), len(batches)


def _as_forward(nest: LoopNest) -> LoopNest:
    """Restates a backward pass at stride 1 as a forward one, with each window reversed."""

    def reversed_windows(pooled: AxisWindows) -> AxisWindows:
        window = pooled.window._replace(before=pooled.window.lead)
        return pooled._replace(window=window, extent=pooled.windows, windows=pooled.extent)

    dimensions = [
        each._replace(reduced=each.reduced and reversed_windows(each.reduced)) for each in nest.dimensions
    ]
    return nest._replace(dimensions=tuple(dimensions), transposed=False)


def _vectors(isa: Isa, nest: LoopNest) -> Vectors:
    *_, row, last = nest.dimensions
    lanes, channels, skip = operands.state_lanes(isa, nest), last.results, window_of(row).stride
    require(skip <= SHUFFLED_STRIDE, "the stride along the row is too long to shuffle away")
    registers = power_of_two_within(max(_REGISTERS // len(nest.reducer.state), 1))
    if operands.is_strided(nest, along_row=True):
        lanes, registers = min(lanes, operands.STRIDED_LANES), 2
    pixels = min(max(registers * lanes // (channels * skip), 1), row.results)
    lifted = min(operands.filling_pixels(lanes, channels) * max(registers // 2 // channels, 1), row.sources)
    return Vectors(
        power_of_two_within(pixels), power_of_two_within(lifted), channels, skip, registers * lanes
    )


def _ring_within(
    room: int, nest: LoopNest, dimensions: tuple[Dimension, ...], vectors: Vectors
) -> RingLayout:
    """Gives the layout of the cheapest stages that take no more than so many bytes."""
    assert nest.footprint
    state_bytes = sum(field.size for field in nest.reducer.state)
    is_flat = not (nest.traits.weight or nest.footprint.is_by_axis)
    for most_lines in range(_MOST_LINES, 0, -1) if is_flat else [1]:
        program: list[Stage] = stages(nest, most_lines)
        if is_flat and dimensions[0].reduced and nest.traits.commutes and len(program) > _FEW_LINES:
            terms = sum(len(stage.lines) for stage in program)
            program = nested_stages(nest, int(_NESTED_TERMS * terms)) or program
        ring = RingLayout(dimensions, program, vectors, state_bytes, room)
        if ring.bytes <= room:
            return ring
    raise Declined("a ring would take more memory than the source")
