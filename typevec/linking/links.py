"""The linker's results: an Arrow table, and Python objects for a caller who asks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from typevec.files.results import SHOWN, python_rows, ranked_lists, rounded, shown_fields
from typevec.index.sparse import UnitVectors
from typevec.linking.batch import Batch
from typevec.linking.pairs import Pairs
from typevec.linking.ranker import decide, probabilities
from typevec.support.arrays import places, ranks

SHOWN_TYPES = 10
_SHARES = pa.map_(pa.string(), pa.float64())


@dataclass(frozen=True, slots=True)
class ScoredCandidate:
    """With `explain`, `shared_types` and `other_types` add up to the cosine, and `signals` add up
    to the candidate's log-odds against NIL. `attributes` has those that `show` names."""

    entity: str
    entity_name: str
    cosine: float | None
    confidence: float | None = None
    shared_types: dict[str, float] | None = None
    other_types: float | None = None
    signals: dict[str, float] | None = None
    attributes: dict[str, str | None] | None = None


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
    attributes: dict[str, str | None] | None = None
    count: int | None = None
    decided: bool | None = None


def to_links(table: pa.Table) -> Iterator[Link]:
    listed = [own.name for own in table["candidates"].type.value_type]
    shown = [name for name in listed if name not in ScoredCandidate.__slots__]

    def gathered(fields: dict[str, Any]) -> dict[str, Any]:
        if shown:
            fields["attributes"] = {name.removeprefix(SHOWN): fields.pop(name) for name in shown}
        return fields

    own = [name for name in table.column_names if name in Link.__slots__ and name != "attributes"]
    for row in python_rows(table.select(own + shown)):
        candidates = [ScoredCandidate(**gathered(fields)) for fields in row["candidates"] or ()]
        yield Link(**gathered({**row, "candidates": candidates}))


def link_table(
    batch: Batch,
    pairs: Pairs,
    parts: dict[str, np.ndarray] | None,
    top: int,
    least: float | None,
    explain: bool,
    show: Sequence[str] = (),
    decided: np.ndarray | None = None,
) -> pa.Table:
    """A row for each mention. Without the `parts` of their scores, pairs are ranked by cosine."""
    scores = (
        pairs["cosine"].astype(float)
        if parts is None
        else sum(parts.values(), np.zeros(len(pairs)))
    )
    order = np.flatnonzero(scores >= _lowest_listed(pairs, scores, top))
    rows, which = np.unique(pairs.row[order], return_inverse=True)
    ids, names = (batch.label_column(rows, column) for column in ("id", "name"))
    by_id = pc.rank(ids).to_numpy()[which]  # ties go by id, never by the order given
    ranked = np.lexsort((by_id, -scores[order].round(9), pairs.mention[order]))
    mention = pairs.mention[order[ranked]]
    ranked = ranked[np.arange(len(ranked)) - mention.searchsorted(mention) < top]
    order, which, mention = order[ranked], which[ranked], pairs.mention[order[ranked]]
    best = places(np.arange(len(batch)), mention)
    fields, answers = {"entity": ids.take(which), "entity_name": names.take(which)}, {}
    fields |= shown_fields(show, lambda name: batch.attribute(name, pairs.row[order]))
    of_entity = [*fields]
    if parts is not None:
        best[decide(pairs.mention, scores, len(batch), least) < 0] = -1
        chance, nil = probabilities(pairs.mention, scores, len(batch))
        fields["confidence"] = pa.array(rounded(chance[order]))
        if decided is not None:
            best[decided & (nil > 0.5)] = -1
        answers["confidence"] = rounded(np.where(best < 0, nil, np.append(chance[order], 0)[best]))
    if decided is not None:
        answers["decided"] = decided
    cosines = rounded(np.minimum(pairs["cosine"][order], 1))
    fields["cosine"] = pa.array(cosines, mask=~batch.typed[mention])
    if explain:
        vectors, _ = batch.vectors(pairs.row[order])
        terms = _products(batch.queries[mention], vectors)
        fields["shared_types"], total = _largest_shares(
            terms, vectors.ids, batch.types.types, SHOWN_TYPES
        )
        fields["other_types"] = pa.array(rounded(cosines - total))
    if explain and parts is not None:
        own = np.array([*parts.values()]).reshape(len(parts), len(pairs)).T[order]
        columns = np.broadcast_to(np.arange(len(parts)), own.shape)
        fields["signals"], _ = _largest_shares(own, columns, [*parts], len(parts))
    chosen = pa.array(best, mask=best < 0)
    linked = {name: fields[name].take(chosen) for name in of_entity}
    return pa.table(linked | answers | {"candidates": ranked_lists(mention, len(batch), fields)})


def _lowest_listed(pairs: Pairs, scores: np.ndarray, top: int) -> np.ndarray:
    return (
        -pairs.greatest(np.where(ranks(pairs.mention, scores) < top, -scores, -np.inf), -np.inf)
        - 1e-9
    )


def _largest_shares(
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


def _products(first: UnitVectors, second: UnitVectors) -> np.ndarray:
    """Each type's term of the inner product of two rows, at the places of `second`'s ids."""
    if not len(second):
        return second.values
    rows = np.repeat(np.arange(len(second)), second.ids.shape[1])
    matrix = first.matrix().copy()
    matrix.sum_duplicates()
    terms: np.ndarray = matrix[rows, second.ids.ravel()].reshape(second.ids.shape) * second.values
    return terms
