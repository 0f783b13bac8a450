"""What a document says of its own names: abbreviations, longer forms, and the words nearby."""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby

from typevec.records import Mention

_BRACKETED = re.compile(r"\(\s?([^\W_][\w&./-]{1,11})\s?[);,]")
_WORD = re.compile(r"[^\W_]+")
_SENTENCE_BREAK = re.compile(r"[.;:!?]\s|[()\n]")
_MOST_LONGER_FORMS = 4
_LONGEST_NAME_WORDS = 8
_STRETCH = 2000


def documents(mentions: Sequence[Mention], senders: Sequence[int]) -> list[range]:
    """Neighbouring mentions that have the same text and sender are one document."""
    found, start = [], 0
    for _, group in groupby(zip((mention.text for mention in mentions), senders, strict=True)):
        found.append(range(start, start := start + sum(1 for _ in group)))
    return found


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


def longer_forms(keys: Sequence[str]) -> list[tuple[int, int]]:
    """Pairs (short, long) of a document's folded mentions, where one starts or ends the other."""
    longer: dict[str, list[int]] = defaultdict(list)
    seen = set()
    for at, key in enumerate(keys):
        words = key.split()
        if key not in seen and len(words) <= _LONGEST_NAME_WORDS:
            seen.add(key)
            for cut in range(1, len(words)):
                longer[" ".join(words[:cut])].append(at)
                longer[" ".join(words[cut:])].append(at)
    return [
        (short, long)
        for short, key in enumerate(keys)
        for long in longer.get(key, ())[:_MOST_LONGER_FORMS]
    ]


def stretches(mentions: Sequence[Mention]) -> tuple[list[str], list[int]]:
    """The distinct stretches of text that mentions lie in, and each mention's. A short text is one."""
    known: dict[tuple[str, int], int] = {}
    which = []
    for mention in mentions:
        start = mention.start // _STRETCH * _STRETCH if len(mention.text) > 2 * _STRETCH else -1
        which.append(known.setdefault((mention.text, start), len(known)))
    texts = [
        t if at < 0 else t[max(0, at - _STRETCH // 2) : at + 3 * _STRETCH // 2] for t, at in known
    ]
    return texts, which
