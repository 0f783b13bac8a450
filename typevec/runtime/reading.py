"""Plain texts as the windows that a model reads once: first to find the names, then to type them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain

import numpy as np

from typevec.names.characters import Characters, Class
from typevec.records import Mention
from typevec.runtime.sequences import Sequencer, Sequences
from typevec.support.arrays import bounds_of, ranges

GAP = "\n\n"  # between two texts
LOOKS = 3  # what the tagger sees of a token's case and spacing, and the encoder does not
_SHORT_LINE = 45
LOOK_VALUES = 21  # each is one of these rows of its table; row 0 is for special tokens and padding


class Layout:
    """Some texts, joined by GAP. Offsets count in that, and text `i` starts at `text_starts[i]`.

    A *word* is a sign or a run of letters and digits, and its tag is that of its first token.
    A *place* is a position in all the windows end to end.
    """

    def __init__(self, sequencer: Sequencer, texts: Sequence[str]) -> None:
        self.characters = Characters(GAP.join(texts))
        self.text_starts = bounds_of(np.array([len(text) + len(GAP) for text in texts]))
        found = sequencer.tokenizer.locate(texts)
        bounds = bounds_of(np.array([len(own.ids) for own in found]))
        self._text, number = ranges(bounds[:-1], bounds[1:])
        self._ids, self._starts, self._ends = (
            np.fromiter(
                chain.from_iterable(getattr(own, name) for own in found), np.int64, bounds[-1]
            )
            for name in ("ids", "starts", "ends")
        )
        self._starts += self.text_starts[self._text]
        self._ends += self.text_starts[self._text]

        first, size = bounds[self._text], np.diff(bounds)[self._text]
        starts, ends = sequencer.windows(number - first, size)
        lefts, at, self._window = np.unique(first + starts, return_index=True, return_inverse=True)
        self._rights = (first + ends)[at]
        opening, closing = (
            sequencer.tokenizer.template.opening,
            sequencer.tokenizer.template.closing,
        )
        self.bounds = bounds_of(self._rights - lefts + len(opening) + len(closing))
        self._shifts = self.bounds[:-1] + len(opening) - lefts  # from a token to its place
        window, self._token = ranges(lefts, self._rights)
        self._place = self._token + self._shifts[window]
        self.tokens = np.zeros(self.bounds[-1], np.int32)
        self.tokens[self._place] = self._ids[self._token]
        self.tokens[self.bounds[:-1, None] + np.arange(len(opening))] = opening
        self.tokens[self.bounds[1:, None] + np.arange(-len(closing), 0)] = closing

        self._goes_on = self.characters.is_glued(self._starts)
        self._first = np.flatnonzero(~self._goes_on)
        self._word = np.cumsum(~self._goes_on) - 1
        self.word_starts = self._starts[self._first]
        self.word_ends = self._ends[np.append(self._first, len(self._ids))[1:] - 1]
        self.word_places = self._first + self._shifts[self._window[self._first]]

    def text_at(self, offsets: np.ndarray) -> np.ndarray:
        return self.text_starts.searchsorted(offsets, "right") - 1

    def to_tag(self, characters: Characters | None = None) -> Sequences:
        """A vector for each place. `characters` may have the same texts in another case."""
        looks = np.zeros((len(self.tokens), LOOKS), np.int32)
        looks[self._place] = self._looks(characters or self.characters)[self._token]
        window, place = ranges(self.bounds[:-1], self.bounds[1:])
        position = place - self.bounds[window]
        pools, sizes = np.c_[window, position, position + 1], np.diff(self.bounds)
        return Sequences(self.tokens, self.bounds, sizes, pools, place, {"looks": looks})

    def _looks(self, characters: Characters) -> np.ndarray:
        """Each token's word's case, what comes before it, and the word's case elsewhere in its text."""
        starts, ends = self.word_starts, self.word_ends
        upper, lower, digits = (
            characters.count(kind, starts, ends) for kind in (Class.UPPER, Class.LOWER, Class.DIGIT)
        )
        is_capitalised = characters.classes[starts] == Class.UPPER
        shapes = [
            (digits > 0) & (upper > 0),
            digits > 0,
            (upper == 0) & (lower > 0),
            is_capitalised & (upper == 1) & (lower > 0),
            (upper > 0) & (lower > 0),
            upper > 4,
            upper > 1,
            upper > 0,
        ]
        shape = np.select(shapes, range(2, 10), 1)
        before = np.append(0, self._ends)[:-1]
        lines = characters.count(Class.LINE_END, np.minimum(before, self._starts), self._starts)
        is_first = np.diff(self._text, prepend=-1) > 0
        # A long line may have been wrapped, and a short one was ended.
        line_ends = np.append(-1, np.flatnonzero(characters.classes == Class.LINE_END))
        is_short = before - line_ends[line_ends.searchsorted(before) - 1] < _SHORT_LINE
        gaps = [is_first | (lines > 1), (lines > 0) & is_short, lines > 0]
        gaps += [self._starts > before, self._goes_on]
        keys = (
            (self._text[self._first] << 40) + (self._ids[self._first] << 8) + (ends - starts) % 256
        )
        same = np.unique(keys, return_inverse=True)[1]
        cases = shapes[2], is_capitalised & (lower > 0) & ~characters.opens_sentence(starts)
        in_lower, in_upper = (np.bincount(same, own)[same] > own for own in cases)
        text = self._text[self._first]
        is_mixed = (np.bincount(text, upper) > 0)[text] & (np.bincount(text, lower) > 0)[text]
        elsewhere = np.where(is_mixed, 16 + in_lower + 2 * in_upper, 20)
        return np.c_[shape[self._word], np.select(gaps, range(10, 15), 15), elsewhere[self._word]]

    def pools(self, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """[spans, window, first place, end place], or -1s for one that no window holds whole."""
        first, end = self._ends.searchsorted(starts, "right"), self._starts.searchsorted(ends)
        if not len(self._ids):
            return np.full((len(starts), 3), -1)
        window = self._window[np.minimum(first, len(self._ids) - 1)]
        shift = self._shifts[window] - self.bounds[window]
        is_held = (first < end) & (end <= self._rights[window])
        return np.where(is_held[:, None], np.c_[window, first + shift, end + shift], -1)


@dataclass(frozen=True, eq=False)
class Reading:
    """The input of the last layer, from the `reader`. A layout's place `i` has `states[rows[i]]`."""

    reader: Sequencer
    tokens: np.ndarray
    bounds: np.ndarray
    states: np.ndarray
    rows: np.ndarray


@dataclass(frozen=True)
class _States:
    """Token `i` has `arrays[which[i]][rows[i]]`. They are large, so only a batch's are gathered."""

    arrays: list[np.ndarray]
    which: np.ndarray
    rows: np.ndarray

    def __getitem__(self, tokens: np.ndarray) -> np.ndarray:
        found = np.empty((len(tokens), self.arrays[0].shape[1]), self.arrays[0].dtype)
        for number in np.unique(which := self.which[tokens]).tolist():
            at = np.flatnonzero(which == number)
            found[at] = self.arrays[number][self.rows[tokens[at]]]
        return found


@dataclass(frozen=True, slots=True)
class FoundMention(Mention):
    """With a `reading`, only the last layer is left to run. A model makes nothing of a `foreign` text."""

    reading: Reading | None = field(default=None, compare=False, repr=False, kw_only=True)
    pool: Sequence[int] = field(default=(), compare=False, repr=False, kw_only=True)
    is_foreign: bool = field(default=False, compare=False, repr=False, kw_only=True)

    def __post_init__(self) -> None:
        """Its text has been checked, and only a valid span is found."""


def to_pool(mentions: Sequence[FoundMention]) -> Sequences:
    readings: dict[Reading, int] = {}
    source = [readings.setdefault(own.reading, len(readings)) for own in mentions if own.reading]
    pools, owners = np.array([own.pool for own in mentions]), np.array(source)
    offsets = bounds_of(np.array([len(own.tokens) for own in readings]))
    all_bounds = [own.bounds + offset for own, offset in zip(readings, offsets, strict=False)]
    first_windows = bounds_of(np.array([*map(len, all_bounds)]))
    windows, pools[:, 0] = np.unique(first_windows[owners] + pools[:, 0], return_inverse=True)
    starts, ends = (np.concatenate(all_bounds)[at] for at in (windows, windows + 1))
    _, place = ranges(starts, ends)
    tokens, rows = (
        np.concatenate([getattr(own, name) for own in readings])[place]
        for name in ("tokens", "rows")
    )
    which = offsets.searchsorted(place, "right") - 1
    states = {"states": _States([own.states for own in readings], which, rows)}
    return Sequences(
        tokens, bounds_of(ends - starts), ends - starts, pools, np.arange(len(pools)), states
    )
