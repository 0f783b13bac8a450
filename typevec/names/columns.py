"""Many names as columns of their words, with the keys and features by which they are found."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from typevec.names.strings import Hashed, Joined, numbered, objects, replaced
from typevec.names.vocabulary import WHOLE_WORD, Vocabulary
from typevec.names.words import Kind
from typevec.support.arrays import bounds_of, distinct, ranges, sums
from typevec.support.threads import computed_once

MOST_PIECES = 48  # of a name; the rest is not compared


def _split(texts: pa.Array, separator: str, most: int) -> tuple[np.ndarray, pa.Array, np.ndarray]:
    """The bounds of each text's first parts, the distinct parts, and which of those each is."""
    split = pc.split_pattern(texts, separator)
    if np.diff(split.offsets.to_numpy()).max(initial=0) > most:
        split = pc.list_slice(split, 0, most)
    return split.offsets.to_numpy().astype(np.int64), *numbered(split.flatten())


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

    A *piece* is a word or a whole code, and `piece` and `piece_bounds` are the same for those.
    Brackets and commas are pieces but no tokens, and mark the tokens near them.
    """

    def __init__(self, forms: pa.Array | Sequence[str]) -> None:
        self.forms = forms if isinstance(forms, pa.Array) else pa.array(forms, pa.string())
        self._keys: dict[str, np.ndarray] = {}
        self.piece_bounds, self.pieces, self.piece = _split(self.forms, " ", MOST_PIECES)
        self._part_bounds, words, self._part_word = _split(self.pieces, "-", MOST_PIECES // 4)
        self.vocabulary = vocabulary = Vocabulary(words)

        parts_at = self._part_bounds
        piece, at = ranges(parts_at[self.piece], parts_at[self.piece + 1])
        word = self._part_word[at]
        name = np.repeat(np.arange(len(self)), np.diff(self.piece_bounds))[piece]
        first = bounds_of(np.bincount(name, minlength=len(self)))[name]

        def so_far(steps: np.ndarray) -> np.ndarray:
            return (total := bounds_of(steps))[1:] - total[first]

        kept = np.flatnonzero(~(vocabulary.opens | vocabulary.closes | vocabulary.comma)[word])
        bracketed = so_far((vocabulary.opens.astype(np.int64) - vocabulary.closes)[word]) > 0
        after_comma = so_far(vocabulary.comma[word] & ~bracketed) > 0
        self.word, self.name = word[kept], name[kept]
        self.bracketed, self.after_comma = bracketed[kept], after_comma[kept]
        self.in_code = (np.diff(parts_at) > 1)[self.piece[piece[kept]]]
        self.bounds = bounds_of(np.bincount(self.name, minlength=len(self)))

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

    def _tokens(self, kind: str) -> tuple[Hashed, np.ndarray, np.ndarray]:
        """The strings that a kind of text is made of, which each token has, and the names' bounds."""
        vocabulary = self.vocabulary
        if kind == "letters":
            return vocabulary.letters, self.word, self.bounds
        kept = self.telling if kind == "stems" else self.telling & ~self.bracketed
        if kind in ("heads", "initials"):
            kept &= ~self.after_comma
        strings = vocabulary.initials if kind == "initials" else vocabulary.stems
        return strings, self.word[kept], bounds_of(kept)[self.bounds]

    def texts(self, kind: str) -> pa.Array:
        """Each name's words with nothing between them, in one of these kinds.

        `letters` has them as they are. `stems` has the stems of the telling ones, and two names
        that share those count as one name. `unqualified` leaves out what stands in brackets,
        `heads` also ends at the first comma, and `initials` are those of the head.
        """
        own, word, bounds = self._tokens(kind)
        return Joined(own.strings.take(word)).strings(bounds)

    def keys(self, kind: str) -> np.ndarray:
        """The hashes of `texts`."""
        if kind not in self._keys:
            own, word, bounds = self._tokens(kind)
            self._keys[kind] = own.of_runs(word, bounds[:-1], bounds[1:])
        return self._keys[kind]

    @computed_once
    def _piece_texts(self) -> pa.Array:
        """A word's stem, or a code's words."""
        vocabulary, bounds = self.vocabulary, self._part_bounds
        alone = pc.ascii_rtrim(vocabulary.stems.strings.take(self._part_word[bounds[:-1]]), "|")
        codes = np.flatnonzero((sizes := np.diff(bounds)) > 1)
        words = self._part_word[ranges(bounds[codes], bounds[codes + 1])[1]]
        joined = Joined(vocabulary.words.strings.take(words)).strings(bounds_of(sizes[codes]))
        return replaced(alone, codes, joined)

    @computed_once
    def codes(self) -> tuple[np.ndarray, np.ndarray]:
        """The bounds of each name's codes, and their texts. A code is a long number, or has one."""
        is_number = self.vocabulary.kinds[self._part_word[self._part_bounds[:-1]]] & Kind.NUMBER > 0
        is_long = sums(self.vocabulary.lengths[self._part_word], self._part_bounds) > 4
        is_code = ((np.diff(self._part_bounds) > 1) | (is_number & is_long))[self.piece]
        texts = objects(self._piece_texts.take(self.piece[is_code]))
        return bounds_of(is_code)[self.piece_bounds], texts

    @computed_once
    def features(self) -> Features:
        """Each name's stems, and the character trigrams of its pieces. Word order has no part."""
        vocabulary, texts, parts = self.vocabulary, self._piece_texts, np.diff(self._part_bounds)
        text = pc.binary_join(pa.ListArray.from_arrays([0, len(texts)], texts), " ")[0].as_py()
        codes = np.frombuffer(f" {text} ".encode("utf-32-le", "replace"), np.uint32)
        mixed = (codes[:-2] * np.uint32(1_000_003) + codes[1:-1]) * np.uint32(1_000_003)
        trigrams = (mixed + codes[2:]) * np.uint32(2_654_435_761) << np.uint32(1)
        # Each piece's trigrams, and then its words
        sizes = np.c_[pc.utf8_length(texts).to_numpy(), parts]
        is_word = np.repeat(np.tile([False, True], len(texts)), sizes.ravel())
        found = np.empty(len(is_word), np.uint32)
        found[~is_word] = trigrams[codes[1:-1] != ord(" ")]
        found[is_word] = vocabulary.features[self._part_word]
        is_mark = vocabulary.opens | vocabulary.closes | vocabulary.comma | vocabulary.possessive
        counts = sizes[:, 0] + parts
        is_kept = ~is_mark[self._part_word[self._part_bounds[:-1]]]
        ids, column = distinct(found[np.repeat(is_kept, counts)])
        of_pieces = _ones(column, bounds_of(counts * is_kept), len(ids))
        return Features(_ones(self.piece, self.piece_bounds, len(texts)) @ of_pieces, ids)


def _ones(columns: np.ndarray, bounds: np.ndarray, width: int) -> sparse.csr_matrix:
    parts = np.ones(len(columns), np.float32), columns.astype(np.int32), bounds.astype(np.int32)
    return sparse.csr_matrix(parts, (len(bounds) - 1, width))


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
    counts, is_word = features.counts, features.ids & WHOLE_WORD
    squares = (rarities.astype(float) ** 2 * np.array([1 - is_word, is_word])).T.copy()
    products = counts[both >> 32].multiply(counts[both & 0xFFFFFFFF])
    np.sqrt(products.data, out=products.data)
    lengths = np.sqrt(counts @ squares).clip(1e-9)
    found = products @ squares / lengths[both >> 32] / lengths[both & 0xFFFFFFFF]
    return found.round(5)[which].T
