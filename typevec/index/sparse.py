"""Masked vectors of length 1, and exact inner products between them."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse

from typevec.support.arrays import ranks
from typevec.vectors import TypeVectors

_DENSE_VALUES = 4_000_000  # up to which a flat FAISS search over the types in use is cheap
_CACHED_VALUES = 100_000  # that one step of rescoring touches, to stay in a core's cache
_FEW_ROWS, _ROW_BLOCK = 200, 16_384
_TOPIC_TYPES = 32  # of each vector


@dataclass(frozen=True)
class UnitVectors:
    """`ids` and `values` are arrays or `CheckedRows`, [rows, k]. An unused place has the value 0."""

    ids: Any
    values: Any
    width: int  # the number of types

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, rows: slice | np.ndarray) -> "UnitVectors":
        return UnitVectors(self.ids[rows], self.values[rows], self.width)

    def matrix(self) -> sparse.csr_array:
        rows, k = self.ids.shape
        bounds = np.arange(rows + 1, dtype=np.int32 if rows * k < 2**31 else np.int64) * k
        parts = (self.values.ravel(), self.ids.ravel().astype(bounds.dtype, copy=False), bounds)
        return sparse.csr_array(parts, shape=(rows, self.width))


def normalise(vectors: TypeVectors, weights: np.ndarray | None) -> tuple[UnitVectors, np.ndarray]:
    """Times `sqrt(weight)`, then to length 1. Also returns the lengths. A zero row stays zero."""
    values = vectors.probabilities.astype(np.float64)
    if weights is not None:
        values *= np.sqrt(weights)[vectors.type_ids]
    lengths = np.linalg.norm(values, axis=1)
    values /= np.where(lengths > 0, lengths, 1)[:, None]
    unit = UnitVectors(vectors.type_ids, values.astype(np.float32), len(vectors.types))
    return unit, lengths.astype(np.float32)


def pair_cosines(
    queries: UnitVectors, query: np.ndarray, stored: UnitVectors, row: np.ndarray
) -> np.ndarray:
    """The cosine of `queries[query[i]]` and `stored[row[i]]`, for a `query` in rising order."""
    cosines, width = np.zeros(len(row), np.float32), queries.width
    is_new = np.diff(query, prepend=-1) > 0
    queries, query = queries[query[is_new]], np.cumsum(is_new) - 1
    at_once, most = max(1, 2 * _CACHED_VALUES // width), _CACHED_VALUES // stored.ids.shape[1] + 1
    # Each query of a block has its own part of `dense`. Unused places go to a last, spare value.
    dense, shifts = (
        np.zeros(at_once * width + 1, np.float32),
        np.arange(len(queries)) % at_once * width,
    )
    places = np.where(queries.values > 0, queries.ids + shifts[:, None], len(dense) - 1)
    bounds = query.searchsorted(np.arange(0, len(queries) + at_once, at_once)).tolist()
    for number, (first, end) in enumerate(pairwise(bounds)):
        block = slice(number * at_once, (number + 1) * at_once)
        dense[places[block]] = queries.values[block]
        for start in range(first, end, most):
            at = slice(start, min(start + most, end))
            own = dense.take(stored.ids[row[at]] + shifts[query[at], None])
            cosines[at] = np.einsum("ij,ij->i", own, stored.values[row[at]])
        dense[places[block]] = 0
    return cosines


def exact_search(
    queries: UnitVectors, stored: UnitVectors, k: int, dead: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The rows and cosines of the `k` nearest, leaving out the rows in `dead`."""
    if len(stored) <= _FEW_ROWS:  # importing FAISS would take longer
        alive = np.delete(np.arange(len(stored)), dead)
        cosines = (stored[alive].matrix() @ queries.matrix().T.toarray(order="C")).T
        return best_first(np.broadcast_to(alive, cosines.shape), cosines, k)
    import faiss

    if len(stored) < 2000:
        used = np.unique(stored.ids[:])
        if len(used) * len(stored) <= _DENSE_VALUES:
            alive = np.delete(np.arange(len(stored)), dead)
            flat = faiss.IndexFlatIP(len(used))
            flat.add(stored[alive].matrix()[:, used].toarray())
            cosines, found = flat.search(queries.matrix()[:, used].toarray(), k)
            return alive[found], cosines
    dense = queries.matrix().T.toarray(order="C")
    best = faiss.ResultHeap(len(queries), k, keep_max=True)
    for start in range(0, len(stored), _ROW_BLOCK):
        cosines = stored[start : start + _ROW_BLOCK].matrix() @ dense
        cosines[dead[(start <= dead) & (dead < start + _ROW_BLOCK)] - start] = -1
        cosines = np.ascontiguousarray(cosines.T)
        best.heaps.addn(cosines.shape[1], faiss.swig_ptr(cosines), start)
    best.finalize()
    return best.I, best.D


def best_first(rows: np.ndarray, cosines: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """The first `k` columns by falling cosine, then by row."""
    order = np.lexsort((rows, -cosines), axis=1)[:, :k]
    return np.take_along_axis(rows, order, 1), np.take_along_axis(cosines, order, 1)


def topics(vectors: UnitVectors, group: np.ndarray, k: int) -> UnitVectors:
    """The `k` strongest types of each group's vectors together.

    A vocabulary lists its commonest types first, and those count for less.
    """
    vectors = UnitVectors(
        vectors.ids[:, :_TOPIC_TYPES], vectors.values[:, :_TOPIC_TYPES], vectors.width
    )
    width, used = vectors.width, vectors.values > 0
    keys, which = np.unique((group[:, None] * width + vectors.ids)[used], return_inverse=True)
    totals = np.bincount(which, vectors.values[used]) * np.log(2 + keys % width / 10)
    kept = (rank := ranks(keys // width, totals)) < k
    ids, values = (np.zeros((group.max(initial=0) + 1, k), own) for own in (np.int32, np.float32))
    at = keys[kept] // width, rank[kept]
    ids[at], values[at] = keys[kept] % width, totals[kept]
    lengths = np.linalg.norm(values, axis=1, keepdims=True)
    return UnitVectors(ids, values / (lengths + np.float32(1e-9)), width)
