"""A text as columns of its characters' classes, so that any span's case is two subtractions."""

import unicodedata
from enum import IntEnum
from functools import cache

import numpy as np

from typevec.names.strings import span_hashes
from typevec.support.arrays import bounds_of


class Class(IntEnum):
    SIGN = 0
    LOWER = 1
    UPPER = 2
    DIGIT = 3
    CASELESS = 4  # a letter of a script without capitals
    SPACE = 5
    LINE_END = 6


def _class(character: str) -> Class:
    if character.isspace():
        return Class.LINE_END if character == "\n" else Class.SPACE
    if character.isalpha():
        is_cased = character.islower() or character.isupper()
        return Class(1 + character.isupper()) if is_cased else Class.CASELESS
    if unicodedata.category(character) == "Mn":  # an accent that stands by itself
        return Class.LOWER
    return Class.DIGIT if character.isdigit() else Class.SIGN


@cache
def _ascii_classes() -> np.ndarray:
    return np.array([_class(chr(code)) for code in range(128)], np.uint8)


class Characters:
    """`codes` and `classes` end with one more line end, which is also what place -1 reads."""

    def __init__(self, content: str) -> None:
        self.content = content
        self.codes = np.frombuffer(f"{content}\n".encode("utf-32-le", "replace"), np.uint32)
        self.classes = _ascii_classes()[np.minimum(self.codes, 127)]
        codes, which = np.unique(self.codes[is_wide := self.codes > 127], return_inverse=True)
        self.classes[is_wide] = np.array([_class(chr(code)) for code in codes.tolist()])[which]
        self._running: dict[Class, np.ndarray] = {}

    def count(self, kind: Class, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        if kind not in self._running:
            self._running[kind] = bounds_of(self.classes == kind)
        return self._running[kind][ends] - self._running[kind][starts]

    def among(self, signs: str, at: np.ndarray) -> np.ndarray:
        codes = self.codes[at]
        return np.logical_or.reduce([codes == ord(sign) for sign in signs])

    def hashes(self, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """Equal for spans that are written alike."""
        return span_hashes(self.codes, starts, ends)

    def is_glued(self, starts: np.ndarray) -> np.ndarray:
        """Whether a letter or digit there follows another, as 53 does in TP53."""
        both = self.classes[np.stack([starts, starts - 1])]
        return np.logical_and(both >= Class.LOWER, both <= Class.DIGIT).all(axis=0)

    def opens_sentence(self, starts: np.ndarray) -> np.ndarray:
        """Whether a capital there may be owed to its place alone."""
        marks = np.flatnonzero(self.classes != Class.SPACE)
        marks = np.append(marks[~self.among("'‘(*#-", marks)], -1)
        return self.among('.!?:\n"“', marks[marks[:-1].searchsorted(starts) - 1])
