"""Many names as columns of their words, with the keys and features by which they are found."""

import struct
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from typevec.names.words import MARKS, Kind, facts
from typevec.support.arrays import bounds_of, ranges, sums
from typevec.support.memo import Memo
from typevec.support.threads import computed_once

MOST_PIECES = 48  # of a name; the rest is not compared
WHOLE_WORD = np.uint32(1)  # the bit that tells a word's feature from a trigram's
_MINOR_WORDS = 18
_BASE = 0x9E3779B97F4A7C15  # odd, and so it has an inverse


def _powers(count: int) -> list[np.ndarray]:
    return [np.cumprod(np.full(count, own, np.uint64)) for own in (_BASE, pow(_BASE, -1, 1 << 64))]


_SHORT, _kept_powers = 1 << 19, cache(_powers)


class Joined:
    """Any run of neighbouring strings as one, and its hash. Where they were split has no part."""

    def __init__(self, strings: pa.Array) -> None:
        _, offsets, self._data = strings.buffers()
        self._offsets = np.frombuffer(offsets, np.int32, len(strings) + 1, 4 * strings.offset)

    def strings(self, bounds: np.ndarray) -> pa.Array:
        buffers = [None, pa.py_buffer(self._offsets[bounds]), self._data]
        return pa.Array.from_buffers(pa.string(), len(bounds) - 1, buffers)

    @computed_once
    def _running(self) -> tuple[np.ndarray, np.ndarray]:
        content = np.frombuffer(self._data or b"", np.uint8, self._offsets[-1])
        size = 1 << len(content).bit_length()
        powers, inverses = _kept_powers(size) if size <= _SHORT else _powers(len(content) + 1)
        totals = np.zeros(len(content) + 1, np.uint64)
        np.cumsum(content * powers[1 : len(totals)], out=totals[1:])
        return totals[self._offsets], inverses[self._offsets]

    def hashes(self, starts: Any, ends: Any) -> np.ndarray:
        """uint64, and 0 for no text."""
        totals, inverses = self._running
        return (totals[ends] - totals[starts]) * inverses[starts]


def hashes(strings: pa.Array) -> np.ndarray:
    return Joined(strings).hashes(slice(None, -1), slice(1, None))


def short_hashes(strings: pa.Array) -> np.ndarray:
    return (hashes(strings) >> np.uint64(32)).astype(np.uint32)


def numbered(strings: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """The distinct strings, and each one's place among those."""
    encoded = strings.dictionary_encode()
    return encoded.dictionary, encoded.indices.to_numpy()


def _packed(word: str) -> bytes:
    """`facts` as one value, which Arrow takes far faster than a tuple: _HEAD, and then the stem."""
    stem, kind, rank, prefix = facts(word)
    prefix_id = len(prefix) + (zlib.crc32(prefix.encode()) % 4096 << 4) if prefix else 0
    return _PACK(kind, rank, prefix_id, _MARKS.get(word, len(MARKS))) + stem.encode()


_PACK, _MARKS = struct.Struct("<BiHB").pack, {mark: at for at, mark in enumerate(MARKS)}
_HEAD = np.dtype([("kind", "u1"), ("rank", "<i4"), ("prefix", "<u2"), ("mark", "u1")])
_FACTS = Memo(_packed)


class Vocabulary:
    """`facts` of some distinct words, as columns. A prefix's lowest four bits are its length."""

    def __init__(self, words: pa.Array) -> None:
        self.words = words
        self.texts = words.to_numpy(zero_copy_only=False)
        packed = pa.array([*map(_FACTS.__getitem__, self.texts)], pa.binary())
        self.stems = pc.binary_slice(packed, _HEAD.itemsize, 1 << 30).view(pa.string())
        heads = pc.binary_slice(packed, 0, _HEAD.itemsize).buffers()[2]
        known = np.frombuffer(heads, _HEAD, len(words))
        self.kinds, self.ranks, self.prefixes, marks = (known[n].copy() for n in _HEAD.names or ())
        self.features = short_hashes(self.stems) | WHOLE_WORD
        self.opens, self.closes, self.comma, self.possessive = (marks == at for at in range(4))

    @computed_once
    def letters(self) -> pa.Array:
        """The words, with a number ended as in its stem."""
        numbers = pc.binary_join_element_wise(self.words, "|", "")
        return pc.if_else(pc.utf8_is_digit(self.words), numbers, pc.utf8_ltrim(self.words, "'"))

    @computed_once
    def lengths(self) -> np.ndarray:
        return pc.utf8_length(self.words).to_numpy()

    @computed_once
    def initials(self) -> pa.Array:
        """Empty for words such as `for` and `in`."""
        is_minor = (self.ranks >= 0) & (self.ranks < _MINOR_WORDS) & (self.lengths > 1)
        return pc.if_else(is_minor, "", pc.utf8_slice_codeunits(self.words, 0, 1))


@dataclass(frozen=True)
class Features:
    """`counts` is [names, features]. `ids` rises, and has each column's hash."""

    counts: sparse.csr_matrix
    ids: np.ndarray

    def of(self, names: np.ndarray, words_only: bool = False) -> "Features":
        if not words_only:
            return Features(self.counts[names], self.ids)
        is_word = self.ids & WHOLE_WORD > 0
        return Features(self.counts[names][:, is_word], self.ids[is_word])


class Names:
    """Name `i` has the tokens from `bounds[i]` to `bounds[i + 1]`, and `word` has each one's word.

    A *piece* is a word or a whole code. Brackets and commas are no tokens, but mark those near them.
    """

    def __init__(self, forms: pa.Array | Sequence[str]) -> None:
        self.forms = forms if isinstance(forms, pa.Array) else pa.array(forms, pa.string())
        self._keys: dict[str, np.ndarray] = {}
        split = pc.list_slice(pc.split_pattern(self.forms, " "), 0, MOST_PIECES)
        self._piece_bounds = bounds_of(split.value_lengths().to_numpy())
        pieces, self._piece = numbered(split.flatten())
        parts = pc.list_slice(pc.split_pattern(pieces, "-"), 0, MOST_PIECES // 4)
        words, self._part_word = numbered(parts.flatten())
        self._part_bounds = parts_at = bounds_of(parts.value_lengths().to_numpy())
        self.vocabulary = vocabulary = Vocabulary(words)

        piece, at = ranges(parts_at[self._piece], parts_at[self._piece + 1])
        word = self._part_word[at]
        name = np.repeat(np.arange(len(self)), np.diff(self._piece_bounds))[piece]
        first = np.searchsorted(name, np.arange(len(self)))

        def so_far(flags: np.ndarray) -> np.ndarray:
            total = np.cumsum(flags)
            return total - (total - flags)[first[name]]

        is_word = ~(vocabulary.opens | vocabulary.closes | vocabulary.comma)[word]
        bracketed = so_far(vocabulary.opens[word]) > so_far(vocabulary.closes[word])
        after_comma = so_far(vocabulary.comma[word] & ~bracketed) > 0
        self.word, self.name = word[is_word], name[is_word]
        self.bracketed, self.after_comma = bracketed[is_word], after_comma[is_word]
        self.in_code = (np.diff(parts_at) > 1)[self._piece[piece[is_word]]]
        self.bounds = np.searchsorted(self.name, np.arange(len(self) + 1))

    def __len__(self) -> int:
        return len(self.forms)

    @computed_once
    def kinds(self) -> np.ndarray:
        """Each token's Kind. A legal form is one only at the end, and after another word."""
        kinds = self.vocabulary.kinds[self.word]
        is_plain = (kinds & (Kind.LEGAL_FORM | Kind.FILLER) == 0) & ~self.bracketed
        before = np.append(0, np.cumsum(is_plain))
        here = before[:-1]
        at_end = (here == before[self.bounds[1:]][self.name]) & (
            here > before[self.bounds[:-1]][self.name]
        )
        return np.where(at_end & ~self.in_code, kinds, kinds & ~np.uint8(Kind.LEGAL_FORM))

    @computed_once
    def telling(self) -> np.ndarray:
        """The tokens that are no filler or legal form, or all those of a name that has no other."""
        telling = self.kinds & (Kind.FILLER | Kind.LEGAL_FORM) == 0
        return telling | (sums(telling, self.bounds) == 0)[self.name]

    def _joined(self, strings: pa.Array, kept: np.ndarray | None = None) -> pa.Array:
        if kept is None:
            return Joined(strings.take(self.word)).strings(self.bounds)
        return Joined(strings.take(self.word[kept])).strings(
            np.append(0, np.cumsum(kept))[self.bounds]
        )

    @computed_once
    def letters(self) -> pa.Array:
        """Each name's words as they are, with nothing between them."""
        return self._joined(self.vocabulary.letters)

    @computed_once
    def stems(self) -> pa.Array:
        """The same of its telling words' stems. Two names that share these count as one name."""
        return self._joined(self.vocabulary.stems, self.telling)

    @computed_once
    def unqualified(self) -> pa.Array:
        """`stems`, without what stands in brackets."""
        return self._joined(self.vocabulary.stems, self.telling & ~self.bracketed)

    @computed_once
    def heads(self) -> pa.Array:
        """`unqualified`, up to the first comma."""
        kept = self.telling & ~self.bracketed & ~self.after_comma
        return self._joined(self.vocabulary.stems, kept)

    @computed_once
    def initials(self) -> pa.Array:
        kept = self.telling & ~self.bracketed & ~self.after_comma
        return self._joined(self.vocabulary.initials, kept)

    def keys(self, kind: str) -> np.ndarray:
        """The hashes of `letters`, `stems`, `unqualified`, `heads` or `initials`."""
        if kind not in self._keys:
            self._keys[kind] = hashes(getattr(self, kind))
        return self._keys[kind]

    @computed_once
    def _piece_texts(self) -> np.ndarray:
        vocabulary = self.vocabulary
        joined = Joined(vocabulary.words.take(self._part_word)).strings(self._part_bounds)
        alone = vocabulary.stems.take(self._part_word[self._part_bounds[:-1]])
        texts = pc.if_else(np.diff(self._part_bounds) > 1, joined, pc.utf8_rtrim(alone, "|"))
        return texts.to_numpy(zero_copy_only=False)

    @computed_once
    def codes(self) -> tuple[np.ndarray, np.ndarray]:
        """The bounds of each name's codes, and their texts. A code is a long number, or has one."""
        is_number = self.vocabulary.kinds[self._part_word[self._part_bounds[:-1]]] & Kind.NUMBER > 0
        lengths = sums(self.vocabulary.lengths[self._part_word], self._part_bounds)
        is_digits = is_number & pc.utf8_is_digit(pa.array(self._piece_texts, pa.string())).to_numpy(
            False
        )
        is_code = ((np.diff(self._part_bounds) > 1) | (is_digits & (lengths > 4)))[self._piece]
        bounds = np.append(0, np.cumsum(is_code))[self._piece_bounds]
        return bounds, self._piece_texts[self._piece[is_code]]

    @computed_once
    def features(self) -> Features:
        """Each name's stems, and the character trigrams of its pieces. Word order has no part."""
        vocabulary, texts = self.vocabulary, self._piece_texts
        text = f" {' '.join(texts)} "
        codes = np.frombuffer(text.encode("utf-32-le", "replace"), np.uint32)
        is_gap = codes == ord(" ")
        inside = np.flatnonzero(~is_gap[1:-1])
        mixed = (codes[inside] * np.uint32(1_000_003) + codes[inside + 1]) * np.uint32(1_000_003)
        trigrams = (mixed + codes[inside + 2]) * np.uint32(2_654_435_761) << np.uint32(1)
        piece = np.append(
            np.cumsum(is_gap)[inside] - 1, ranges(self._part_bounds[:-1], self._part_bounds[1:])[0]
        )
        found = np.append(trigrams, vocabulary.features[self._part_word])
        is_mark = vocabulary.opens | vocabulary.closes | vocabulary.comma | vocabulary.possessive
        kept = ~is_mark[self._part_word[self._part_bounds[:-1]]][piece]
        ids, column = np.unique(found[kept], return_inverse=True)
        ones = np.ones(max(len(column), len(self._piece)), np.float32)
        of_pieces = sparse.csr_matrix(
            (ones[: len(column)], (piece[kept], column)), (len(texts), len(ids))
        )
        parts = (ones[: len(self._piece)], self._piece, self._piece_bounds)
        return Features(sparse.csr_matrix(parts, (len(self), len(texts))) @ of_pieces, ids)


def rarity(holders: np.ndarray, names: int) -> np.ndarray:
    """The inverse document frequency of features that so many of the names hold."""
    return (np.log((1 + names) / (1 + holders)) + 1).astype(np.float32)


def weighted(features: Features, rarities: np.ndarray) -> sparse.csr_matrix:
    """TF-IDF, in which a name's trigrams have length 1 and so have its words."""
    counts = features.counts
    values = np.sqrt(counts.data) * rarities[counts.indices]
    half = 2 * np.repeat(np.arange(counts.shape[0]), np.diff(counts.indptr))
    half += (features.ids & WHOLE_WORD)[counts.indices]
    values /= np.sqrt(np.bincount(half, values**2)).astype(np.float32)[half]
    return sparse.csr_matrix((values, counts.indices, counts.indptr), counts.shape)


def cosines(
    features: Features, rarities: np.ndarray, first: np.ndarray, second: np.ndarray
) -> np.ndarray:
    """Of each pair's trigrams and of its words, by TF-IDF: [2, pairs]."""
    both, which = np.unique((first.astype(np.int64) << 32) + second, return_inverse=True)
    vectors, is_word = weighted(features, rarities), features.ids & WHOLE_WORD
    products = vectors[both >> 32].multiply(vectors[both & 0xFFFFFFFF])
    return (products @ np.c_[1 - is_word, is_word].astype(float)).round(5)[which].T
