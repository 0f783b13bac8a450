"""One segment's names: its distinct forms, the keys and features that find them, and their entities."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from typevec.names.columns import Features, Names, rarity, weighted
from typevec.names.strings import numbered, short_hashes
from typevec.names.vocabulary import WHOLE_WORD, forms_of
from typevec.support.arrays import bounds_of, greatest, places, ranges, ranks
from typevec.support.checked import CheckedFile

# One way to write one entity's name. `written` is a hash of it as it was given.
SPELLING = np.dtype([("row", "<u4"), ("count", "<f4"), ("written", "<u4"), ("flags", "u1")])
TITLE, LOWER_CASE, UPPER_CASE = 1, 2, 4
INITIALS = np.uint64(0x5BD1E9955BD1E995)  # added to a key that is a title's initials

_TITLES_OF_INITIALS = 24
_TRIGRAMS_A_WORD, _SELECTIVE = 6, 0.5
_BLOCK, _QUERIES_AT_ONCE = 100_000, 256

Arrays = dict[str, np.ndarray | pa.Array]


def spellings_of(text: pa.RecordBatch, rows: np.ndarray) -> tuple[pa.Array, np.ndarray]:
    """The form and the SPELLING of each name and alias of some entities, by entity."""
    names, aliases = text["name"], text["aliases"]
    bounds = aliases.offsets.to_numpy()
    owner, at = ranges(bounds[:-1], bounds[1:])
    others, uses = aliases.keys.take(at), aliases.items.to_numpy()[at]
    is_name = pc.equal(others, names.take(owner)).to_numpy(False)  # an alias may count the name
    counts = np.r_[np.bincount(owner, uses * is_name, len(names)), uses]
    owner = np.r_[np.arange(len(names)), owner]
    is_living = pc.not_equal(names, "").to_numpy(False)
    kept = np.flatnonzero(np.r_[is_living, ~is_name])
    kept = kept[np.argsort(owner[kept], kind="stable")]
    strings, found = pa.concat_arrays([names, others]).take(kept), np.zeros(len(kept), SPELLING)
    found["row"], found["count"] = rows[owner[kept]], counts[kept]
    found["written"] = short_hashes(strings)
    found["flags"] = LOWER_CASE * pc.utf8_is_lower(strings).to_numpy(False)
    found["flags"] += np.uint8(UPPER_CASE) * pc.utf8_is_upper(strings).to_numpy(False)
    found["flags"][kept < len(names)] += TITLE
    return forms_of(strings), found


def build_lexicon(text: Iterable[pa.RecordBatch]) -> Arrays:
    """The arrays that a `Lexicon` reads."""
    parts, found, rows = [], [], 0
    for batch in text:
        own_forms, own = spellings_of(batch, np.arange(rows, rows := rows + len(batch)))
        parts.append(own_forms.cast(pa.large_string()))
        found.append(own)
    forms, form = numbered(pa.concat_arrays(parts))
    spellings = np.concatenate(found)
    is_title = spellings["flags"] & TITLE > 0
    titles = np.zeros(rows, np.uint32)
    titles[spellings["row"][is_title]] = form[is_title]
    popularity = np.bincount(spellings["row"], spellings["count"], rows).astype(np.float32)
    fame = greatest(form, popularity[spellings["row"]], len(forms))
    order = np.lexsort((-popularity[spellings["row"]], -spellings["count"], form))
    keys, features = [], []
    for start in range(0, len(forms), _BLOCK):
        names = Names(forms[start : start + _BLOCK].cast(pa.string()))
        keys += [(own, at + start) for own, at in _keys(names)]
        features.append(names.features)
    return {
        "forms": forms,
        "form_bounds": bounds_of(np.bincount(form)).astype(np.uint32),
        "spellings": spellings[order],
        "titles": titles,
        "popularity": popularity,
        **_key_table(keys, fame, titles),
        **_postings(features, fame),
    }


def _keys(names: Names) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each kind of key, with the names that have one of their own. Initials come last."""
    seen = [np.zeros(len(names), np.uint64)]
    for own in map(names.keys, ("stems", "letters", "unqualified", "heads")):
        at = np.flatnonzero(np.all([own != earlier for earlier in seen], axis=0))
        seen.append(own)
        yield own[at], at
    at = np.flatnonzero(pc.utf8_length(names.texts("initials")).to_numpy() > 1)
    yield names.keys("initials")[at] + INITIALS, at


def _key_table(
    kinds: list[tuple[np.ndarray, np.ndarray]], fame: np.ndarray, titles: np.ndarray
) -> Arrays:
    is_title = np.bincount(titles, minlength=len(fame)) > 0
    keys, forms = (np.concatenate(column) for column in zip(*kinds, strict=True))
    is_initials = np.repeat(np.arange(len(kinds)) % 5 == 4, [len(at) for _, at in kinds])
    rank = ranks(
        np.unique(keys, return_inverse=True)[1],
        np.where(is_initials & ~is_title[forms], -1, fame[forms]),
    )
    kept = ~is_initials | (is_title[forms] & (rank < _TITLES_OF_INITIALS))
    order = np.lexsort((rank[kept], keys[kept]))
    return {"keys": keys[kept][order], "key_forms": forms[kept][order].astype(np.uint32)}


def _postings(blocks: list[Features], fame: np.ndarray) -> Arrays:
    ids = np.unique(np.concatenate([block.ids for block in blocks]))
    holders = np.zeros(len(ids), np.int64)
    for block in blocks:
        holders[ids.searchsorted(block.ids)] += np.bincount(block.counts.indices)
    rarities, matrices = rarity(holders, len(fame)), []
    while blocks:
        column = ids.searchsorted((block := blocks.pop(0)).ids).astype(np.int32)
        own = weighted(block, rarities[column])
        matrices.append(
            sparse.csr_matrix((own.data, column[own.indices], own.indptr), (own.shape[0], len(ids)))
        )
    by_feature = sparse.vstack(matrices, format="csr").tocsc()
    # Of the many names that hold a surname, the well known are the ones to bring back.
    by_feature.data *= (1 + 0.05 * np.log1p(fame)).astype(np.float32)[by_feature.indices]
    return {
        "features": ids,
        "feature_bounds": by_feature.indptr,
        "feature_forms": by_feature.indices,
        "feature_weights": by_feature.data,
    }


class Lexicon:
    """Reads the arrays that `build_lexicon` made."""

    def __init__(self, files: Mapping[str, CheckedFile]) -> None:
        self._files = files

    def _read(self, name: str) -> np.ndarray:
        return self._files[f"{name}.npy"].array

    def __len__(self) -> int:
        return len(self._read("form_bounds")) - 1

    def with_keys(self, keys: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
        """The forms that have each key, the best known first: (place in `keys`, form)."""
        known = self._read("keys")
        found = np.flatnonzero((first := places(keys, known)) >= 0)
        first, end = first[found], known.searchsorted(keys[found], "right")
        owner, at = ranges(first, np.minimum(end, first + most))
        return found[owner], self._read("key_forms")[at].astype(np.int64)

    def spellings(self, forms: np.ndarray, most: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The commonest SPELLINGs of each form: (place in `forms`, spelling)."""
        bounds = self._read("form_bounds")
        owner, at = ranges(bounds[forms], np.minimum(bounds[forms + 1], bounds[forms] + most))
        return owner, self._read("spellings")[at]

    def holders(self, features: np.ndarray) -> np.ndarray:
        """How many forms have each feature."""
        return self._holders(places(features, self._read("features")))

    def _holders(self, at: np.ndarray) -> np.ndarray:
        bounds = self._read("feature_bounds")
        return np.where(at < 0, 0, bounds[at + 1] - bounds[at])

    @cached_property
    def _by_feature(self) -> sparse.csr_matrix:
        parts = tuple(self._read(f"feature_{own}") for own in ("weights", "forms", "bounds"))
        return sparse.csr_matrix(parts, shape=(len(parts[2]) - 1, len(self)))

    def near(
        self,
        queries: sparse.csr_matrix,
        features: np.ndarray,
        most: int,
        least: float,
        postings: int,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The forms that share most of each query's rarer features: (query, form, score).

        Those with under `least` of the query's best score are left out. A query takes its features
        while they are in no more than about `postings` forms together.
        """
        column = places(features, self._read("features"))
        query = np.repeat(np.arange(queries.shape[0]), np.diff(queries.indptr))
        sizes = (holders := self._holders(column))[queries.indices]
        # A word weighs as much as several trigrams. Of equal features, the lower hash comes first.
        costs = holders * np.where(features & WHOLE_WORD, 1, _TRIGRAMS_A_WORD)
        by_cost = np.argsort(np.argsort(costs, kind="stable"))
        order = np.argsort((query << 32) + by_cost[queries.indices])
        spent = bounds_of(sizes := sizes[order])
        spent = spent[:-1] - spent[queries.indptr[query]]
        kept = order[((spent + sizes <= postings) | (4 * spent <= postings)) & (sizes > 0)]
        bounds = query[kept].searchsorted(np.arange(queries.shape[0] + 1))
        rare = sparse.csr_matrix(
            (queries.data[kept], column[queries.indices[kept]], bounds),
            (queries.shape[0], self._by_feature.shape[0]),
        )
        found = [
            _best(rare[first : first + _QUERIES_AT_ONCE] @ self._by_feature, most, least, first)
            for first in range(0, rare.shape[0], _QUERIES_AT_ONCE)
        ]
        query, form, score = map(np.concatenate, zip(*found, strict=True))
        at = ranks(query, score) < most
        return query[at], form[at].astype(np.int64), score[at]


def _best(
    scores: sparse.csr_matrix, most: int, least: float, first: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The entries with `least` of their row's greatest, less some that are not among its `most`
    best: (`first` + row, column, score)."""
    rows = np.flatnonzero(sizes := np.diff(scores.indptr))
    best = np.maximum.reduceat(scores.data, scores.indptr[rows])
    lowest = best * np.float32(least)
    if least < _SELECTIVE:  # there would be many to sort
        for row in np.flatnonzero(sizes[rows] > most).tolist():
            own = scores.data[scores.indptr[rows[row]] : scores.indptr[rows[row] + 1]]
            lowest[row] = max(lowest[row], np.partition(own, -most)[-most])
    at = np.flatnonzero(scores.data >= np.repeat(lowest, sizes[rows]))
    return first + scores.indptr.searchsorted(at, "right") - 1, scores.indices[at], scores.data[at]
