"""Finds a knowledge base's names in a plain document: the longest match, and no overlaps."""

import re

import numpy as np

from typevec.index.catalogue import Catalogue
from typevec.index.lexicon import LOWER_CASE, UPPER_CASE
from typevec.names.text import Text
from typevec.names.words import FUNCTION_WORDS
from typevec.support.arrays import ranges

_OPENS_SENTENCE = re.compile(r"(?:^|[.!?:\n\"“])[\s\"'“‘(*#-]*$")
_ACRONYM_LETTERS, _SPELLINGS = 5, 50


def find_names(catalogue: Catalogue, content: str) -> list[tuple[int, int]]:
    text = Text(content)
    first, end, keys = text.spans()
    at, forms = catalogue.with_keys(keys, _SPELLINGS)
    owner, spellings = catalogue.spellings(forms, _SPELLINGS)
    spans, span = np.unique((first[at[owner]] << 32) + end[at[owner]], return_inverse=True)
    first, end = spans >> 32, spans & 0xFFFFFFFF

    def anywhere(holds: np.ndarray) -> np.ndarray:
        return np.bincount(span, holds, len(spans)) > 0

    is_lower, is_upper = (spellings["flags"] & flag > 0 for flag in (LOWER_CASE, UPPER_CASE))
    # A catalogue of diseases or products lists its names in lower case. Link counts, though,
    # bring in every common noun that anyone has ever linked.
    is_term, is_noun = (
        anywhere(is_lower & (own == (spellings["count"] > 0))) for own in (False, True)
    )
    in_capitals, otherwise = anywhere(is_upper), anywhere(~is_upper)
    which, token = ranges(first, end)
    rank = text.vocabulary.ranks[text.word[token]]
    is_common = np.bincount(which, (rank < 0) & text.is_spelt[token], len(spans)) == 0
    is_minor = np.bincount(which, (rank < 0) | (rank >= FUNCTION_WORDS), len(spans)) == 0
    taken, found = np.zeros(len(text.word), bool), []
    for own in np.argsort(text.starts[first] - text.ends[end - 1], kind="stable").tolist():
        start, stop = int(text.starts[first[own]]), int(text.ends[end[own] - 1])
        written = content[start:stop]
        if (
            taken[first[own] : end[own]].any()
            or len(written) < 2
            or not any(map(str.isalpha, written))
        ):
            continue
        if len(written) <= _ACRONYM_LETTERS and (written.isupper() or not otherwise[own]):
            is_name = written.isupper() and (in_capitals[own] or not is_common[own])
        elif not is_common[own]:
            is_name = is_term[own] or not (is_noun[own] and written.islower())
        else:
            opens = _OPENS_SENTENCE.search(content, max(0, start - 8), start) is not None
            capitalised = not written[0].islower() and any(map(str.isupper, written[opens:]))
            is_name = (capitalised or is_term[own]) and not (
                is_minor[own] and end[own] - first[own] == 1
            )
        if is_name:
            taken[first[own] : end[own]] = True
            found.append((start, stop))
    return sorted(found)
