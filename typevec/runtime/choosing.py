"""Each vector's likeliest types, as the graph's TopK gives them, in a fifth of its time on a CPU."""

from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from typevec.runtime.devices import CPU
from typevec.runtime.sessions import Arrays, open_session
from typevec.support.arrays import falling_keys

_GROUPS_A_TYPE = 4  # for each that is chosen
_TYPE_BITS, _FEWEST_ROWS = 20, 8


def is_worthwhile(rows: int, k: int, types: int) -> bool:
    return rows >= _FEWEST_ROWS and 2 * _GROUPS_A_TYPE * k <= types < 1 << _TYPE_BITS


def choose_types(logits: np.ndarray, hidden: np.ndarray, k: int) -> Arrays:
    """The columns and probabilities of up to 2,048 rows. Where `hidden` is not finite, they are NaN."""
    (rows, types), groups = logits.shape, _GROUPS_A_TYPE * k
    peaks = logits[:, : types // groups * groups].reshape(rows, -1, groups).max(axis=1)
    is_bad = ~np.isfinite(hidden).all(axis=1) | np.isnan(peaks).any(axis=1)
    logits[is_bad], peaks[is_bad] = 0, 0
    # So many groups reach the k-th greatest peak that no lower logit can be among the best.
    peaks.partition(groups - k, axis=1)
    at = np.flatnonzero(logits >= peaks[:, groups - k, None])
    row, column = np.divmod(at, types)
    keys = (falling_keys(row, logits.take(at)) << _TYPE_BITS) + column
    keys.sort()
    best = keys[row.searchsorted(np.arange(rows))[:, None] + np.arange(k)] & (1 << _TYPE_BITS) - 1
    chosen = np.take_along_axis(logits, best, 1).astype(np.float32)
    (probabilities,) = _sigmoid().run(None, {"x": chosen})
    probabilities[is_bad] = np.nan
    return [best, probabilities]


@cache
def _sigmoid() -> Any:
    """One node, y = Sigmoid(x), since NumPy's would round otherwise than the graph's."""
    return open_session(Path(__file__).with_name("sigmoid.onnx"), CPU)
