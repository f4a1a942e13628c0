"""Random shapes and windows, drawn on purpose from each regime that has code of its own."""

import math
from dataclasses import dataclass

import reference
from reference import VECTOR_LAYOUT

# These keep the reference to tens of milliseconds a case.
MOST_WINDOWS = 1500
MOST_ELEMENTS = 150_000
MOST_READS = 2_500_000


def pick(generator, choices):
    """Like `generator.choice`, but keeps Python's types, which print as source text."""
    return choices[generator.integers(len(choices))]


def chance(generator, probability):
    return generator.random() < probability


def between(generator, lowest, highest):
    return int(generator.integers(lowest, highest, endpoint=True))


def mostly_low(generator, lowest, highest):
    return int(lowest * ((highest + 1) / lowest) ** generator.random())


def shuffled(generator, entries):
    return tuple(entries[place] for place in generator.permutation(len(entries)))


def near_vectors(generator, itemsize, *, aligned):
    """A length at or beside a whole number of vectors, of the elements or of their 32-bit accumulators."""
    if aligned:
        return pick(generator, [4, 8, 16, 16, 32]) * between(generator, 1, 4)
    lanes = pick(generator, [16, 32, 64]) // pick(generator, [itemsize, itemsize, 4])
    if chance(generator, 0.25):
        lanes = pick(generator, [2, 4, 8, 16, 32, 64])
    beside = pick(generator, [-1, 0, 1, between(generator, 0, lanes)])
    return max(lanes * pick(generator, [1, 1, 2, 2, 3, 4]) + beside, 1)


@dataclass(frozen=True)
class Frame:
    """An array's axes, before the pooled ones have extents."""

    letters: str  # "N" and "C" pass through and "P" is pooled; "V" is the 4 of NCHW_VECT_C.
    order: tuple[int, ...]  # The axes from outermost to innermost in memory.
    batch: int
    channels: int
    row: int  # A telling length for the last pooled axis.
    aligned: bool  # Whether the case should qualify for 16-byte accesses.

    @property
    def axes(self):
        return [axis for axis, letter in enumerate(self.letters) if letter == "P"]

    def shape(self, extents, channels=None):
        pooled, passed = iter(extents), {"N": self.batch, "C": channels or self.channels, "V": 4}
        return tuple(next(pooled) if letter == "P" else passed[letter] for letter in self.letters)

    def layout(self, generator):
        """The layout string, or None where there is none."""
        if "V" in self.letters:
            return VECTOR_LAYOUT
        if len(self.axes) > 3 or self.letters.count("C") > 1:
            return None
        names = iter(pick(generator, [["L", "W"], ["HW", "YX"], ["DHW", "ZYX"]][len(self.axes) - 1]))
        layout = "".join(next(names) if letter == "P" else letter for letter in self.letters)
        return layout.lower() if chance(generator, 0.1) else layout


ARRANGEMENTS = ["channels_first"] * 4 + ["channels_last"] * 4 + ["few_channels"] * 2 + ["vector", "shuffled"]


def draw_frame(generator, rank, itemsize, arrangement):
    aligned = chance(generator, 0.3)
    length = near_vectors(generator, itemsize, aligned=aligned)
    batch, channels, row = pick(generator, [1, 1, 2, 3]), pick(generator, [1, 2, 3, 5, 17]), length
    pooled = "P" * rank
    if arrangement == "depthwise":
        # The pooled axis stands for the channels of an NHWC batch, stored either way round.
        order = pick(generator, [(0, 1, 2, 3), (0, 1, 2, 3), (0, 3, 1, 2)])
        return Frame("NCCP", order, batch, between(generator, 1, 9), between(generator, 1, length), aligned)
    if arrangement == "vector" and rank == 2:
        letters = nesting = "NCPPV"
    elif arrangement == "shuffled":
        letters = nesting = "".join(shuffled(generator, "NC" + pooled))
    elif arrangement in ("channels_last", "few_channels"):
        # The channels come last in the shape, as in TensorFlow, or only in memory, as in PyTorch.
        nesting = pick(generator, ["N", "N", ""]) + pooled + "C"
        letters = pick(generator, [nesting, nesting[:-1].replace("P", "CP", 1)])
        few = between(generator, 2, 7)
        channels, row = (few, length) if arrangement == "few_channels" else (length, between(generator, 1, 9))
    else:
        letters = nesting = pick(generator, ["NC", "NC", "NC", "C", ""]) + pooled
    order = range(len(letters))
    if letters != nesting:
        order = sorted(order, key=lambda axis: nesting.index(letters[axis]))
    return Frame(letters, tuple(order), batch, channels, row, aligned)


@dataclass(frozen=True)
class Axis:
    window: int
    stride: int
    dilation: int = 1
    outputs: int = 0  # Roughly; 0 leaves it to the frame.

    @property
    def span(self):
        return (self.window - 1) * self.dilation + 1


def small(generator, rank):
    """The windows of neural networks."""
    usual = [(2, 2), (2, 2), (3, 2), (3, 2), (3, 1), (2, 1), (3, 3), (4, 4), (4, 2), (1, 1), (1, 2), (2, 3)]
    if chance(generator, 0.6):
        return [Axis(*pick(generator, usual))] * rank
    return [Axis(*pick(generator, usual)) for _ in range(rank)]


def tall(generator, rank):
    """Overlapping windows over enough rows for one row's work to be carried to the next."""
    window = between(generator, 2, 5)
    stride = pick(generator, [1, between(generator, 1, window - 1)])
    axes = [Axis(window, stride)] * rank
    axes[-min(rank, 2)] = Axis(window, stride, outputs=mostly_low(generator, 8, 70))
    return axes


def wide_windows(generator, rank):
    highest = [40, 40, 9][rank - 1]
    if chance(generator, 0.5):
        return [mostly_low(generator, 5, highest)] * rank
    return [mostly_low(generator, 5, highest) for _ in range(rank)]


def sliding(generator, rank):
    """Wide windows at stride 1, some over several window lengths, where block scans change blocks."""
    return [
        Axis(window, 1, outputs=pick(generator, [0, between(generator, 1, 3 * window)]))
        for window in wide_windows(generator, rank)
    ]


def tiling(generator, rank):
    return [Axis(window, window) for window in wide_windows(generator, rank)]


def long_axis(generator, rank):
    """One axis has too many taps to unroll."""
    window = pick(generator, [33, 64, 65, between(generator, 33, 130)])
    stride = pick(generator, [1, 1, 2, window // 2, window])
    axes = small(generator, rank)
    axes[generator.integers(rank)] = Axis(window, stride, pick(generator, [1, 1, 1, 2]))
    return axes


def many_taps(generator, rank):
    """Around and past the 255 taps that one byte can number."""
    windows = [
        [(255,), (256,), (257,), (600,)],
        [(15, 17), (16, 16), (17, 17), (2, 129), (90, 3), (23, 19)],
        [(3, 5, 17), (4, 8, 8), (7, 7, 7), (2, 3, 50)],
    ]
    return [
        Axis(window, pick(generator, [1, 2, max(window // 2, 1), window]))
        for window in pick(generator, windows[rank - 1])
    ]


def irregular(generator, rank):
    """Dilation, and strides that skip elements."""
    return [Axis(*(between(generator, 1, highest) for highest in (4, 5, 3))) for _ in range(rank)]


def depthwise(generator, rank):
    return pick(generator, [small, small, tiling])(generator, rank)


WINDOWS = {
    draw.__name__: draw for draw in (small, tall, sliding, tiling, long_axis, many_taps, irregular, depthwise)
}

# Examples per test. Global pooling, "whole", takes its window from the shape.
REGIMES = dict.fromkeys([*WINDOWS, "whole"], 2) | {"small": 5, "tall": 3, "sliding": 3, "irregular": 3}


def draw_padding(generator, axes, *, odd):
    """A mode's name, or a pair for each axis."""
    usual = ["none", "none", "half", "half", "valid", "same", "same_upper", "same_lower", "uneven"]
    style = pick(generator, usual + ["uneven", "oversized"] * (4 if odd else 1))
    if style in ("none", "half"):
        return [(axis.span // 2 * (style == "half"),) * 2 for axis in axes]
    if style in ("uneven", "oversized"):
        excess = 2 if style == "oversized" else -1
        return [tuple(between(generator, 0, axis.span + excess) for _ in range(2)) for axis in axes]
    return style


def draw_extent(generator, axis, outputs, padding):
    covered = (outputs - 1) * axis.stride + 1 + pick(generator, [0, between(generator, 0, axis.stride - 1)])
    if isinstance(padding, str):
        # SAME fits any extent, and one below the window would leave no window clear of the borders.
        return covered + (axis.span - 1) * (padding == "valid" or chance(generator, 0.5))
    return covered + max(axis.span - 1 - sum(padding) * chance(generator, 0.7), 0)


@dataclass(frozen=True)
class Geometry:
    frame: Frame
    shape: tuple[int, ...]
    windows: list[Axis]
    padding: str | list[tuple[int, int]] = "valid"
    ceil_mode: bool = False

    @property
    def taps(self):
        return math.prod(axis.window for axis in self.windows)

    def options(self, generator, *, indices=False):
        """The keyword arguments, in one of their many spellings."""
        selection = draw_selection(generator, self.frame, indices=indices)
        named = reference.pooled_axes(len(self.shape), **selection)
        places = [self.frame.axes.index(axis) for axis in named]
        integers_serve = bool(selection) or len(self.shape) <= 2

        def spelled(entries):
            entries = [entries[place] for place in places]
            uniform = len(set(entries)) == 1 and isinstance(entries[0], int)
            return entries[0] if uniform and integers_serve and chance(generator, 0.7) else tuple(entries)

        options = {"window": spelled([axis.window for axis in self.windows])}
        if any(axis.stride != axis.window for axis in self.windows) or chance(generator, 0.3):
            options["stride"] = spelled([axis.stride for axis in self.windows])
        if any(axis.dilation != 1 for axis in self.windows):
            options["dilation"] = spelled([axis.dilation for axis in self.windows])
        if isinstance(self.padding, str):
            options["padding"] = self.padding.upper() if chance(generator, 0.2) else self.padding
        elif any(map(sum, self.padding)):
            options["padding"] = spelled([pair[0] if pair[0] == pair[1] else pair for pair in self.padding])
        if self.ceil_mode:
            options["ceil_mode"] = True
        return options | selection


def draw_selection(generator, frame, *, indices):
    """`layout`, `axes` or neither, naming the frame's pooled axes."""
    rank, layout = len(frame.letters), frame.layout(generator)
    everything = len(frame.axes) == rank
    if everything and (rank <= 2 or not indices) and chance(generator, 0.5):
        return {}
    if layout and chance(generator, 0.65):
        return {"layout": layout}
    # With every axis pooled and reordered, `size` could be read as extents or as a shape.
    axes = frame.axes if everything else shuffled(generator, frame.axes)
    axes = tuple(axis - rank * chance(generator, 0.3) for axis in axes)
    return {"axes": axes[0] if len(axes) == 1 and chance(generator, 0.5) else axes}


def draw_extents(generator, frame):
    leading = [pick(generator, [1, 2, 3, 5, 7, 8, 14]) for _ in frame.axes[1:]]
    return [*leading, frame.row]


def draw_whole(generator, frame):
    extents = draw_extents(generator, frame)
    if chance(generator, 0.3):
        extents[-1] *= mostly_low(generator, 2, 60)
    windows = [Axis(extent, pick(generator, [extent, extent, 1])) for extent in extents]
    return Geometry(frame, frame.shape(extents), windows)


def draw_windowed(generator, frame, windows, *, odd):
    padding = draw_padding(generator, windows, odd=odd)
    paddings = [padding] * len(windows) if isinstance(padding, str) else padding
    counts = [between(generator, 1, 6) for _ in windows[1:]] + [frame.row]
    extents = [
        draw_extent(generator, axis, axis.outputs or count, pair)
        for axis, count, pair in zip(windows, counts, paddings, strict=True)
    ]
    if frame.aligned and frame.row % 4 == 0:
        extents[-1] = max(frame.row * windows[-1].stride, -(-windows[-1].span // 16) * 16)
    return Geometry(frame, frame.shape(extents), windows, padding, chance(generator, 0.25))


def is_affordable(generator, geometry, most_outputs):
    try:
        pooled = reference.output_shape(geometry.shape, **geometry.options(generator))
    except ValueError:
        return False
    return (
        math.prod(pooled[axis] for axis in geometry.frame.axes) <= MOST_WINDOWS
        and math.prod(geometry.shape) <= MOST_ELEMENTS
        and math.prod(pooled) <= most_outputs
        and math.prod(pooled) * geometry.taps <= MOST_READS
    )


def draw_bins(generator, extent):
    """How many adaptive windows cover an axis: one, a divisor of its length, any fewer, or more."""
    divisors = [count for count in range(1, extent + 1) if extent % count == 0]
    fewer, more = between(generator, 1, extent), between(generator, extent, 2 * extent + 1)
    return pick(generator, [1, pick(generator, divisors), fewer, fewer, min(fewer, 7), more])


def draw_adaptive(generator, itemsize):
    """A frame, the extents of its pooled axes, and the extents to pool them to."""
    rank, arrangement = pick(generator, [1, 2, 2, 2, 3, 4]), pick(generator, ARRANGEMENTS)
    everything = chance(generator, 0.2)
    while True:
        frame = draw_frame(generator, rank, itemsize, arrangement)
        extents = draw_extents(generator, frame)
        if chance(generator, 0.3):
            extents[generator.integers(rank)] *= mostly_low(generator, 2, 30)
        bins = [1 if everything else draw_bins(generator, extent) for extent in extents]
        largest = max(math.prod(frame.shape(extents)), math.prod(frame.shape(bins)))
        if math.prod(bins) <= MOST_WINDOWS and largest <= MOST_ELEMENTS:
            return frame, extents, bins


def draw_geometry(generator, regime, itemsize, most_outputs=MOST_ELEMENTS):
    # Chosen once, so that redrawing a costly case does not thin out the costly arrangements.
    rank = pick(generator, [1, 2, 2, 2, 3, 3, 4] if regime in ("irregular", "whole") else [1, 2, 2, 2, 2, 3])
    arrangement = pick(generator, ARRANGEMENTS + ["shuffled"] * (4 if regime == "irregular" else 0))
    if regime == "depthwise":
        rank, arrangement = 1, "depthwise"
    while True:
        frame = draw_frame(generator, rank, itemsize, arrangement)
        if regime == "whole":
            geometry = draw_whole(generator, frame)
        else:
            windows = WINDOWS[regime](generator, rank)
            geometry = draw_windowed(generator, frame, windows, odd=regime == "irregular")
        if is_affordable(generator, geometry, most_outputs):
            return geometry
