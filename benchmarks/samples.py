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
        self._row, self._dtype, self._directory = row, dtype, directory

    def files(self, case: Case, block_order: str) -> dict[str, Path]:
        order = block_order if self._row.moves_blocks else "CRD"
        folder = self._directory / f"{zlib.crc32(repr(self._row).encode()):x}-{self._dtype}-{order}"
        if not folder.exists():
            # Under another name until it is whole, since a later run may find it.
            partial = folder.with_suffix(".partial")
            partial.mkdir(parents=True, exist_ok=True)
            for name, array in self._arrays(order).items():
                np.save(partial / f"{name}-first.npy", np.ascontiguousarray(array))
                np.save(partial / f"{name}-last.npy", np.ascontiguousarray(np.moveaxis(array, 1, -1)))
            partial.rename(folder)
        return {name: folder / f"{name}-{case.layout}.npy" for name in ("x", "dy", "y", "dx")}

    def _arrays(self, order: str) -> dict[str, np.ndarray]:
        row, count = self._row, min(self._row.batch, DISTINCT_SAMPLES)
        random = np.random.default_rng(zlib.crc32(row.name.encode()))
        x = _input(row, count, self._dtype, random)
        dy = random.standard_normal((count, *row.output_shape), np.float32).astype(self._dtype)
        y, dx = reference.expected(row, x, dy, order)
        return {"x": x, "dy": dy, "y": y, "dx": dx}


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
