"""What a document says of its mentions: the words near each, and its longer forms."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from typevec.names.columns import Names
from typevec.names.keywords import keywords
from typevec.names.strings import Hashed
from typevec.records import Mention
from typevec.support.arrays import greatest, matching, places, ranges

_STRETCH, _BESIDE = 2000, 24  # characters
_MOST_LONGER_NAMES, _LONGEST_NAME_WORDS = 4, 8
_FLAGS = 16  # for each keyword, at the least


class Keywords:
    """Some texts' sorted, distinct `keywords`, of which `which` has each mention's."""

    def __init__(self, known: np.ndarray, which: np.ndarray) -> None:
        self._known, self._which, text = known, which, known >> 32
        self.counts = (sizes := np.bincount(text, minlength=which.max(initial=0) + 1))[which]
        # A row of flags for each text spares most of the searching.
        self._width = _FLAGS << int(len(known) // (np.count_nonzero(sizes) + 1)).bit_length()
        self._starts = np.cumsum(sizes > 0) * (sizes > 0) * self._width
        self._sieve = np.zeros(self._starts.max() + self._width, bool)
        self._sieve[self._starts[text] + (known >> 1 & self._width - 1)] = True

    def hold(self, mention: np.ndarray, words: np.ndarray) -> np.ndarray:
        """Whether the text of `mention[i]` has each of `words[i]`."""
        text = self._which[mention]
        found = self._sieve.take((words >> 1 & self._width - 1) + self._starts[text, None])
        at = np.flatnonzero(found)
        wanted = (text[at // words.shape[1]] << 32) + words.take(at)
        found.put(at, places(wanted, self._known) >= 0)
        return found


def nearby(mentions: Sequence[Mention], has_context: np.ndarray) -> dict[str, Keywords]:
    """The keywords of each mention's `own` words, `beside` it, and in the stretch `around` it."""
    stretches: dict[tuple[str, int], int] = {("", -1): 0}
    which, own, beside = np.zeros(len(mentions), np.int64), [""], [""]
    for at in np.flatnonzero(has_context).tolist():
        text, start, end = mentions[at].text, mentions[at].start, mentions[at].end
        own.append(text[start:end])
        beside.append(f"{text[max(0, start - _BESIDE) : start]} {text[end : end + _BESIDE]}")
        start = start // _STRETCH * _STRETCH if len(text) > 2 * _STRETCH else -1
        which[at] = stretches.setdefault((text, start), len(stretches))
    half, place = _STRETCH // 2, np.cumsum(has_context) * has_context
    texts = [text if at < 0 else text[max(0, at - half) : at + 3 * half] for text, at in stretches]
    known = np.sort(keywords(pa.array(own + beside + texts, pa.string())))
    known, starts = known[np.diff(known, prepend=-1) > 0], np.arange(3) * len(own)
    parts = np.split(known, known.searchsorted(starts[1:] << 32))
    kinds = {"own": place, "beside": place + starts[1], "around": which + starts[2]}
    return {kind: Keywords(part, at) for (kind, at), part in zip(kinds.items(), parts, strict=True)}


def longer_names(names: Names, name: np.ndarray, document: np.ndarray) -> np.ndarray:
    """[2, pairs]: two of one document's mentions, of which the first starts or ends the second."""
    mention = np.flatnonzero(np.bincount(document)[document] > 1)
    if not len(mention):
        return np.zeros((2, 0), np.int64)
    _, first, same = np.unique((document[mention] << 32) + name[mention], True, True)
    long = mention[
        greatest(same, np.arange(len(mention)), len(first)).astype(int)[np.argsort(first)]
    ]
    starts, ends = names.piece_bounds[name[long]], names.piece_bounds[name[long] + 1]
    owner, cut = ranges(starts + 1, np.where(ends - starts > _LONGEST_NAME_WORDS, starts + 1, ends))
    runs = partial(Hashed(names.pieces).of_runs, names.piece)
    parts = runs(np.c_[starts[owner], cut].ravel(), np.c_[cut, ends[owner]].ravel())
    long = np.repeat(long[owner], 2)
    order = np.argsort(keys := parts + document[long].astype(np.uint64), kind="stable")
    whole = runs(names.piece_bounds[:-1], names.piece_bounds[1:])[name[mention]]
    short, at = matching(whole + document[mention].astype(np.uint64), keys[order])
    is_kept = np.arange(len(short)) - short.searchsorted(short) < _MOST_LONGER_NAMES
    return np.array([mention[short], long[order[at]]])[:, is_kept]
