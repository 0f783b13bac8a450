"""Small tools for arrays on disk and for ragged ones."""

from pathlib import Path

import numpy as np


def mapped(path: Path) -> np.ndarray:
    """A `.npy` file as a plain read-only array, whose pages load as they are used."""
    return np.asarray(np.load(path, mmap_mode="r", allow_pickle=False))


def ranges(starts: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every position of the ranges [start, end), and the range that each is in: (range, position)."""
    sizes = ends.astype(np.int64) - starts
    owner = np.repeat(np.arange(len(sizes)), sizes)
    return owner, np.arange(len(owner)) + (starts - (np.cumsum(sizes) - sizes))[owner]
