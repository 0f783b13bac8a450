"""All of an index's segments as one read-only table. A row number counts on across them."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, cached_property

import numpy as np
import pyarrow as pa

from typevec.attributes.columns import Column
from typevec.attributes.priors import KEYS_AN_ENTITY, PRIORS
from typevec.index.lexicon import SPELLING, Lexicon
from typevec.index.segment import Segment
from typevec.index.sparse import UnitVectors, best_first, exact_search, pair_cosines
from typevec.index.store import Part
from typevec.index.wording import Wording
from typevec.names.columns import Features, rarity, weighted
from typevec.names.keywords import OF_DESCRIPTION, OF_NAME
from typevec.names.strings import objects
from typevec.records import Entity, spelling
from typevec.support.processes import usable_cores

POSTINGS = 1500  # that a search for near names reads for each, by default
_NONE = np.zeros(0, np.int64)
_COLUMNS = {
    "popularity": np.dtype("f4"),
    "description_keys": np.dtype("u4"),
    "keywords": np.dtype(("u4", OF_NAME + OF_DESCRIPTION)),
    "prominence": np.dtype("f4"),
    "attribute_keys": np.dtype(("u4", KEYS_AN_ENTITY)),
}
_QUERIES_A_TASK = 128
_QUERIES_A_GPU_TASK = 4096


class Catalogue:
    def __init__(self, parts: Sequence[Part], types: int, k: int) -> None:
        self.parts = tuple(parts)
        self.types, self.k = types, k
        self.starts = np.cumsum([0, *(len(part.segment) for part in parts)])
        self._compared: dict[str, Column] = {}

    def __len__(self) -> int:
        return sum(map(len, self.parts))

    def living_rows(self) -> np.ndarray:
        dead = [part.dead + start for part, start in zip(self.parts, self.starts, strict=False)]
        return np.delete(np.arange(self.starts[-1]), np.concatenate([np.zeros(0, int), *dead]))

    def rows_of(self, ids: Sequence[str]) -> np.ndarray:
        """-1 for an id that is not here."""
        rows = np.full(len(ids), -1, np.int64)
        for part, start in zip(self.parts, self.starts, strict=False):
            own = np.array([*map(part.segment.row_of, ids)], np.int64)
            alive = (own >= 0) & ~np.isin(own, part.dead)
            rows[alive] = own[alive] + start
        return rows

    def resolve(self, ids: Sequence[str]) -> np.ndarray:
        """As `rows_of`, but an id may also be in the `same_as` of just one entity."""
        rows = self.rows_of(ids)
        for at in np.flatnonzero(rows < 0).tolist() if "same_as" in self.attributes else ():
            found = {
                start + row
                for part, start in zip(self.parts, self.starts, strict=False)
                for row in part.segment.rows_also_called(ids[at])
                if row not in part.dead
            }
            rows[at] = found.pop() if len(found) == 1 else -1
        return rows

    @cached_property
    def attributes(self) -> dict[str, int]:
        """Their names, each with about how many entities have it."""
        counts, spelt = Counter[str](), dict[str, str]()
        for part in self.parts:
            for name, count in part.segment.about.attributes.items():
                counts[spelt.setdefault(spelling(name), name)] += count
        return dict(counts)

    @cached_property
    def has_priors(self) -> bool:
        """Whether any attribute could choose among namesakes by itself."""
        return any(f"{name}.npy" in part.segment.files for part in self.parts for name in PRIORS)

    def attribute(self, name: str, rows: np.ndarray) -> pa.Array:
        """Null where a row lacks it."""
        return self._strings(rows, lambda segment, own: segment.attribute(name, own))

    def _strings(
        self, rows: np.ndarray, read: Callable[[Segment, np.ndarray], pa.Array]
    ) -> pa.Array:
        values, place = [pa.nulls(1, pa.large_string())], np.zeros(len(rows), np.int64)
        for segment, at, own in self._split(rows):
            place[at] = sum(map(len, values)) + np.arange(len(at))
            values.append(read(segment, own))
        return values[-1] if len(values[-1]) == len(rows) else pa.concat_arrays(values).take(place)

    def compared(self, name: str) -> Column:
        """All of an attribute's values, to compare cells with."""
        if (name := spelling(name)) not in self._compared:
            rows = self.living_rows()
            self._compared[name] = Column(self.attribute(name, rows), rows)
        return self._compared[name]

    def label_column(self, rows: np.ndarray, column: str) -> pa.Array:
        """The `id` or the `name` of each row."""
        labels = self._strings(rows, lambda segment, own: segment.labels[column].take(own))
        return labels.cast(pa.string())

    def labels(self, rows: np.ndarray, column: str) -> list[str]:
        found: list[str] = objects(self.label_column(rows, column)).tolist()
        return found

    def entities(self, rows: np.ndarray) -> list[Entity]:
        found: dict[int, Entity] = {}
        for segment, at, own in self._split(rows):
            found.update(zip(at.tolist(), segment.entities(own), strict=True))
        return [found[at] for at in range(len(rows))]

    def text(self) -> Iterator[pa.RecordBatch]:
        for part in self.parts:
            start = 0
            for batch in part.segment.text():
                yield batch.filter(~np.isin(np.arange(start, start + len(batch)), part.dead))
                start += len(batch)

    def vectors(self, rows: np.ndarray) -> tuple[UnitVectors, np.ndarray]:
        """The rows' vectors, and their lengths before normalising."""
        ids, values = np.zeros((len(rows), self.k), np.int32), np.zeros((len(rows), self.k), "f4")
        lengths = np.zeros(len(rows), np.float32)
        for segment, at, own in self._split(rows):
            ids[at], values[at] = segment.vectors.ids[own], segment.vectors.values[own]
            lengths[at] = segment.take("lengths", own)
        return UnitVectors(ids, values, self.types), lengths

    def column(self, name: str, rows: np.ndarray) -> np.ndarray:
        """Those rows of one of `_COLUMNS`. Any other row gets 0."""
        like = _COLUMNS[name]
        found = np.zeros((len(rows), *like.shape), like.base)
        for segment, at, own in self._split(rows):
            if f"{name}.npy" in segment.files:
                found[at] = segment.take(name, own)
        return found

    def cosines(self, queries: UnitVectors, query: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """As `pair_cosines`."""
        cosines = np.zeros(len(rows), np.float32)
        for segment, at, own in self._split(rows):
            cosines[at] = pair_cosines(queries, query[at], segment.vectors, own)
        return cosines

    def _split(
        self, rows: np.ndarray, starts: np.ndarray | None = None
    ) -> Iterator[tuple[Segment, np.ndarray, np.ndarray]]:
        """Each segment that holds some of `rows`, their places in `rows`, and its own numbers."""
        starts = self.starts if starts is None else starts
        for part, start, end in zip(self.parts, starts, starts[1:], strict=False):
            at = np.flatnonzero((start <= rows) & (rows < end))
            if len(at):
                yield part.segment, at, rows[at] - start

    def search(
        self,
        queries: UnitVectors,
        k: int,
        exact: bool = False,
        gpu: int | None = None,
        effort: float = 1,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The rows and cosines of the nearest, [queries, min(k, len(self))].

        An `effort` under 1 gives up recall for speed.
        """
        k = min(k, len(self))
        if not k or not len(queries):
            return np.zeros((len(queries), k), np.int64), np.zeros((len(queries), k), np.float32)
        if gpu is not None:
            import faiss

            gpu = gpu if gpu < faiss.get_num_gpus() else None

        def search_block(start: int) -> tuple[np.ndarray, np.ndarray]:
            block, rows, cosines = queries[start : start + step], [], []
            for part, first in zip(self.parts, self.starts, strict=False):
                segment, own_k = part.segment, min(k, len(part))
                if exact or segment.about.search is None:
                    found = exact_search(block, segment.vectors, own_k, part.dead)
                else:
                    settings = segment.about.search.scaled(effort)
                    found = segment.candidates.search(block, own_k, part.dead, settings, gpu)
                rows.append(found[0] + first)
                cosines.append(found[1])
            return best_first(np.hstack(rows), np.hstack(cosines), k)

        step = _QUERIES_A_TASK if gpu is None or exact else _QUERIES_A_GPU_TASK
        if len(queries) <= step:
            return search_block(0)
        blocks = _pool(os.getpid()).map(search_block, range(0, len(queries), step))
        rows, cosines = zip(*blocks, strict=True)
        return np.concatenate(rows), np.concatenate(cosines)

    @cached_property
    def _form_starts(self) -> np.ndarray:
        """A form's number counts on across the segments too."""
        return np.cumsum([0, *(len(part.segment.lexicon) for part in self.parts)])

    def _lexicons(self) -> Iterator[tuple[Lexicon, int]]:
        return zip((part.segment.lexicon for part in self.parts), self._form_starts, strict=False)

    def forms(self, forms: np.ndarray) -> pa.Array:
        """The texts of forms, which must be sorted."""
        texts = [s.forms.take(own) for s, _, own in self._split(forms, self._form_starts)]
        return pa.concat_arrays([pa.array([], pa.large_string()), *texts]).cast(pa.string())

    def titles(self, rows: np.ndarray) -> np.ndarray:
        """The form of each row's own name."""
        forms = np.zeros(len(rows), np.int64)
        for segment, at, own in self._split(rows):
            forms[at] = segment.take("titles", own)
        return forms + self._form_starts[self.starts.searchsorted(rows, "right") - 1]

    def with_keys(self, keys: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
        """As `Lexicon.with_keys`, with up to `most` from each segment."""
        found = [(_NONE, _NONE)]
        for lexicon, start in self._lexicons():
            owner, forms = lexicon.with_keys(keys, most)
            found.append((owner, forms + start))
        owner, forms = map(np.concatenate, zip(*found, strict=True))
        return owner, forms

    def near(
        self, features: Features, most: int, least: float, postings: int = POSTINGS
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """As `Lexicon.near`, with up to `most` from each segment."""
        found = [(_NONE, _NONE, np.zeros(0, np.float32))]
        if not features.counts.nnz:
            return found[0]
        queries = weighted(features, self.rarities(features.ids))
        for part, (lexicon, start) in zip(self.parts, self._lexicons(), strict=True):
            own = 0 if part.has_dead_names else least  # the best may be one of those
            query, forms, scores = lexicon.near(queries, features.ids, most, own, postings)
            found.append((query, forms + start, scores))
        query, forms, scores = map(np.concatenate, zip(*found, strict=True))
        return query, forms, scores

    def spellings(self, forms: np.ndarray, most: np.ndarray | int) -> tuple[np.ndarray, np.ndarray]:
        """As `Lexicon.spellings`, of the entities that have not been removed."""
        found = [(_NONE, np.zeros(0, SPELLING))]
        for part, start, first, end in zip(
            self.parts, self.starts, self._form_starts, self._form_starts[1:], strict=False
        ):
            at = np.flatnonzero((first <= forms) & (forms < end))
            owner, own = part.segment.lexicon.spellings(
                forms[at] - first, np.broadcast_to(most, forms.shape)[at]
            )
            if part.has_dead_names:
                alive = ~np.isin(own["row"], part.dead)
                owner, own = owner[alive], own[alive]
            own["row"] += np.uint32(start)
            found.append((at[owner], own))
        owner, spellings = map(np.concatenate, zip(*found, strict=True))
        return owner, spellings

    def holders(self, features: np.ndarray) -> np.ndarray:
        return sum(
            (own.holders(features) for own, _ in self._lexicons()),
            np.zeros(len(features), np.int64),
        )

    def rarities(self, features: np.ndarray) -> np.ndarray:
        return rarity(self.holders(features), self.form_count)

    @property
    def form_count(self) -> int:
        return int(self._form_starts[-1])

    @property
    def wording(self) -> Wording | None:
        """That of the first segment, which is the largest. It serves for the later ones' names too."""
        return self.parts[0].segment.wording if self.parts else None

    def by_wording(self, vectors: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
        """The first segment's entities that lie nearest to some names: (name, row)."""
        _, rows = self.parts[0].segment.wording_search.search(vectors, most)
        found = (
            (rows >= 0) & ~np.isin(rows, self.parts[0].dead) & vectors.any(axis=1, keepdims=True)
        )
        return found.nonzero()[0], rows[found]

    def centres(self, rows: np.ndarray, otherwise: np.ndarray) -> np.ndarray:
        """The mean of the wording's vectors of each row's names, where the first segment has it."""
        centres, at = otherwise.copy(), np.flatnonzero((rows >= 0) & (rows < self.starts[1]))
        centres[at] = self.parts[0].segment.take("wording_centres", rows[at])
        return centres


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """Threads that each search a block by themselves. A forked child gets its own."""
    import faiss

    return ThreadPoolExecutor(
        usable_cores(), "typevec-search", initializer=faiss.omp_set_num_threads, initargs=(1,)
    )
