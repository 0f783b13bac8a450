"""What a document says of its mentions: the words near each, and its longer forms."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from typevec.names.keywords import keywords
from typevec.records import Mention
from typevec.support.arrays import places

_STRETCH, _BESIDE = 2000, 24  # characters
_MOST_LONGER_NAMES, _LONGEST_NAME_WORDS = 4, 8
_SIEVE = 1 << 20


class Keywords:
    """Some texts' sorted `keywords`, of which `which` has each mention's."""

    def __init__(self, known: np.ndarray, which: np.ndarray) -> None:
        self._known, self._which = known, which
        self.counts = known.searchsorted(which + 1 << 32) - known.searchsorted(which << 32)
        # It spares most of the searching.
        self._sieve = np.zeros(min(_SIEVE, 32 << len(known).bit_length()), bool)
        self._sieve[(known + (known >> 32) * 7919) % len(self._sieve)] = True

    def hold(self, mention: np.ndarray, words: np.ndarray) -> np.ndarray:
        """Whether the text of `mention[i]` has each of `words[i]`."""
        text = self._which[mention]
        spots = words + (text * 7919).astype(np.uint32)[:, None]
        found = self._sieve.take(spots & len(self._sieve) - 1)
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
    known, starts = (
        np.sort(keywords(pa.array(own + beside + texts, pa.string()))),
        np.arange(3) * len(own),
    )
    parts = np.split(known, known.searchsorted(starts[1:] << 32))
    kinds = {"own": place, "beside": place + starts[1], "around": which + starts[2]}
    return {kind: Keywords(part, at) for (kind, at), part in zip(kinds.items(), parts, strict=True)}


def longer_names(forms: Sequence[str], document: np.ndarray) -> np.ndarray:
    """[2, pairs]: two of one document's mentions, of which the first starts or ends the second."""
    in_company = np.flatnonzero(np.bincount(document)[document] > 1).tolist()
    keys = {at: (document[at], forms[at]) for at in in_company}
    longer: dict[tuple[int, str], list[int]] = defaultdict(list)
    for (own, form), at in {key: at for at, key in keys.items()}.items():
        words = form.split()
        for cut in range(1, len(words) if len(words) <= _LONGEST_NAME_WORDS else 0):
            longer[own, " ".join(words[:cut])].append(at)
            longer[own, " ".join(words[cut:])].append(at)
    found = [(at, long) for at, key in keys.items() for long in longer[key][:_MOST_LONGER_NAMES]]
    return np.array(found, np.int64).reshape(-1, 2).T
