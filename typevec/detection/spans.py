"""The one decision on which spans of a text are mentions, from its tags and a catalogue's matches.

A span's score is its log-odds against no name there. Those without overlap that add up best are taken.
"""

import re
from typing import Any, NamedTuple

import numpy as np

from typevec.model.tagger import FIRST, INNER, LAST, ONLY, OUTSIDE
from typevec.names.abbreviations import abbreviations
from typevec.names.characters import Characters, Class
from typevec.runtime.reading import Layout
from typevec.support.arrays import greatest, ranges

_LONGEST_NAME, _MOST_CHARACTERS = 30, 400  # words, and characters
_UNLIKELY = -4.0  # a score under which nothing is a candidate
_A_TERM, _A_WHOLE, _REPEATED, _NO_CAPITAL = 0.5, 2.0, 2.5, 4.0
_SIDES: tuple[Any, ...] = ("left", "right")
_ADDRESS = re.compile(
    r"(?:https?://|www\.)\S+|(?<![\w.+-])[\w.+-]{0,64}@\w[\w.-]*|(?<![\w.-])[\w.-]{1,100}\.[a-z]{2,4}/\S*"
)
_BREAK = re.compile(r"\n\s*\n|\s{9,}")


class Matches(NamedTuple):
    """Where a catalogue's names stand, with what each adds to that span's score.

    A term, such as a disease or a gene, needs no support from the tagger. A match that `is_rare`
    is no common English word, and so is a term unless the model has a token for it. One that
    `is_marked` is written as a name, and one that `is_whole` as an entity's title of several words.
    """

    starts: np.ndarray
    ends: np.ndarray
    bonus: np.ndarray
    is_term: np.ndarray
    is_rare: np.ndarray
    is_marked: np.ndarray
    is_whole: np.ndarray

    def take(self, which: np.ndarray) -> "Matches":
        return Matches(*(column[which] for column in self))

    def followed_by(self, other: "Matches") -> "Matches":
        return Matches(*map(np.concatenate, zip(self, other, strict=True)))


def choose(
    layout: Layout,
    logits: np.ndarray,
    matches: Matches | None,
    is_foreign: np.ndarray,
    marked: np.ndarray,
) -> np.ndarray:
    """[mentions, start and end], rising, with all those `marked`. `is_foreign` has a value a text."""
    if not len(layout.word_starts):
        return np.zeros((0, 2), np.int64)
    words, is_allowed = _Words(layout, logits), _Allowed(layout.characters)
    is_read = ~is_foreign[layout.text_at(layout.word_starts)]
    first, last = words.proposed(is_read)
    found = [(layout.word_starts[first], layout.word_ends[last], words.scores(first, last))]
    terms = np.zeros((0, 2), np.int64)
    if matches is not None:
        matches = matches.take(is_allowed(matches.starts, matches.ends))
        in_foreign = is_foreign[layout.text_at(matches.starts)]
        is_known = np.diff(layout.pools(matches.starts, matches.ends)[:, 1:])[:, 0] == 1
        own = matches._replace(is_term=matches.is_term | (matches.is_rare & ~is_known)).take(
            ~in_foreign
        )
        # A part of a name gains nothing by being in the catalogue, or names would fall apart.
        is_part = _is_inside(own.starts, own.ends, np.c_[found[0][:2]][_best(*found[0])])
        own = own._replace(bonus=own.bonus * ~is_part, is_whole=own.is_whole & ~is_part)
        found.append(_matched(words, layout.characters, own))
        found.append(_by_lookup_alone(layout.characters, matches.take(in_foreign)))
        terms = np.c_[own.starts, own.ends][own.is_term]
    starts, ends, scores = map(np.concatenate, zip(*found, strict=True))
    kept = (scores > _UNLIKELY) & is_allowed(starts, ends)
    kept &= ~_is_inside(starts, ends, terms)
    starts, ends, scores = starts[kept], ends[kept], scores[kept]
    chosen = _best(starts, ends, scores)
    spans = np.c_[starts, ends]
    scores += _REPEATED * _repeats(layout, spans, chosen)
    short = _abbreviated(layout, spans[chosen])
    is_free = is_allowed(*short.T)
    first, last = words.touching(*short[is_free].T)
    spans = np.r_[spans, short[is_free], marked]
    scores = np.r_[scores, words.at_best(first, last) + _A_TERM, np.full(len(marked), 1e9)]
    return spans[_best(spans[:, 0], spans[:, 1], scores)]


class _Words:
    def __init__(self, layout: Layout, logits: np.ndarray) -> None:
        self._layout, own = layout, logits[layout.word_places].astype(np.float64)
        self._gains = own - own[:, OUTSIDE, None]
        self._gains[:, OUTSIDE + 1 :] -= _NO_CAPITAL * _lacks_capital(layout, self._gains)[:, None]
        self._inner = np.append(0, np.cumsum(self._gains[:, INNER]))
        self._best = np.append(0, np.cumsum(self._gains.max(axis=1)))

    def proposed(self, is_read: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The first and last words of the spans that the tags allow."""
        may = (self._gains - self._gains.max(axis=1, keepdims=True) > 1.5 * _UNLIKELY) & is_read[
            :, None
        ]
        firsts, lasts, only = (np.flatnonzero(may[:, tag]) for tag in (FIRST, LAST, ONLY))
        at, other = ranges(
            lasts.searchsorted(firsts + 1), lasts.searchsorted(firsts + _LONGEST_NAME)
        )
        return np.r_[only, firsts[at]], np.r_[only, lasts[other]]

    def touching(self, starts: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        layout = self._layout
        last = np.maximum(layout.word_starts.searchsorted(ends) - 1, 0)
        return np.minimum(layout.word_ends.searchsorted(starts, "right"), last), last

    def scores(self, first: np.ndarray, last: np.ndarray) -> np.ndarray:
        longer = (
            self._gains[first, FIRST]
            + self._inner[last]
            - self._inner[first + 1]
            + self._gains[last, LAST]
        )
        return np.where(first == last, self._gains[first, ONLY], longer)

    def joined(self, first: np.ndarray, last: np.ndarray) -> np.ndarray:
        """If all that the tagger says is that the first and the last word are in names."""
        edges = (np.minimum(self._gains[at, OUTSIDE + 1 :].max(axis=1), 0) for at in (first, last))
        return self.at_best(first, last) + 3 * sum(edges)

    def at_best(self, first: np.ndarray, last: np.ndarray) -> np.ndarray:
        """What no names within these words could pass. It is never under 0."""
        return self._best[last + 1] - self._best[first]


def _lacks_capital(layout: Layout, gains: np.ndarray) -> np.ndarray:
    """Words in lower case that would be names by themselves, in a text whose names have capitals."""
    characters, starts = layout.characters, layout.word_starts
    text, tags = layout.text_at(starts), gains.argmax(axis=1)
    is_upper = characters.count(Class.UPPER, starts, layout.word_ends) > 0
    is_careful = np.bincount(
        text, (tags != OUTSIDE) & is_upper & ~characters.opens_sentence(starts)
    )
    return (tags == ONLY) & ~is_upper & (is_careful[text] > 0)


Scored = tuple[np.ndarray, np.ndarray, np.ndarray]


def _matched(words: _Words, characters: Characters, matches: Matches) -> Scored:
    """A sign after a match may be its own, as in `Yahoo!` and `D.C.`, so both ways are scored."""
    has_sign = np.flatnonzero(characters.among(".!", matches.ends) & ~matches.is_term)
    signed = matches.take(has_sign)._replace(ends=matches.ends[has_sign] + 1)
    matches = matches.followed_by(signed)
    first, last = words.touching(matches.starts, matches.ends)
    as_term = words.at_best(first, last) + _A_TERM * (last - first + 1) ** 1.2
    as_whole = np.where(matches.is_whole, words.joined(first, last) + _A_WHOLE, -np.inf)
    as_name = np.maximum(words.scores(first, last), as_whole) + matches.bonus
    return (
        matches.starts,
        matches.ends,
        np.where(matches.is_term, np.maximum(as_term, as_name), as_name),
    )


def _is_inside(starts: np.ndarray, ends: np.ndarray, outer: np.ndarray) -> np.ndarray:
    """Whether each span lies within a longer one of `outer`."""
    outer = outer[np.argsort(outer[:, 0])]
    reach = np.append(0, np.maximum.accumulate(outer[:, 1]))
    earlier, no_later = (reach[outer[:, 0].searchsorted(starts, side)] for side in _SIDES)
    return (earlier >= ends) | (no_later > ends)


def _by_lookup_alone(characters: Characters, matches: Matches) -> Scored:
    """The longest matches, but none that is a part of a run of capitalised words."""
    kept = matches.is_term | matches.is_marked
    for at in np.flatnonzero(kept & (characters.classes[matches.starts] == Class.UPPER)).tolist():
        start, end, text = int(matches.starts[at]), int(matches.ends[at]), characters.content
        before = re.search(r"(\w+)[ -]\Z", text[max(0, start - 40) : start])
        after = re.match(r"[ -](\w)", text[end : end + 2])
        kept[at] = not any(word and word[1][0].isupper() for word in (before, after))
    return matches.starts[kept], matches.ends[kept], (matches.ends - matches.starts)[kept] ** 1.2


class _Allowed:
    """Says whether spans could be mentions at all. The text is searched once for what bars them."""

    def __init__(self, characters: Characters) -> None:
        self._characters = characters
        self._barred = [
            np.array([own.span() for own in pattern.finditer(characters.content)]).reshape(-1, 2).T
            for pattern in (_ADDRESS, _BREAK)
        ]

    def __call__(self, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        kinds = (Class.UPPER, Class.LOWER, Class.CASELESS, Class.DIGIT)
        letters = sum(self._characters.count(kind, starts, ends) for kind in kinds)
        allowed = (letters > 0) & (ends - starts <= _MOST_CHARACTERS)
        for barred_starts, barred_ends in self._barred:
            allowed &= barred_starts.searchsorted(ends) == barred_ends.searchsorted(starts, "right")
        return allowed


def _best(starts: np.ndarray, ends: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """The places of the spans without overlap whose scores add up to most, in the text's order."""
    order = np.flatnonzero(scores > 0)
    order = order[np.lexsort((-scores[order], starts[order], ends[order]))]
    order = order[np.diff((ends[order] << 32) + starts[order], prepend=-1) > 0]
    # Most overlap no other.
    next_start = np.minimum.accumulate(np.append(starts[order], 1 << 62)[::-1])[::-1][1:]
    is_chosen = (np.append(0, ends[order])[:-1] <= starts[order]) & (ends[order] <= next_start)
    rivals = order[places := np.flatnonzero(~is_chosen)]
    earlier, totals = ends[rivals].searchsorted(starts[rivals], "right").tolist(), [0]
    # Whole numbers, so that the texts before have no bearing on a close call.
    whole = np.ceil(scores[rivals] * 1000).astype(int).tolist()
    for before, score in zip(earlier, whole, strict=True):
        totals.append(max(totals[-1], totals[before] + score))
    taken, at = [], len(rivals)
    while at:
        is_taken = totals[at] > totals[at - 1]
        taken += [at - 1] * is_taken
        at = earlier[at - 1] if is_taken else at - 1
    is_chosen[places[taken]] = True
    return order[is_chosen]


def _repeats(layout: Layout, spans: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """Whether each span is written like another that was chosen in its text, or like its last word."""
    characters, (starts, ends) = layout.characters, spans[chosen].T
    upper, lower = (characters.count(kind, starts, ends) for kind in (Class.UPPER, Class.LOWER))
    starts, ends = (own[(upper > 0) | (lower == 0)] for own in (starts, ends))
    spaces = np.append(-1, np.flatnonzero(characters.codes == ord(" ")))
    last_starts = np.maximum(starts, spaces[spaces.searchsorted(ends) - 1] + 1)
    starts, ends = np.r_[spans[:, 0], starts, last_starts], np.r_[spans[:, 1], ends, ends]
    keys = characters.hashes(starts, ends) + layout.text_at(starts).astype(np.uint64)
    keys, same = np.unique(keys, return_inverse=True)
    own, seen = slice(len(spans)), slice(len(spans), None)
    last = greatest(same[seen], ends[seen], len(keys))[same[own]]
    first = -greatest(same[seen], -ends[seen], len(keys), -np.inf)[same[own]]
    return (last > ends[own]) | (first < ends[own])


def _abbreviated(layout: Layout, chosen: np.ndarray) -> np.ndarray:
    """Every use of a short form that is defined right after a mention."""
    content, found = layout.characters.content, list[tuple[int, int]]()
    ends = chosen[:, 1]
    before_bracket = ends[layout.characters.among("(", np.minimum(ends + 1, len(content)))]
    for text in np.unique(layout.text_at(before_bracket)).tolist():
        start, end = layout.text_starts[text : text + 2].tolist()
        opening = [content[at + 2 : at + 16] for at in before_bracket.tolist() if start <= at < end]
        defined = [
            s for s in abbreviations(content[start:end]) if any(o.startswith(s) for o in opening)
        ]
        if defined:
            pattern = re.compile(rf"(?<!\w)(?:{'|'.join(map(re.escape, defined))})(?!\w)")
            found += [own.span() for own in pattern.finditer(content, start, end)]
    return np.array(found, np.int64).reshape(-1, 2)
