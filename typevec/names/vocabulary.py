"""What `words` says of one name or word, for whole columns. Python sees only the irregular ones."""

from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from typevec.names.strings import Hashed, Joined, hashes, numbered, objects, replaced, shortened
from typevec.names.words import (
    COMMON_WORDS,
    IRREGULAR,
    KINDS,
    MARKS,
    OTHER_STEMS,
    PIECE_FORMS,
    Kind,
    form_of,
    stem_of,
)
from typevec.support.arrays import bounds_of, places, sums
from typevec.support.memo import Memo
from typevec.support.threads import computed_once

WHOLE_WORD = np.uint32(1)  # the bit that tells a word's feature from a trigram's
_MINOR_WORDS = 18
_LISTED = np.dtype([("rank", "i4"), ("kind", "u1"), ("mark", "u1"), ("has_other_stem", "?")])
_STEMS = Memo(stem_of)


def is_plain(pieces: pa.Array) -> pa.Array:
    """Whether each has only ASCII letters or only digits, and so is one word."""
    return pc.or_(pc.ascii_is_alpha(pieces), pc.ascii_is_decimal(pieces))


def piece_forms(pieces: pa.Array) -> pa.Array:
    """The forms of texts that have no space in them."""
    at = np.flatnonzero(~is_plain(pieces).to_numpy(False))
    others, which = numbered(pieces.take(at))
    forms = pa.array([*map(PIECE_FORMS.__getitem__, objects(others))], pa.string())
    return replaced(pc.ascii_lower(pieces), at, forms.take(which))


def forms_of(names: pa.Array) -> pa.Array:
    """`form_of` each."""
    split = pc.utf8_split_whitespace(names)
    pieces = piece_forms(split.flatten())
    is_kept = np.diff(Joined(pieces).offsets) > 0
    bounds = bounds_of(sums(is_kept, bounds_of(split.value_lengths().to_numpy())))
    forms = pc.binary_join(pa.LargeListArray.from_arrays(bounds, pieces.filter(is_kept)), " ")
    at = np.flatnonzero(pc.binary_length(pc.ascii_trim(forms, "(),'s ")).to_numpy() == 0)
    return replaced(forms, at, [*map(form_of, objects(names.take(at)))])


@cache
def _listed() -> tuple[np.ndarray, np.ndarray]:
    """The sorted hashes of the words that any list has, and their entries. Any other has the last."""
    lines = pc.ascii_split_whitespace(pa.array([COMMON_WORDS.read_text("utf-8").strip()])).flatten()
    lists = [hashes(lines), *(hashes(pa.array([*own])) for own in (KINDS, MARKS, OTHER_STEMS))]
    known, at = np.unique(np.concatenate(lists), return_inverse=True)
    common, kinds, marks, others = np.split(at, np.cumsum([*map(len, lists[:-1])]))
    table = np.zeros(len(known) + 1, _LISTED)
    table["rank"], table["mark"] = -1, len(MARKS)
    table["rank"][common], table["kind"][kinds] = np.arange(len(common)), [*KINDS.values()]
    table["mark"][marks], table["has_other_stem"][others] = np.arange(len(marks)), True
    return known, table


def _entries(wanted: np.ndarray) -> np.ndarray:
    known, table = _listed()
    return table.take(places(wanted, known))


def _holding(words: Joined, parts: tuple[str, ...]) -> np.ndarray:
    """The words in which one of the parts starts, though it may run on into the next."""
    content = np.append(words.bytes, np.zeros(max(map(len, parts)), np.uint8))
    found = []
    for part in map(str.encode, parts):
        at = np.flatnonzero((content[:-1] == part[0]) & (content[1:] == part[1]))
        for step, letter in enumerate(part[2:], 2):
            at = at[content[at + step] == letter]
        found.append(at)
    return words.offsets.searchsorted(np.concatenate(found), "right") - 1


class Vocabulary:
    """Some distinct words, with each one's stem, Kind, and rank in English (-1 for none)."""

    def __init__(self, words: pa.Array) -> None:
        self.words = Hashed(words)
        listed = _entries(self.words.hashes)
        self.kinds, self.ranks = listed["kind"].copy(), listed["rank"].copy()
        self.opens, self.closes, self.comma, self.possessive = (
            listed["mark"] == at for at in range(len(MARKS))
        )
        self._is_digits = pc.ascii_is_decimal(words).to_numpy(False)
        may_change = self._is_digits | listed["has_other_stem"]
        may_change |= pc.ends_with(words, "s").to_numpy(False)
        may_change[_holding(Joined(words), IRREGULAR)] = True
        at = np.flatnonzero(may_change)
        stems = pa.array([*map(_STEMS.__getitem__, objects(words.take(at)))], pa.string())
        self.stems = Hashed(replaced(words, at, stems))
        self.kinds[at] |= _entries(self.stems.hashes[at])["kind"] & np.uint8(Kind.CONTRAST)
        self.kinds[at] |= pc.ends_with(stems, "|").to_numpy(False) * np.uint8(Kind.NUMBER)
        self.features = shortened(self.stems.hashes) | WHOLE_WORD

    def __len__(self) -> int:
        return len(self.kinds)

    @computed_once
    def letters(self) -> Hashed:
        """The words, with a number ended as in its stem."""
        words, at = self.words.strings, np.flatnonzero(self._is_digits | self.possessive)
        return Hashed(replaced(words, at, pc.ascii_ltrim(self.stems.strings.take(at), "'")))

    @computed_once
    def lengths(self) -> np.ndarray:
        return pc.utf8_length(self.words.strings).to_numpy()

    @computed_once
    def initials(self) -> Hashed:
        """Empty for words such as `for` and `in`."""
        is_minor = (self.ranks >= 0) & (self.ranks < _MINOR_WORDS) & (self.lengths > 1)
        first = pc.utf8_slice_codeunits(self.words.strings, 0, 1)
        return Hashed(replaced(first, at := np.flatnonzero(is_minor), [""] * len(at)))

    @computed_once
    def letter_sets(self) -> np.ndarray:
        """A bit for each letter of a word, which letters outside ASCII may share or lack."""
        words = Joined(self.words.strings)
        bits = (np.append(words.bytes, np.uint8(128)) < 128).astype(np.uint32)
        bits[:-1] <<= words.bytes & 31
        return np.bitwise_or.reduceat(bits, words.offsets[:-1])

    @computed_once
    def ends(self) -> tuple[np.ndarray, np.ndarray]:
        """Each word's first byte, and its last two."""
        words = Joined(self.words.strings)
        content, bounds = np.append(words.bytes, 0), words.offsets
        return content[bounds[:-1]], (content[bounds[1:] - 2] << 8) + content[bounds[1:] - 1]
