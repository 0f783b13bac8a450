"""Whether a text is one that an English model can read."""

import re

from typevec.names.words import FUNCTION_WORDS, common_words

_SAMPLE, _FEWEST_WORDS = 2000, 4
_EVERYDAY = 4000
_OTHER_SCRIPT = re.compile(r"[^\W\d_a-zA-Z\u00c0-\u024f\u1e00-\u1effα-ω]")
_LETTER = re.compile(r"[^\W\d_]")
_LOWER_CASE_WORD = re.compile(r"(?<!\S)[a-z\u00df-\u024f]{2,}(?![^\s.,;:!?])")


def is_foreign(text: str) -> bool:
    """Names say nothing of a language, so only the words in lower case count."""
    sample = text[:_SAMPLE]
    if not sample.isascii() and 2 * len(_OTHER_SCRIPT.findall(sample)) > len(
        _LETTER.findall(sample)
    ):
        return True
    words = _LOWER_CASE_WORD.findall(sample)
    # English that is full of jargon or slang still has its `the` and `with`.
    is_english = sum(map(_english, words)) >= 0.45 * len(words)
    return len(words) >= _FEWEST_WORDS and not is_english and not sample.islower()


def _english(word: str) -> float:
    """English text has other languages' short words too, such as `de` and `und`."""
    if (rank := common_words().get(word)) is None:
        return 0
    if rank < FUNCTION_WORDS:
        return 3 if len(word) > 2 else 1
    return len(word) > 4 or (rank < _EVERYDAY and len(word) > 2)
