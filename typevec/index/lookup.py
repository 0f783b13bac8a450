"""Finds a catalogue's names in plain text, and says how much each match speaks for a mention."""

import re
from functools import cached_property
from itertools import islice

import numpy as np

from typevec.detection.spans import Matches
from typevec.index.catalogue import Catalogue
from typevec.index.lexicon import LOWER_CASE, TITLE, UPPER_CASE
from typevec.names.characters import Characters, Class
from typevec.names.columns import Names
from typevec.names.text import Text
from typevec.names.words import FUNCTION_WORDS, common_words, form_of
from typevec.support.arrays import bounds_of, greatest

_ACRONYM_LETTERS, _FORMS, _SPELLINGS = 5, 8, 8
_SHORT_TAIL, _QUALIFIED_FORMS = re.compile(r", ([A-Z]{2,3})(?![\w.-]\w|\w)"), 200
_EVERYDAY_WORDS, _BROAD, _SAMPLE = 2000, 0.25, 500


class _Hits:
    """The runs of a text's words, from `first` to `end`, that some of the `spellings` match."""

    def __init__(self, catalogue: Catalogue, text: Text) -> None:
        first, end, keys = text.spans()
        keys, key = np.unique(keys, return_inverse=True)
        at, forms = catalogue.with_keys(keys, _FORMS)
        owner, self.spellings = catalogue.spellings(forms, _SPELLINGS)
        self.text, self._owner, self._keys = text, at[owner], len(keys)
        is_found = np.bincount(self._owner, minlength=len(keys))[key] > 0
        spans, self._span = np.unique(((first << 32) + end)[is_found], return_inverse=True)
        self.first, self.end, self._key = spans >> 32, spans & 0xFFFFFFFF, key[is_found]

    def total(self, values: np.ndarray) -> np.ndarray:
        """Over each run's spellings."""
        by_key = np.bincount(self._owner, values, self._keys)
        return greatest(self._span, by_key[self._key], len(self.first))

    def words(self, flags: np.ndarray) -> np.ndarray:
        """How many of each run's words have the flag."""
        return (running := bounds_of(flags))[self.end] - running[self.first]


class Lookup:
    def __init__(self, catalogue: Catalogue) -> None:
        self.catalogue = catalogue

    @cached_property
    def _chance(self) -> float:
        """That an everyday word is a name here. In an encyclopaedia, a match says little."""
        words = [*islice(common_words(), FUNCTION_WORDS, FUNCTION_WORDS + _EVERYDAY_WORDS)]
        at, _ = self.catalogue.with_keys(Names([*map(form_of, words)]).keys("stems"), 1)
        return len(np.unique(at)) / len(words) + 0.01

    @cached_property
    def _has_terms(self) -> bool:
        """Whether a first capital means nothing: most titles go on in lower case, or are common words."""
        rows = self.catalogue.living_rows()
        titles = self.catalogue.labels(rows[:: len(rows) // _SAMPLE + 1], "name")
        longer = [title for title in titles if " " in title]
        common = [title for title in titles if title.istitle() and title.lower() in common_words()]
        return 2 * sum(map(_ends_in_lower_case, longer)) > len(longer) or 2 * len(common) > len(
            titles
        )

    def __call__(self, characters: Characters) -> Matches:
        hits = _Hits(self.catalogue, Text(characters))
        return self._with_qualifiers(characters, self._judged(characters, hits))

    def _judged(self, characters: Characters, hits: _Hits) -> Matches:
        """Those whose letter case fits, each with what its way of writing says."""
        text, first, end, spellings = hits.text, hits.first, hits.end, hits.spellings
        starts, ends, total, words = text.starts[first], text.ends[end - 1], hits.total, hits.words
        rank, counts = text.vocabulary.ranks[text.word], spellings["count"]
        is_common = words((rank < 0) & text.is_spelt) + words(text.is_in_code) == 0
        is_minor = words((rank < 0) | (rank >= FUNCTION_WORDS)) == 0
        upper, lower, caseless = (
            characters.count(kind, starts, ends)
            for kind in (Class.UPPER, Class.LOWER, Class.CASELESS)
        )
        is_lower, is_upper = (spellings["flags"] & flag > 0 for flag in (LOWER_CASE, UPPER_CASE))
        is_listed = self._is_term(spellings, is_lower) & (counts == 0)
        # Link counts bring in every common noun that anyone has ever linked.
        is_noun = (total(is_lower & (counts > 0)) > 0) & (upper == 0)
        is_narrow = self._chance < _BROAD
        opens = characters.opens_sentence(starts) & (characters.classes[starts] == Class.UPPER)
        in_capitals, is_long = (lower == 0) & (upper > 0), end - first > 1
        is_short = (upper + lower <= _ACRONYM_LETTERS) & (words(text.is_in_code) + caseless == 0)
        is_shouted = in_capitals & _is_shouted(characters, starts, ends)
        is_symbol = is_short & in_capitals & (total(is_upper) > 0) & ~is_shouted
        fits = ~is_short | (total(~is_upper) > 0) | is_symbol | (in_capitals & ~is_common)
        fits &= (upper + lower + caseless > 0) & (~is_minor | is_symbol | is_long)
        fits &= ~(text.is_negated[first] & (upper == 0))

        is_marked = (upper > opens) & ~is_shouted
        is_rare = is_narrow & ~is_common & ~is_noun
        is_term = (total(is_listed) > 0) & (is_symbol | ~(is_short & in_capitals & is_common))
        is_term |= (caseless > 0) | (is_rare & (upper > 0))
        is_term |= is_narrow & (is_symbol | (is_long & ~is_minor & ~is_noun))
        is_term &= (ends - starts > 1) & (words(text.is_spelt) > 0)
        if not is_narrow and not self._has_terms:
            is_term &= (caseless > 0) | (words((rank < 0) & text.is_spelt & ~text.is_in_code) > 0)
        is_whole = is_long & is_marked & (total(spellings["flags"] & TITLE > 0) > 0)
        is_whole &= (characters.classes[starts] == Class.UPPER) & (
            characters.classes[text.starts[end - 1]] != Class.LOWER
        )
        # A town and its state are two names, but `Washington, D.C.` is one.
        is_whole &= (words(text.is_mark) == 0) | (
            characters.count(Class.LOWER, text.starts[end - 1], ends) == 0
        )
        bonus = is_marked * (-1.5 * np.log(self._chance) + 0.5 * np.log(end - first))
        starts -= characters.among(".", starts - 1) & characters.among(" \n(", starts - 2)  # .NET
        ends += characters.among(".", ends) & characters.among(".", ends - 2)  # D.C.
        flags = is_term, is_rare, is_marked, is_whole
        return Matches(starts, ends, bonus, *flags).take(fits)

    def _with_qualifiers(self, characters: Characters, found: Matches) -> Matches:
        """`Paris, TX` is one name where an entity is called `Paris, Texas`."""
        text, at = (
            characters.content,
            np.flatnonzero(found.is_marked & characters.among(",", found.ends)),
        )
        tails = [
            (own, tail) for own in at.tolist() if (tail := _SHORT_TAIL.match(text, found.ends[own]))
        ]
        if not tails:
            return found
        heads = Names([form_of(text[found.starts[own] : tail.start()]) for own, tail in tails])
        which, forms = self.catalogue.with_keys(heads.keys("stems"), _QUALIFIED_FORMS)
        forms, form = np.unique(forms, return_inverse=True)
        qualifiers = [own.partition(" , ")[2] for own in self.catalogue.forms(forms).to_pylist()]
        fitting = {
            tails[own][0]: tails[own][1].end()
            for own, other in zip(which.tolist(), form.tolist(), strict=True)
            if re.match(".*".join(tails[own][1][1].lower()), qualifiers[other])
        }
        longer = found.take(np.array([*fitting], np.int64))
        longer = longer._replace(
            ends=np.array([*fitting.values()], np.int64), is_term=longer.is_marked
        )
        return found.followed_by(longer)

    def _is_term(self, spellings: np.ndarray, is_lower: np.ndarray) -> np.ndarray:
        """Whether each is listed as diseases and tools are, and not as a proper name."""
        if self._has_terms:
            return spellings["flags"] & UPPER_CASE == 0
        found = is_lower.copy()
        if self._chance < _BROAD:
            at = np.flatnonzero(spellings["flags"] & TITLE)
            titles = self.catalogue.labels(spellings["row"][at].astype(np.int64), "name")
            found[at] |= np.array([*map(_ends_in_lower_case, titles)], bool)
        return found


def _ends_in_lower_case(title: str) -> bool:
    return title.split(" (")[0].rpartition(" ")[2].islower()


def _is_shouted(characters: Characters, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Whether the words around are in capitals too."""
    sides = (
        (np.maximum(starts - 12, 0), starts),
        (ends, np.minimum(ends + 12, len(characters.content))),
    )
    upper, lower = (
        sum(characters.count(kind, *side) for side in sides) for kind in (Class.UPPER, Class.LOWER)
    )
    return np.logical_and(upper > 3, upper > 2 * lower)
