"""Random calls of the functions that poolkit.ndimage shares with scipy.ndimage."""

import numpy as np

MODES = ["reflect", "constant", "nearest", "mirror", "wrap", "grid-mirror", "grid-constant", "grid-wrap"]
DTYPES = ["uint8", "int8", "uint16", "int16", "int32", "uint32", "int64", "uint64", "float32", "float64"]

EXTREMES = ["maximum_filter", "minimum_filter", "maximum_filter1d", "minimum_filter1d"]
RANKS = ["median_filter", "percentile_filter", "rank_filter"]
MEANS = ["uniform_filter", "uniform_filter1d"]
CORRELATIONS = ["correlate", "convolve", "correlate1d", "convolve1d"]
GAUSSIANS = ["gaussian_filter", "gaussian_filter1d"]
STEPS = ["erosion", "dilation", "opening", "closing"]
GREY = [*(f"grey_{step}" for step in STEPS), "white_tophat", "black_tophat", "morphological_gradient"]
BINARY = [f"binary_{step}" for step in STEPS]
NAMES = [*EXTREMES, *RANKS, *MEANS, *CORRELATIONS, *GAUSSIANS, *GREY, *BINARY]


def pick(generator, choices):
    return choices[generator.integers(len(choices))]


def draw_input(generator, name, shape=None):
    """Values from 20 to 100, to which any of the structures below can be added twice in any dtype."""
    if shape is None:
        rank = generator.integers(1, 4)
        # SciPy's kernels for footprints reflect wrongly where one is several times as long as the array.
        shape = generator.integers(1 if name.endswith("1d") else 4, [200, 45, 20][rank - 1], rank)
    x = generator.uniform(20, 100, shape)
    if name in BINARY:
        x *= generator.random(shape) < (0.1 if name in ("binary_dilation", "binary_closing") else 0.9)
    dtypes = DTYPES + ["bool"] * 10 * (name in BINARY) + ["float32"] * 3
    return x.astype(pick(generator, dtypes), pick(generator, "CCF"))


def draw_options(generator, name, x):
    options, sizes = _draw_placement(generator, name, x.ndim)
    if name in BINARY:
        return _draw_binary(generator, x, options, sizes)
    options |= {"mode": pick(generator, MODES), "cval": pick(generator, [20, 37, 60.0, 20.1, 99.75])}
    modes = [pick(generator, [*MODES, "constant"]) for _ in sizes]
    if name in GAUSSIANS:
        return _draw_gaussian(generator, name, options, modes)
    if name in CORRELATIONS:
        weights = (
            generator.integers(-4, 9, sizes) / 8 if generator.random() < 0.5 else generator.random(sizes)
        )
        return options | {"weights": weights / 2 ** int(np.prod(sizes)).bit_length()}
    if name.endswith("1d"):
        return options | {"size": int(sizes[0])}

    footprint = _draw_footprint(generator, sizes)
    windows = [{"size": int(sizes.min())}, {"size": sizes.tolist()}]
    windows += [{"footprint": np.ones(sizes)}, *[{"footprint": footprint}] * 3] * (name not in MEANS)
    if name in GREY:
        structure = generator.integers(-9, 10, sizes)
        windows += [{"structure": structure}, {"structure": structure, "footprint": footprint}]
    options |= pick(generator, windows)
    if "size" in options and name not in RANKS and generator.random() < 0.5:
        options["mode"] = modes
    if name == "percentile_filter":
        options["percentile"] = pick(generator, [0, 100, -100, 50, *generator.uniform(-100, 100, 4)])
    if name == "rank_filter":
        taps = np.count_nonzero(options["footprint"]) if "footprint" in options else np.prod(options["size"])
        options["rank"] = int(generator.integers(-taps, taps))
    return options


def _draw_placement(generator, name, rank):
    """The axes and origins, and sizes that suit them."""
    if name.endswith("1d"):
        size = int(generator.integers(1, pick(generator, [6, 40])))
        origin = int(generator.integers(size)) - size // 2
        return {"axis": int(generator.integers(-rank, rank)), "origin": origin}, np.array([size])
    axes = generator.permutation(rank)[: generator.integers(rank) + 1]
    options = {"axes": tuple((axes - rank * generator.integers(2, size=len(axes))).tolist())}
    if generator.random() < 0.5:
        options, axes = {}, range(rank)
    sizes = generator.integers(1, [14, 7, 4][len(axes) - 1] + 1, len(axes))
    # Out of order, SciPy pairs an origin now with one size and now with another. These suit them all.
    is_in_order = list(axes) == sorted(axes)
    least = sizes.min() if is_in_order else (sizes.min() - 1) // 4 * 2 + 1
    sizes = sizes if is_in_order or sizes.min() > 2 else sizes // 2 * 2 + 1
    origins = generator.integers(least, size=len(axes)) - least // 2
    return options | {"origin": pick(generator, [0, int(origins[0]), tuple(origins.tolist())])}, sizes


def _draw_footprint(generator, sizes):
    """It is ragged, and often lacks its centre."""
    footprint = generator.random(sizes) < pick(generator, [0.3, 0.6, 0.9])
    footprint.flat[generator.integers(footprint.size)] = True
    return footprint


def _draw_binary(generator, x, options, sizes):
    options["border_value"] = int(generator.integers(2))
    if generator.random() < 0.8:
        options["structure"] = _draw_footprint(generator, sizes).astype(pick(generator, [bool, int]))
        options["iterations"] = pick(generator, [1, 1, 2, 3, 20])
    else:
        options |= {"origin": 0, "iterations": pick(generator, [1, 2, 0, -1])}
    if generator.random() < 0.4:
        options["mask"] = (generator.random(x.shape) < 0.7).astype(pick(generator, [bool, bool, "u1", float]))
    # SciPy's shortcut for later iterations writes past its memory if the structure outgrows the array.
    return options | {"brute_force": True}


def _draw_gaussian(generator, name, options, modes):
    del options["origin"]
    count = len(modes)
    choices = {
        "sigma": generator.uniform(0.3, 2.5, count).tolist(),
        "order": generator.integers(pick(generator, [1, 1, 4]), size=count).tolist(),
        "radius": [pick(generator, [None, None, 0, 2, 5]) for _ in modes],
        "mode": modes,
    }
    is_single = lambda: name.endswith("1d") or generator.random() < 0.5  # noqa: E731
    options |= {key: values[0] if is_single() else values for key, values in choices.items()}
    return options | {"truncate": pick(generator, [4.0, 2.5])}
