"""How two names agree and differ, as signals. What is left over counts by how telling it is."""

import numpy as np
import pyarrow.compute as pc
from rapidfuzz import fuzz, process
from rapidfuzz.distance import OSA, Prefix
from scipy import sparse

from typevec.names.alignment import Side, align, compare_codes
from typevec.names.columns import Names, rarity
from typevec.names.strings import objects
from typevec.names.words import Kind
from typevec.support.arrays import bounds_of, greatest

Signals = dict[str, np.ndarray]

_RAREST = np.log(40_000)  # the rank that stands for a word outside the list of common ones
_LONGEST = 200  # characters of a name that are compared as one string
_ON_BOTH = (" matched", "'s rarest left", "'s numbers left", "'s letters left", "'s brackets left")


def compare(
    names: Names, mention: np.ndarray, name: np.ndarray, holders: np.ndarray, size: int
) -> Signals:
    """Of each `names[mention[i]]` and `names[name[i]]`.

    `holders` says for each word of the vocabulary how many of a catalogue's `size` names have it.
    """
    # From near 0 for a word in every name, to 1 for a word in one.
    weights = rarity(np.maximum(holders, 1), size + 1) / rarity(np.ones(1), size + 1)
    sides, count, signals = align(names, mention, name), len(name), Signals()
    for label, side, own in zip(("mention", "name"), sides, (mention, name), strict=True):
        found = _of_side(names, side, own, weights, holders == 0)
        signals |= {label + what: values.astype(np.float32) for what, values in found.items()}
    for what in _ON_BOTH:
        both = np.minimum(signals[f"mention{what}"], signals[f"name{what}"])
        signals["both" + what.removeprefix("'s")] = both
    texts = objects(pc.utf8_slice_codeunits(names.texts("stems"), 0, _LONGEST))
    first, second = texts[mention], texts[name]
    initials, letters = names.keys("initials"), names.keys("letters")
    side, shared = sides[0], sides[0].same & names.telling[sides[0].token]
    numbers = shared & (names.kinds[side.token] & Kind.NUMBER > 0)
    return signals | {
        **{f"code {n}": np.log1p(own) for n, own in compare_codes(names, mention, name).items()},
        "ratio": process.cpdist(first, second, scorer=fuzz.ratio) / 100,
        "edits": np.log1p(process.cpdist(first, second, scorer=OSA.distance, score_cutoff=5)),
        "same start": process.cpdist(first, second, scorer=Prefix.normalized_similarity),
        "initials": (initials[name] == letters[mention]) | (initials[mention] == letters[name]),
        "rarest shared": greatest(side.pair, weights[side.word] * shared, count),
        "shared": np.log1p(np.bincount(side.pair, weights[side.word] * shared, count)),
        "numbers shared": np.bincount(side.pair, numbers, count).clip(0, 3),
        "opposed": np.bincount(side.pair, side.opposed, count) > 0,
    }


def _of_side(
    names: Names, side: Side, own: np.ndarray, weights: np.ndarray, unknown: np.ndarray
) -> Signals:
    count, token, vocabulary = len(own), side.token, names.vocabulary
    kinds, telling, credit = names.kinds[token], names.telling[token], side.credit
    bracketed, in_code = names.bracketed[token], names.in_code[token]
    main = telling & ~bracketed
    weight, is_left = weights[side.word] * telling, telling & (credit < 0.6)
    left, rank = is_left & main, vocabulary.ranks[side.word]
    is_word = kinds & (Kind.NUMBER | Kind.LETTER) == 0
    english = np.where(vocabulary.ranks < 0, 1, np.log(vocabulary.ranks + 2) / _RAREST) ** 3
    english = english[side.word] * main
    bounds = bounds_of(np.diff(names.bounds)[own])
    by_pair = sparse.csr_array(
        (np.ones(len(token)), np.arange(len(token)), bounds), (count, len(token))
    )

    def total(values: np.ndarray) -> np.ndarray:
        return by_pair @ values.astype(float, copy=False)

    def most(values: np.ndarray) -> np.ndarray:
        at = np.flatnonzero(values if values.dtype == bool else values > 0)
        return greatest(side.pair[at], values[at], count)

    def has(kind: Kind) -> np.ndarray:
        return kinds & kind > 0

    whole, lacking = total(weight) + 1e-6, weight * (1 - credit)
    before = bounds_of(names.telling & ~names.bracketed)  # the main words before each token
    is_first = (before[:-1] == before[names.bounds[names.name]])[token]
    is_last = (before[1:] == before[names.bounds[names.name + 1]])[token]
    return {
        " matched": total(weight * credit) / whole,
        " matched exactly": total(weight * side.same) / whole,
        " matched outside brackets": total(weight * credit * main) / (total(weight * main) + 1e-6),
        " matched, by English rarity": total(english * credit) / (total(english) + 1e-6),
        " matched in parts": total(weight * side.part) / whole,
        " shortened": total(weight * side.shortened) / whole,
        "'s initial": most(side.shortened & has(Kind.LETTER)),
        "'s worst spelling": most((side.near > 0) * (1 - side.near)),
        "'s misspelt word is known": most((side.near > 0) & (~unknown[side.word] | (rank >= 0))),
        "'s words": np.log1p(total(main)),
        "'s length": np.log1p(total(vocabulary.lengths[side.word] * main)),
        "'s words left": np.log1p(total(left & is_word)),
        "'s rarest left": most(lacking * main),
        "'s rarest English word left": most(english * (1 - credit)),
        "'s weight left": np.log1p(total(lacking * main)),
        "'s unknown word left": most(left & is_word & unknown[side.word]),
        "'s proper word left": most(left & is_word & (rank < 0)),
        "'s numbers left": np.minimum(total(is_left & has(Kind.NUMBER) & ~in_code), 2),
        "'s letters left": most(left & has(Kind.LETTER) & ~in_code),
        "'s contrast left": most(left & has(Kind.CONTRAST)),
        "'s legal form left": most(~side.same & has(Kind.LEGAL_FORM)),
        "'s filler left": most(~side.same & has(Kind.FILLER)),
        "'s first word left": most(left & is_first),
        "'s last word left": most(left & is_last),
        "'s brackets left": most(lacking * bracketed),
        "'s brackets matched": most(weight * credit * bracketed),
        " left after a comma": total(left & names.after_comma[token]) / np.maximum(1, total(left)),
    }
