"""The abbreviations that a text defines."""

import re
from functools import lru_cache

_BRACKETED = re.compile(r"\(\s?([^\W_][\w&./-]{1,11})\s?[);,]")
_WORD = re.compile(r"[^\W_]+")
_SENTENCE_BREAK = re.compile(r"[.;:!?]\s|[()\n]")


@lru_cache(1)  # a long document is linked in many sections
def abbreviations(text: str) -> dict[str, str]:
    """The long form of each `long form (LF)`, by the method of Schwartz and Hearst (2003)."""
    defined: dict[str, str] = {}
    for match in _BRACKETED.finditer(text):
        short = match[1]
        if (
            short in defined
            or not any(map(str.isupper, short))
            or (short.istitle() and len(short) > 4)
        ):
            continue
        clause = _SENTENCE_BREAK.split(text[max(0, match.start() - 200) : match.start()])[-1]
        words = clause.split()[-min(len(short) + 5, 2 * len(short)) :]
        long = _long_form(short, " ".join(words))
        initials = words[-len(short) :]
        if sorted(word[0].lower() for word in initials) == sorted(short.lower()):
            long = " ".join(initials)  # in any order, as in "myotonic dystrophy (DM)"
        if long and len(long) > len(short) and short not in words[-len(long.split()) :]:
            defined[short] = long.strip("\"'“”")
    return defined


def _long_form(short: str, before: str) -> str | None:
    """The shortest end of `before` that has the short form's letters in order, the first initial."""
    letters = [c.lower() for c in short if c.isalnum()]
    at = len(before)
    for number, letter in reversed(list(enumerate(letters))):
        at -= 1
        while at >= 0 and (
            before[at].lower() != letter or (number == 0 and at > 0 and before[at - 1].isalnum())
        ):
            at -= 1
        if at < 0:
            return None
    return before[before.rfind(" ", 0, at) + 1 :]


def expand(words: str, defined: dict[str, str]) -> str:
    """A mention with the abbreviations in it written out."""
    if words in defined:
        return defined[words]
    if "(" in words:  # it holds the definition itself
        return words
    return _WORD.sub(lambda word: defined.get(word[0], word[0]), words)
