"""Inputs and expected results, made once per row and shared with the workers through files."""

import zlib
from pathlib import Path

import numpy as np

from . import reference
from .cases import Case, Row

# A batch repeats this many different samples, which keeps NumPy's reference affordable at a GPU's batch
# sizes. It is odd so that it lines up with no usual split of a batch.
DISTINCT_SAMPLES = 3


class Samples:
    """The arrays x, dy, y and dx of one row, each with its axes in memory order."""

    def __init__(self, row: Row, dtype: str, directory: Path) -> None:
        self._row = row
        self._directory = directory
        self._results: dict[str, tuple[np.ndarray, np.ndarray]] = {}
        random = np.random.default_rng(zlib.crc32(row.name.encode()))
        count = min(row.batch, DISTINCT_SAMPLES)
        self._x = _input(row, count, dtype, random)
        self._dy = random.standard_normal((count, *row.output_shape), np.float32).astype(dtype)

    def files(self, case: Case, block_order: str) -> dict[str, Path]:
        order = block_order if self._row.moves_blocks else "CRD"
        if order not in self._results:
            self._results[order] = reference.expected(self._row, self._x, self._dy, order)
        y, dx = self._results[order]
        files = {}
        for name, array in {"x": self._x, "dy": self._dy, "y": y, "dx": dx}.items():
            files[name] = self._directory / f"{name}-{case.layout}-{order}.npy"
            if not files[name].exists():
                in_memory_order = np.moveaxis(array, 1, -1) if case.channels_last else array
                np.save(files[name], np.ascontiguousarray(in_memory_order))
        return files


def _input(row: Row, count: int, dtype: str, random: np.random.Generator) -> np.ndarray:
    """Random values, with no two alike in any window.

    Libraries differ, legitimately, on which of two tied maxima gets the gradient, and TensorFlow's 3-D
    gradient takes values within 1e-5 for a tie. So well-spaced values are dealt into one pile per position
    modulo the window's span, and each element draws from its own pile.
    """
    values = np.unique(np.linspace(-8, 8, 2**16).astype(dtype))
    piles = random.permutation(row.span**row.rank).astype(np.uint16).reshape((row.span,) * row.rank)
    draws = random.integers(len(values) // piles.size, size=(count, *row.shape), dtype=np.uint16)
    draws *= piles.size
    draws += piles[np.ix_(*(np.arange(extent) % row.span for extent in row.shape[1:]))]
    return values[draws]
