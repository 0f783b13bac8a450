"""Candidates by name: exact matches, and near ones."""

import re
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from rapidfuzz.distance import OSA

from typevec.index.catalogue import Catalogue
from typevec.index.names import BEFORE_COMMA, LISTED, TITLE, UNQUALIFIED, UPPER_CASE, spelling_hash
from typevec.linking.pairs import COLUMN, Pairs, union
from typevec.names.spelling import fold, stems
from typevec.support.arrays import ranges

MAX_NAMESAKES = 1000
_NAMES_FETCHED, _NAMES_KEPT, _ENTITIES_A_LOOSE_NAME = 30, 12, 3
_LONGEST_NEAR_QUERY = 300
_NUMBER = re.compile(r"\d+|\b[ivx]{1,4}\b")

LIKENESS = (
    "same words",
    "misspelling",
    "part of name",
    "start of name",
    "end of name",
    "name is part",
    "other numbers",
)
LIKENESS_COLUMNS = [COLUMN[signal] for signal in LIKENESS]


# A folded name's stems: joined in order, joined sorted, each once, and the numbers in them. Being
# only tuples and text, the many that are cached cost the garbage collector nothing.
Words = tuple[str, str, tuple[str, ...], tuple[str, ...]]


@lru_cache(1 << 16)
def words_of(key: str) -> Words:
    words = stems(key)
    text = " ".join(words)
    numbers = _NUMBER.findall(text)
    return text, " ".join(sorted(words)), (*{*words},), (*sorted({*numbers}),) if numbers else ()


def likeness(mention: Words, name: Words) -> tuple[bool, ...]:
    """The LIKENESS signals."""
    text, ordered, words, numbers = mention
    own_text, own_ordered, own_words, own_numbers = name
    if ordered == own_ordered or text.replace(" ", "") == own_text.replace(" ", ""):
        return True, False, False, False, False, False, False
    slips = (len(text) >= 5) + (len(text) >= 12)
    misspelt = (
        abs(len(text) - len(own_text)) <= slips
        and numbers == own_numbers
        and min(OSA.distance(text, own_text), OSA.distance(ordered, own_ordered)) <= slips
        and all(len(word) > 2 for word in {*words} ^ {*own_words})  # as in vitamins B and D
    )
    shared = len({*words}.intersection(own_words))
    is_part, has_part = len(own_words) > shared == len(words), len(words) > shared == len(own_words)
    starts, ends = own_text.startswith(f"{text} "), own_text.endswith(f" {text}")
    return False, misspelt, is_part, starts, ends, has_part, numbers != own_numbers


def exact_pairs(catalogue: Catalogue, mentions: np.ndarray, spellings: Sequence[str]) -> Pairs:
    """The entities with a name or an alias that folds to the same as each mention's spelling."""
    distinct, which = _distinct(spellings)
    owner, postings = catalogue.postings([fold(spelling) for spelling in distinct])
    pairs, group, counts, shares = _by_entity(owner, postings)

    def anywhere(holds: np.ndarray) -> np.ndarray:
        return np.bincount(group, holds, len(pairs)) > 0

    hashes = np.array([*map(spelling_hash, distinct)], np.uint32)
    upper = np.array([spelling.isupper() for spelling in distinct], bool)
    pairs["exact name"] = 1
    pairs["title"] = anywhere(postings["flags"] & TITLE)
    if not catalogue.is_counted:  # where nothing was counted, someone chose each alias
        pairs["listed name"] = anywhere(postings["flags"] & LISTED)
    pairs["title without qualifier"] = anywhere(postings["flags"] & UNQUALIFIED)
    pairs["title before comma"] = anywhere(postings["flags"] & BEFORE_COMMA)
    pairs["same spelling"] = anywhere(postings["spelling"] == hashes[owner])
    short = np.array([len(spelling) <= 5 for spelling in distinct], bool)[pairs.mention]
    alike = anywhere((postings["flags"] & UPPER_CASE > 0) == upper[owner])
    pairs["acronym and word"] = short & ~alike
    pairs["duplicate"] = _is_duplicate(catalogue, pairs)
    pairs["alias count"], pairs["alias share"] = np.log1p(counts), shares
    return _spread(pairs.take(_rank(pairs.mention, -counts) < MAX_NAMESAKES), which, mentions)


def near_pairs(catalogue: Catalogue, mentions: np.ndarray, spellings: Sequence[str]) -> Pairs:
    """The entities whose other names are most like each mention's spelling."""
    keys, which = _distinct([fold(spelling[:_LONGEST_NEAR_QUERY]) for spelling in spellings])
    queries = [words_of(key) for key in keys]
    vectors = catalogue.trigram_vectors([text for text, *_ in queries])
    fetched = catalogue.near_names(vectors, _NAMES_FETCHED)
    found = [
        (q, name) for q, names in enumerate(fetched) for name in sorted(names) if name != keys[q]
    ]
    if not found:
        return Pairs.of([], [])
    query = np.array([q for q, _ in found])
    names = [words_of(name) for _, name in found]
    similarity = (vectors[query] * catalogue.trigram_vectors([n[0] for n in names])).sum(axis=1)
    alike = np.array(
        [likeness(queries[q], name) for q, name in zip(query.tolist(), names, strict=True)]
    )
    close = alike[:, 0] | alike[:, 1]
    merit = similarity + close + 0.3 * alike[:, 2]
    kept = np.flatnonzero(_rank(query, -merit) < _NAMES_KEPT)
    kept = kept[np.argsort(-merit[kept], kind="stable")]  # an entity keeps its best name's signals

    pairs, _, counts, shares = _by_entity(*catalogue.postings([found[at][1] for at in kept]))
    name = kept[pairs.mention]
    pairs["near name"], pairs["similarity"], pairs["near alias share"] = 1, similarity[name], shares
    pairs.signals[:, LIKENESS_COLUMNS] = alike[name]
    pairs["part of many names"] = (
        alike[:, 2] * np.log(np.maximum(1, np.bincount(query, alike[:, 2])))[query]
    )[name]
    room = np.where(close[name], MAX_NAMESAKES, _ENTITIES_A_LOOSE_NAME)
    pairs = Pairs(query[name], pairs.row, pairs.signals).take(_rank(name, -counts) < room)
    return _spread(union(pairs), which, mentions)


def _is_duplicate(catalogue: Catalogue, pairs: Pairs) -> np.ndarray:
    """Whether another of a mention's candidates has the same description and more links."""
    keys, popularity = catalogue.description_keys(pairs.row), catalogue.popularity(pairs.row)
    _, twins = np.unique((pairs.mention << 32) + keys, return_inverse=True)
    most = np.zeros(len(pairs))
    np.maximum.at(most, twins, popularity)
    is_lesser: np.ndarray = (keys != 0) & (popularity < most[twins])
    return is_lesser


def _distinct(texts: Sequence[str]) -> tuple[list[str], np.ndarray]:
    seen: dict[str, int] = {}
    which = np.array([seen.setdefault(text, len(seen)) for text in texts], np.int64)
    return list(seen), which


def _by_entity(
    owner: np.ndarray, postings: np.ndarray
) -> tuple[Pairs, np.ndarray, np.ndarray, np.ndarray]:
    """A pair for each name and entity, each posting's pair, and each pair's count and share."""
    keys, group = np.unique((owner << 32) + postings["row"], return_inverse=True)
    pairs = Pairs.of(keys >> 32, keys & 0xFFFFFFFF)
    counts = np.bincount(group, postings["count"], len(pairs))
    return pairs, group, counts, counts / (np.bincount(pairs.mention, counts)[pairs.mention] + 0.5)


def _rank(group: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Each value's place in its group, from 0 for the least."""
    order = np.lexsort((values, group))
    rank = np.empty(len(order), np.int64)
    rank[order] = np.arange(len(order)) - np.searchsorted(group[order], group[order])
    return rank


def _spread(pairs: Pairs, which: np.ndarray, mentions: np.ndarray) -> Pairs:
    """Give each mention the pairs that were found for its distinct spelling."""
    owner, at = ranges(*(np.searchsorted(pairs.mention, which, side) for side in ("left", "right")))
    return Pairs(mentions[owner], pairs.row[at], pairs.signals[at])
