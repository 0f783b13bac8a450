"""The forms in which names are compared. Indexes store them, so a change is a format change."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np
from scipy import sparse

TRIGRAM_BUCKETS = 1 << 18

_LETTERS = {"ø": "o", "ł": "l", "đ": "d", "ð": "d", "þ": "th", "æ": "ae", "œ": "oe", "ı": "i"}
_QUALIFIER = re.compile(r"(?<=\S) \([^()]*\)$")
_LOOSE_SIGNS = re.compile(r"(?<![\w+])[+#]+|[+#]+(?=\w)")  # they count in C++ and C#, not in #tag
_INITIALS = re.compile(r"(?<=\b[^\W\d_]) (?=[^\W\d_]\b)")
_FILLERS = frozenset({"the", "of", "and"})
_COMPANY_FORMS = frozenset(
    "ltd limited inc incorporated corp corporation co company plc llc llp lp gmbh ag sa nv bv "
    "spa srl pty oy oyj ab asa kg se sarl".split()
)


class _Folding(dict[int, str]):
    """A table for `str.translate`, filled as characters are met."""

    def __missing__(self, code: int) -> str:
        character = chr(code)
        category = unicodedata.category(character)
        if character in "'’ʼ`´" or category == "Cf" or 0xFE00 <= code <= 0xFE0F:
            folded = ""
        elif character in "+#":
            folded = character
        elif category[0] in "LNM":
            parts = unicodedata.normalize("NFKD", character).casefold()
            folded = "".join(_LETTERS.get(c, c) for c in parts if not 0x300 <= ord(c) < 0x370)
        else:
            folded = " and " if character == "&" else " "
        self[code] = folded
        return folded


_FOLDING = _Folding()


def fold(name: str) -> str:
    """A name without its case, accents and punctuation: `U.S.` and `us` are the same."""
    words = name.replace(" 's", "'s").translate(_FOLDING)
    if "+" in words or "#" in words:
        words = _LOOSE_SIGNS.sub(" ", words)
    return _INITIALS.sub("", " ".join(words.split())) or name.strip()


def unqualified(title: str) -> str:
    """`Mercury (planet)` -> `Mercury`."""
    return _QUALIFIER.sub("", title) if title.endswith(")") else title


def before_comma(title: str) -> str:
    """`Boone, North Carolina` -> `Boone`."""
    head, *rest = title.split(", ")
    return head if rest and rest[0][:1].isupper() else title


def stems(folded: str) -> list[str]:
    """A folded name's telling words: no `the`, no `Ltd`, and plurals made singular."""
    words = folded.split()
    while len(words) > 1 and words[-1] in _COMPANY_FORMS:
        words.pop()
    return [singular(word) for word in words if word not in _FILLERS] or words


def singular(word: str) -> str:
    if len(word) < 4 or word[-1] != "s" or word.endswith(("ss", "us", "is")):
        return word
    if word.endswith("ies"):
        return word[:-3] + "y"
    return word[:-2] if word.endswith(("sses", "xes", "ches", "shes")) else word[:-1]


def trigrams(names: Sequence[str]) -> sparse.csr_array:
    """Counts of each word's hashed character trigrams, [names, buckets]. Word order has no part."""
    text = f" {' '.join(names)} "
    codes = np.frombuffer(text.encode("utf-32-le", "replace"), np.uint32)
    inside = np.flatnonzero(codes[1:-1] != ord(" "))
    mixed = (codes[inside] * np.uint32(1_000_003) + codes[inside + 1]) * np.uint32(1_000_003)
    buckets = ((mixed + codes[inside + 2]) * np.uint32(2_654_435_761)) >> np.uint32(14)
    starts = np.cumsum([0, *(len(name) + 1 for name in names)])
    bounds = np.searchsorted(inside, starts).astype(np.int32)
    parts = (np.ones(len(inside), np.float32), buckets.astype(np.int32), bounds)
    counts = sparse.csr_array(parts, shape=(len(names), TRIGRAM_BUCKETS))
    counts.sum_duplicates()
    return counts
