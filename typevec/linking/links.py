"""The linker's results: an Arrow table, and Python objects for a caller who asks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from typevec.files.results import rounded
from typevec.index.sparse import UnitVectors

SHOWN_TYPES = 10
_SHARES = pa.map_(pa.string(), pa.float64())


@dataclass(frozen=True, slots=True)
class ScoredCandidate:
    """With `explain`, `shared_types` and `other_types` add up to the cosine, and `signals` add up
    to the candidate's log-odds against NIL."""

    entity: str
    entity_name: str
    cosine: float
    confidence: float | None = None
    shared_types: dict[str, float] | None = None
    other_types: float | None = None
    signals: dict[str, float] | None = None


@dataclass(frozen=True, slots=True)
class Link:
    """`entity` is an id, or None for NIL; `confidence` is the probability of that answer."""

    id: str
    start: int | None
    end: int | None
    mention: str | None
    entity: str | None
    entity_name: str | None
    candidates: list[ScoredCandidate]
    confidence: float | None = None
    rules: list[str] | None = None


def to_links(table: pa.Table) -> Iterator[Link]:
    own = [name for name in table.column_names if name in Link.__slots__]
    for row in table.select(own).to_pylist(maps_as_pydicts="strict"):
        candidates = [ScoredCandidate(**fields) for fields in row["candidates"] or ()]
        yield Link(**row | {"candidates": candidates})


def largest_shares(
    shares: np.ndarray, ids: np.ndarray, names: Sequence[str], most: int
) -> tuple[pa.Array, np.ndarray]:
    """A map a row of its largest shares by name, and their sums. `ids` point into `names`."""
    order = np.argsort(-np.abs(shares), axis=1, kind="stable")[:, :most]
    shares = rounded(np.take_along_axis(shares, order, 1))
    ids, used = np.take_along_axis(ids, order, 1), shares != 0
    bounds = np.concatenate([[0], np.cumsum(used.sum(axis=1))]).astype(np.int32)
    keys = pa.array([names[at] for at in ids[used].tolist()], pa.string())
    return pa.MapArray.from_arrays(bounds, keys, pa.array(shares[used]), _SHARES), shares.sum(
        axis=1
    )


def products(first: UnitVectors, second: UnitVectors) -> np.ndarray:
    """Each type's term of the inner product of two rows, at the places of `second`'s ids."""
    if not len(second):
        return second.values
    rows = np.repeat(np.arange(len(second)), second.ids.shape[1])
    matrix = first.matrix().copy()
    matrix.sum_duplicates()
    terms: np.ndarray = matrix[rows, second.ids.ravel()].reshape(second.ids.shape) * second.values
    return terms
