"""Finds a knowledge base's names in a plain document: the longest match, and no overlaps."""

import re
from collections.abc import Sequence

import numpy as np

from typevec.index.catalogue import Catalogue
from typevec.index.names import LOWER_CASE, UPPER_CASE, spelling_hash
from typevec.names.keywords import FUNCTION_WORDS, common_words
from typevec.names.spelling import fold

# A possessive's ending is a word of its own, so that a name can stop before it.
_WORD = re.compile(r"[^\W_][\w\u0300-\u036f\u0900-\u0dff]*(?:['’](?!s\b)\w+)*(?:[+#]+(?!\w))?")
_BREAK = re.compile(r"\n\s*\n|[;!?()\[\]\"“”]")
_PAUSE = re.compile(r"\w\w[.,:]\s")
_OPENS_SENTENCE = re.compile(r"(?:^|[.!?:\n\"“])[\s\"'“‘(*#-]*$")
_LONGEST_NAME_WORDS = 16
_ACRONYM_LETTERS = 5


def find_names(catalogue: Catalogue, text: str) -> list[tuple[int, int]]:
    words = [match.span() for match in _WORD.finditer(text)]
    counted = catalogue.is_counted
    matches = []
    for first, (start, _) in enumerate(words):
        for last in range(first, min(len(words), first + _LONGEST_NAME_WORDS)):
            end = words[last][1]
            if last > first and _BREAK.search(text, words[last - 1][1], words[last][0]):
                break
            key = fold(text[start:end])
            if catalogue.has_name(key):
                matches.append((start, end, key))
            # The next word may join this one, as in "U.S." and "Macy's".
            if not catalogue.has_name_starting(key):
                break
    keys = list(dict.fromkeys(key for *_, key in matches))
    owner, postings = catalogue.postings(keys)
    bounds = np.searchsorted(owner, np.arange(len(keys) + 1))
    spellings = {key: postings[bounds[at] : bounds[at + 1]].tolist() for at, key in enumerate(keys)}

    taken, found = bytearray(len(text)), []
    for start, end, key in sorted(matches, key=lambda match: match[0] - match[1]):
        if 1 in taken[start:end] or not spellings[key]:
            continue
        *_, hashes, flags = zip(*spellings[key], strict=True)
        # "St. Louis" is one name, and "in Paris. Hilton said" holds two.
        if _PAUSE.search(text, start, end) and spelling_hash(text[start:end]) not in hashes:
            continue
        if _is_used_as_name(text, start, end, key, flags, counted):
            taken[start:end] = b"\1" * (end - start)
            found.append((start, end))
    return sorted(found)


def _is_used_as_name(
    text: str, start: int, end: int, key: str, flags: Sequence[int], counted: bool
) -> bool:
    """`flags` has those of each way in which the knowledge base spells the name."""
    written, common = text[start:end], common_words()
    if len(written) < 2 or not any(map(str.isalpha, written)):
        return False
    capitals = [own & UPPER_CASE for own in flags]
    if len(key) <= _ACRONYM_LETTERS and (all(capitals) or written.isupper()):
        return written.isupper() and (any(capitals) or key not in common)
    # A catalogue of diseases or products writes its names in lower case. Link counts, though,
    # bring in every common noun that anyone has ever linked.
    in_lower_case = any(own & LOWER_CASE for own in flags)
    words = [word for word in key.split() if not word.isdigit()]
    if not all(word in common for word in words):
        return not (counted and in_lower_case and written.islower())
    if len(words) == 1 and common[words[0]] < FUNCTION_WORDS:
        return False
    opens = _OPENS_SENTENCE.search(text, max(0, start - 8), start) is not None
    capitalised = not written[0].islower() and any(map(str.isupper, written[opens:]))
    return capitalised or (in_lower_case and not counted)
