"""Which pools `enable()` takes from a framework on a GPU: those where poolkit is clearly the faster."""

# A framework's kernel reads every tap of every window, where poolkit's share work between windows.
_LEAST_OVERLAP = 9

# With fewer reads, a GPU is done in about the time that it takes to launch a kernel.
_FEWEST_READS = 1 << 23


def why_no_gain_on_gpu(elements: int, reads: int, overlap: float) -> str | None:
    """Returns the reason to leave a pool to the framework, or None if poolkit should serve it.

    The input has `elements`, and `reads` is the number of results times the taps of a window. `overlap` is
    the number of windows that cover an element far from the edges: the taps over the product of the strides.
    """
    # Windows nearly as large as the array, such as a global pool's, are too few to overlap that much.
    if overlap < _LEAST_OVERLAP or 2 * reads < _LEAST_OVERLAP * elements:
        return "little overlap for a GPU"
    return "small for a GPU" if reads < _FEWEST_READS else None
