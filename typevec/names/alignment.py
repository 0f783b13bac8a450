"""Which words two names share, and what is left over on either side."""

from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc
from rapidfuzz import process
from rapidfuzz.distance import Indel, LCSseq, Postfix, Prefix

from typevec.names.columns import Names
from typevec.names.strings import objects
from typevec.names.words import Kind, prefix_of
from typevec.support.arrays import bounds_of, greatest, matching, places, ranges

_NEAR = 0.7  # the least likeness of two spellings of one word


@dataclass
class Side:
    """The tokens of one name of each pair, sorted by `pair`.

    The other name may have a token's `same` stem. If not, it may have it in a `near` spelling or
    as a `part` of a compound, each from 0 to 1; or one of the two may be `shortened`, down to an
    initial. An `opposed` word differs from one of the other's by a prefix, such as hypo and hyper.
    """

    pair: np.ndarray
    token: np.ndarray
    word: np.ndarray
    same: np.ndarray
    near: np.ndarray
    part: np.ndarray
    shortened: np.ndarray
    opposed: np.ndarray

    @property
    def credit(self) -> np.ndarray:
        """How well each token is accounted for, from 0 to 1."""
        return np.maximum.reduce([self.same, self.near, self.part, 0.75 * self.shortened])


def align(names: Names, first: np.ndarray, second: np.ndarray) -> tuple[Side, Side]:
    """Compare `names[first[i]]` with `names[second[i]]`."""
    stems = names.vocabulary.features.astype(np.int64)
    sides, keys = [], []
    for own in (first, second):
        pair, token = ranges(names.bounds[own], names.bounds[own + 1])
        word = names.word[token]
        sides.append(
            Side(pair, token, word, *np.zeros((3, len(pair))), *np.zeros((2, len(pair)), bool))
        )
        keys.append((pair << 32) + stems[word])
    letters, joined = names.keys("letters"), names.keys("stems")
    is_one_name = (letters[first] == letters[second]) | (joined[first] == joined[second])
    for side, own, other in zip(sides, keys, keys[::-1], strict=True):
        side.same = (places(own, np.sort(other)) >= 0) | (
            is_one_name[side.pair] & names.telling[side.token]
        )
    left, right = (np.flatnonzero(~side.same & names.telling[side.token]) for side in sides)
    at, other_at = matching(sides[0].pair[left], sides[1].pair[right])
    _compare_words(names, sides[0], left[at], sides[1], right[other_at])
    _find_acronyms(names, sides[0], left, sides[1], right, len(first))
    _find_acronyms(names, sides[1], right, sides[0], left, len(first))
    return sides[0], sides[1]


def _compare_words(
    names: Names, one: Side, at: np.ndarray, other: Side, other_at: np.ndarray
) -> None:
    vocabulary = names.vocabulary
    letters, lengths = vocabulary.letter_sets, vocabulary.lengths
    a, b = one.word[at], other.word[other_at]
    # Each letter that only one of the words has is one that their common run lacks.
    apart = np.bitwise_count(letters[a] ^ letters[b])
    may_fit = apart <= (1.001 - _NEAR) * (lengths[a] + lengths[b])
    for ends in vocabulary.ends:
        may_fit |= ends[a] == ends[b]
    at, other_at = at[may_fit], other_at[may_fit]
    both, which = np.unique(((a << 32) + b)[may_fit], return_inverse=True)
    a, b = both >> 32, both & 0xFFFFFFFF
    texts = [objects(vocabulary.words.strings.take(own)) for own in (a, b)]
    shared, start, end = (
        process.cpdist(*texts, scorer=measure.similarity) for measure in (LCSseq, Prefix, Postfix)
    )
    shorter, longer = np.minimum(lengths[a], lengths[b]), np.maximum(lengths[a], lengths[b])
    is_digits = vocabulary.kinds & (Kind.NUMBER | Kind.LETTER) == Kind.NUMBER
    are_words = ~is_digits[a] & ~is_digits[b]
    likeness = 2 * shared / (shorter + longer)
    opposed = (end >= 4) & (longer - end >= 2)
    ours, theirs = (np.array([*map(prefix_of, own[opposed])], np.int64) for own in texts)
    before, other_before = ((lengths[own] - end)[opposed] for own in (a, b))
    opposed[opposed] = (ours != theirs) & (before <= ours & 15) & (other_before <= theirs & 15)
    are_words &= ~opposed
    near = likeness * (are_words & (likeness >= _NEAR) & (shorter >= 3))
    is_uncommon = vocabulary.ranks[np.where(lengths[a] < lengths[b], a, b)] < 0
    shortened = (
        are_words
        & (start > 0)
        & (shared == shorter)
        & (shorter <= 5)
        & (is_uncommon | (shorter < 3))
    )
    # Part of a compound: all of the shorter word, or a long run that both start or end with.
    start, end = (
        run * (are_words & (run >= 2) & ((run == shorter) | (run >= 5))) for run in (start, end)
    )
    useful = ((near > 0) | shortened | opposed | (start > 0) | (end > 0))[which]
    which = which[useful]
    for side, own in ((one, at[useful]), (other, other_at[useful])):
        side.near = greatest(own, near[which], len(side.pair))
        covered = sum(greatest(own, run[which], len(side.pair)) for run in (start, end))
        side.part = 0.9 * np.minimum(1, covered / lengths[side.word])
        side.shortened[own[shortened[which]]] = True
        side.opposed[own[opposed[which]]] = True


def _find_acronyms(
    names: Names, short: Side, at: np.ndarray, long: Side, long_at: np.ndarray, pairs: int
) -> None:
    """A word that is the initials of all that the other name has left over."""
    vocabulary = names.vocabulary
    spelt = long_at[~names.bracketed[long.token[long_at]]]
    bounds = bounds_of(np.bincount(long.pair[spelt], minlength=pairs))
    initials = vocabulary.initials.of_runs(long.word[spelt], bounds[:-1], bounds[1:])
    word = short.word[at]
    found = at[
        (vocabulary.words.hashes[word] == initials[short.pair[at]]) & (vocabulary.lengths[word] > 1)
    ]
    short.shortened[found] = True
    long.shortened[spelt[np.isin(long.pair[spelt], short.pair[found])]] = True


def compare_codes(names: Names, first: np.ndarray, second: np.ndarray) -> dict[str, np.ndarray]:
    """For each pair: its likest two codes, and the longest code of either that the other holds."""
    bounds, texts = names.codes
    lengths, count = np.array([*map(len, texts)], np.int64), len(first)
    (pair, own), (other_pair, other) = (
        ranges(bounds[side], bounds[side + 1]) for side in (first, second)
    )
    at, other_at = matching(pair, other_pair)
    a, b = own[at], other[other_at]
    likeness = process.cpdist(texts[a], texts[b], scorer=Indel.normalized_similarity)
    start = process.cpdist(texts[a], texts[b], scorer=Prefix.similarity)
    shorter, longer = np.minimum(lengths[a], lengths[b]), np.maximum(lengths[a], lengths[b])
    found = {
        "like": greatest(pair[at], likeness * (shorter > 3), count),
        "same": greatest(pair[at], (likeness == 1) * shorter, count),
        "extended": greatest(pair[at], ((start == shorter) & (shorter < longer)) * shorter, count),
        "sibling": greatest(pair[at], ((start < shorter) & (likeness > 0.7)) * shorter, count),
    }
    if len(texts):
        letters = names.texts("letters")
    for label, owner, code, whole in (
        ("first", pair, own, second),
        ("second", other_pair, other, first),
    ):
        is_held = np.zeros(0, bool)
        if len(code):
            holders = objects(pc.replace_substring(letters.take(whole[owner]), "|", ""))
            is_held = np.fromiter(map(str.__contains__, holders, texts[code]), bool)
        found[f"{label} held"] = greatest(owner, is_held * lengths[code], count)
        found[f"{label} lacking"] = greatest(owner, ~is_held * lengths[code], count)
    return found
