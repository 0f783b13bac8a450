"""All of an index's segments as one read-only table. A row number counts on across them."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, cached_property

import faiss
import numpy as np
import pyarrow as pa
from scipy import sparse

from typevec.index.names import POSTING, inverse_frequency, weigh
from typevec.index.segment import Segment
from typevec.index.sparse import UnitVectors, best_first, exact_search, pair_cosines
from typevec.index.store import Part
from typevec.names.keywords import KEYWORDS
from typevec.names.spelling import TRIGRAM_BUCKETS, trigrams
from typevec.records import Entity
from typevec.support.processes import usable_cores

_QUERIES_A_TASK = 128
_QUERIES_A_GPU_TASK = 4096


class Catalogue:
    def __init__(self, parts: Sequence[Part], types: int, k: int) -> None:
        self.parts = tuple(parts)
        self.types, self.k = types, k
        self.starts = np.cumsum([0, *(len(part.segment) for part in parts)])

    def __len__(self) -> int:
        return sum(map(len, self.parts))

    @property
    def is_counted(self) -> bool:
        """Whether enough aliases have counts for the lack of one to mean something."""
        return bool(20 * sum(part.segment.about.counted for part in self.parts) > self.starts[-1])

    @property
    def is_described(self) -> bool:
        return bool(2 * sum(part.segment.about.described for part in self.parts) > self.starts[-1])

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

    def labels(self, rows: np.ndarray, column: str) -> list[str]:
        """The `id` or the `name` of each row."""
        labels = np.empty(len(rows), object)
        for segment, at, own in self._split(rows):
            labels[at] = segment.labels[column].take(own).to_numpy(zero_copy_only=False)
        found: list[str] = labels.tolist()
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
            lengths[at] = segment.lengths[own]
        return UnitVectors(ids, values, self.types), lengths

    def popularity(self, rows: np.ndarray) -> np.ndarray:
        """The sum of each row's alias counts."""
        return self._gather(rows, np.zeros(len(rows)), lambda segment: segment.names.popularity)

    def description_keys(self, rows: np.ndarray) -> np.ndarray:
        """A hash of each row's description, or 0 for a short one."""
        return self._gather(
            rows, np.zeros(len(rows), int), lambda segment: segment.description_keys
        )

    def keywords(self, rows: np.ndarray) -> np.ndarray:
        return self._gather(
            rows, np.zeros((len(rows), KEYWORDS), int), lambda segment: segment.keywords
        )

    def _gather(
        self, rows: np.ndarray, out: np.ndarray, column: Callable[[Segment], np.ndarray]
    ) -> np.ndarray:
        for segment, at, own in self._split(rows):
            out[at] = column(segment)[own]
        return out

    def cosines(self, queries: UnitVectors, query: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """As `pair_cosines`."""
        cosines = np.zeros(len(rows), np.float32)
        for segment, at, own in self._split(rows):
            cosines[at] = pair_cosines(queries, query[at], segment.vectors, own)
        return cosines

    def _split(self, rows: np.ndarray) -> Iterator[tuple[Segment, np.ndarray, np.ndarray]]:
        """Each segment that holds some of `rows`, their places in `rows`, and its own numbers."""
        for part, start, end in zip(self.parts, self.starts, self.starts[1:], strict=False):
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
        gpu = gpu if gpu is not None and gpu < faiss.get_num_gpus() else None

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

    def postings(self, keys: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """Every spelling of these folded names: its position in `keys`, rising, and its POSTING."""
        owners, postings = [np.zeros(0, np.int64)], [np.zeros(0, POSTING)]
        for part, start in zip(self.parts, self.starts, strict=False):
            owner, own = part.segment.names.exact(keys)
            if len(part.dead):
                alive = ~np.isin(own["row"], part.dead)
                owner, own = owner[alive], own[alive]
            own["row"] += np.uint32(start)
            owners.append(owner)
            postings.append(own)
        owner = np.concatenate(owners)
        order = np.argsort(owner, kind="stable")
        return owner[order], np.concatenate(postings)[order]

    def has_name(self, key: str) -> bool:
        """Whether a folded name is here, or was until it was removed."""
        return any(key in part.segment.names.trie for part in self.parts)

    def has_name_starting(self, prefix: str) -> bool:
        tries = (part.segment.names.trie for part in self.parts)
        return any(next(trie.iterkeys(prefix), None) is not None for trie in tries)

    def trigram_vectors(self, names: Sequence[str]) -> sparse.csr_array:
        return weigh(trigrams(names), self._rarity)

    def near_names(self, queries: sparse.csr_array, most: int) -> list[list[str]]:
        """For each of `trigram_vectors`, up to `most` folded names from each segment."""
        found: list[dict[str, None]] = [{} for _ in range(queries.shape[0])]
        for part in self.parts:
            for names, more in zip(found, part.segment.names.near(queries, most), strict=True):
                names.update(dict.fromkeys(more))
        return [*map(list, found)]

    @cached_property
    def _rarity(self) -> np.ndarray:
        names = [part.segment.names for part in self.parts]
        counts = sum((n.trigram_counts for n in names), np.zeros(TRIGRAM_BUCKETS, np.int64))
        return inverse_frequency(counts, sum(len(n.trie) for n in names))


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """Threads that each search a block by themselves. A forked child gets its own."""
    return ThreadPoolExecutor(
        usable_cores(), "typevec-search", initializer=faiss.omp_set_num_threads, initargs=(1,)
    )
