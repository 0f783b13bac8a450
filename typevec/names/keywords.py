"""A text's telling words, as 16-bit hashes. Indexes store them, so a change is a format change."""

import re
from collections.abc import Sequence
from functools import cache, lru_cache
from pathlib import Path

import numpy as np
import xxhash

from typevec.names.spelling import fold, singular

KEYWORDS = 24  # kept of a description
FUNCTION_WORDS = 120  # the commonest, which tell nothing
_WORD = re.compile(r"[^\W_]{3,}")


@cache
def common_words() -> dict[str, int]:
    """Words that English mostly writes in lower case, each with its rank."""
    words = Path(__file__).with_name("common_words.txt").read_text("utf-8").split()
    return {word: rank for rank, word in enumerate(words)}


@lru_cache(1 << 18)
def _hash(word: str) -> int:
    """0 for a word that tells nothing."""
    word = fold(word)
    if common_words().get(word, FUNCTION_WORDS) < FUNCTION_WORDS:
        return 0
    return xxhash.xxh32_intdigest(singular(word).encode()) % 0xFFFF + 1


def keywords(text: str) -> list[int]:
    """Each once, in order."""
    return [key for key in dict.fromkeys(map(_hash, _WORD.findall(text))) if key]


def description_keywords(names: Sequence[str], descriptions: Sequence[str]) -> np.ndarray:
    """The first of each description that are not in its name: uint16 [entities, KEYWORDS], 0 if none."""
    table = np.zeros((len(names), KEYWORDS), np.uint16)
    for row, (name, description) in enumerate(zip(names, descriptions, strict=True)):
        own = keywords(name)
        kept = [key for key in keywords(description[: 20 * KEYWORDS]) if key not in own][:KEYWORDS]
        table[row, : len(kept)] = kept
    return table
