"""One segment's names: a trie for exact matches, and trigram postings for near ones."""

from array import array
from collections.abc import Iterable, Sequence
from pathlib import Path

import marisa_trie
import numpy as np
import xxhash
from scipy import sparse

from typevec.names.spelling import TRIGRAM_BUCKETS, before_comma, fold, stems, trigrams, unqualified
from typevec.support.arrays import mapped, ranges

# One spelling of one entity's name. `spelling` is a hash of it as written.
POSTING = np.dtype([("row", "<u4"), ("count", "<f4"), ("spelling", "<u4"), ("flags", "u1")])
TITLE, UNQUALIFIED, LOWER_CASE, UPPER_CASE, BEFORE_COMMA, LISTED = 1, 2, 4, 8, 16, 32

_POSTINGS_PER_QUERY = 6000
_BLOCK = 100_000


def spelling_hash(name: str) -> int:
    return xxhash.xxh32_intdigest(name.encode(errors="replace"))


def write_names(folder: Path, entities: Iterable[tuple[str, list[tuple[str, float]]]]) -> None:
    """Index each entity's name and its (alias, count) pairs."""
    keys: list[str] = []
    rows, counts, spellings, flags = array("I"), array("f"), array("I"), array("B")
    size = 0
    for size, (name, aliases) in enumerate(entities, 1):
        bare, listed = unqualified(name), {name: 0.0} | dict(aliases)
        kinds = {before_comma(bare): BEFORE_COMMA, bare: UNQUALIFIED, name: TITLE}
        for spelling, count in (dict.fromkeys(kinds, 0.0) | listed).items():
            keys.append(fold(spelling))
            rows.append(size - 1)
            counts.append(count)
            spellings.append(spelling_hash(spelling))
            kind = kinds.get(spelling, 0) | LISTED * (spelling in listed)
            flags.append(kind | LOWER_CASE * spelling.islower() | UPPER_CASE * spelling.isupper())
    trie = marisa_trie.Trie(keys)
    (folder / "names.marisa").write_bytes(trie.tobytes())
    key_ids = np.fromiter(map(trie.key_id, keys), np.int32, len(keys))
    order = np.argsort(key_ids, kind="stable")
    bounds = np.searchsorted(key_ids[order], np.arange(len(trie) + 1))
    postings = np.rec.fromarrays([rows, counts, spellings, flags], POSTING)[order]
    popularity = np.bincount(postings["row"], postings["count"], size).astype(np.float32)
    np.save(folder / "name_bounds.npy", bounds.astype(np.uint32))
    np.save(folder / "name_postings.npy", postings)
    np.save(folder / "popularity.npy", popularity)
    most_linked = np.maximum.reduceat(popularity[postings["row"]], bounds[:-1])
    _write_trigrams(folder, [keys[at] for at in order[bounds[:-1]]], most_linked)


def _write_trigrams(folder: Path, keys: list[str], popularity: np.ndarray) -> None:
    blocks = [
        trigrams([" ".join(stems(key)) for key in keys[at : at + _BLOCK]])
        for at in range(0, len(keys), _BLOCK)
    ]
    counts = sum(np.bincount(block.indices, minlength=TRIGRAM_BUCKETS) for block in blocks)
    rarity = inverse_frequency(np.asarray(counts), len(keys))
    for at, block in zip(range(0, len(keys), _BLOCK), blocks, strict=True):
        weigh(block, rarity)
        # Of the many names that hold a surname, the well known are the ones to bring back.
        boost = 1 + 0.05 * np.log1p(popularity[at : at + _BLOCK])
        block.data *= np.repeat(boost, np.diff(block.indptr))
    by_name = sparse.vstack(blocks, format="csr")
    blocks.clear()
    by_trigram = by_name.tocsc()
    np.save(folder / "trigram_bounds.npy", by_trigram.indptr)
    np.save(folder / "trigram_names.npy", by_trigram.indices)
    np.save(folder / "trigram_weights.npy", by_trigram.data)


def inverse_frequency(counts: np.ndarray, names: int) -> np.ndarray:
    rarity: np.ndarray = (np.log((1 + names) / (1 + counts)) + 1).astype(np.float32)
    return rarity


def weigh(counts: sparse.csr_array, rarity: np.ndarray) -> sparse.csr_array:
    """Turn trigram counts, in place, into TF-IDF vectors of length 1."""
    counts.data *= rarity[counts.indices]
    row = np.repeat(np.arange(counts.shape[0]), np.diff(counts.indptr))
    counts.data /= np.sqrt(np.bincount(row, counts.data**2))[row]
    return counts


class Names:
    def __init__(self, folder: Path) -> None:
        self.trie = marisa_trie.Trie().mmap(str(folder / "names.marisa"))
        self.bounds = mapped(folder / "name_bounds.npy")
        self.postings = mapped(folder / "name_postings.npy")
        self.popularity = mapped(folder / "popularity.npy")
        parts = tuple(mapped(folder / f"trigram_{p}.npy") for p in ("weights", "names", "bounds"))
        self._by_trigram = sparse.csr_array(parts, shape=(TRIGRAM_BUCKETS, len(self.trie)))
        self.trigram_counts = np.diff(parts[2])

    def exact(self, keys: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """The postings of folded names, and for each the position of its name in `keys`."""
        key_ids = np.array([self.trie.get(key, -1) for key in keys], np.int64)
        known = np.flatnonzero(key_ids >= 0)
        owner, at = ranges(self.bounds[key_ids[known]], self.bounds[key_ids[known] + 1])
        return known[owner], self.postings[at]

    def near(self, queries: sparse.csr_array, most: int) -> list[list[str]]:
        """For each TF-IDF vector, the folded names that share most of its rarer trigrams."""
        row = np.repeat(np.arange(queries.shape[0]), np.diff(queries.indptr))
        sizes = self.trigram_counts[queries.indices].astype(np.int64)
        order = np.lexsort((sizes, row))
        spent = np.cumsum(sizes[order]) - sizes[order]
        spent -= spent[queries.indptr[row]]
        rare = queries.copy()
        rare.data[order[spent > _POSTINGS_PER_QUERY]] = 0
        rare.eliminate_zeros()
        scores = rare @ self._by_trigram
        found = []
        for start, end in zip(scores.indptr, scores.indptr[1:], strict=False):
            key_ids = scores.indices[start:end]
            if len(key_ids) > most:
                key_ids = key_ids[np.argpartition(scores.data[start:end], -most)[-most:]]
            found.append([*map(self.trie.restore_key, key_ids.tolist())])
        return found
