"""Compares cells with a catalogue's column, after Fellegi and Sunter (1969).

A weight is the log of how much likelier such agreement is for the right entity than for any.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from typevec.attributes.values import as_number, places_on_earth, spans, split_cells
from typevec.names.columns import Names, cosines, rarity
from typevec.names.strings import hashes
from typevec.names.vocabulary import forms_of
from typevec.names.words import Kind as WordKind
from typevec.support.arrays import matching, places

Kind = Literal["text", "numbers", "dates", "places"]

_SAMPLE, _BLOCK, _SHORT = 4096, 100_000, 5
_DISAGREES = 0.01  # how often the right entity has quite another value
_UNKNOWN = (
    0.3  # the same, if the catalogue has no value like the cell: it may be put in other words
)
# Things that are alike share values, so agreement counts for only so much of its weight by chance.
_SHARED, _RAREST = 0.35, 7
_OTHER_TEXT, _FEWEST_FREE = 0.05, 30
_CODE = r"^[^\s\p{Ll}]+$|^\S*\d\S*$"


@dataclass(frozen=True)
class Values:
    """Some distinct values, with what is needed of them for any kind of column."""

    texts: pa.Array
    kind: Kind

    @cached_property
    def forms(self) -> pa.Array:
        return forms_of(self.texts.cast(pa.string()))

    @cached_property
    def is_code(self) -> np.ndarray:
        return pc.match_substring_regex(self.texts, _CODE).to_numpy(False)

    @cached_property
    def points(self) -> np.ndarray:
        texts = self.texts.to_pylist()
        if self.kind == "places":
            return places_on_earth(texts)
        return spans(texts, self.kind == "dates")

    @cached_property
    def is_measured(self) -> np.ndarray:
        if self.kind == "text":
            return np.zeros(len(self.texts), bool)
        return np.isfinite(self.points[:, 0] if self.kind == "places" else self.points[:, 0, 0])

    @cached_property
    def is_whole(self) -> np.ndarray:
        """Whether each is a date or a whole number, such as a postcode, and so no measurement."""
        if self.kind == "numbers":
            return self.points[:, 0, 0] % 1 == 0
        return np.full(len(self.texts), self.kind == "dates")

    @cached_property
    def keys(self) -> np.ndarray:
        """Equal for two ways to write one value."""
        keys = np.zeros(len(self.texts), np.uint64)
        if (measured := self.is_measured).any():
            points = self.points[measured] if self.kind == "places" else self.points[measured, 0]
            keys[measured] = hashes(pa.array([own.tobytes() for own in points], pa.binary()))
        for at in np.array_split(np.flatnonzero(~measured), len(keys) // _BLOCK + 1):
            if len(at):  # a short word may be a code, and ADMS is no plural of ADM
                names = Names(forms_of(self.texts.take(at).cast(pa.string())))
                letters = names.texts("letters")
                is_short = pc.less_equal(pc.utf8_length(letters), _SHORT)
                chosen = pc.if_else(is_short, letters, names.texts("stems"))
                keys[at] = hashes(pc.replace_substring(chosen, "|", ""))
        return keys


class Column:
    """`cells` has the value of each of the catalogue's `rows`, or null."""

    def __init__(self, cells: pa.Array, rows: np.ndarray) -> None:
        cell, value, texts = split_cells(cells)
        self.size = len(cells) - cells.null_count
        drawn = np.unique(np.linspace(0, len(value) - 1, min(len(value), _SAMPLE)).astype(int))
        self.kind = _kind(texts.take(value[drawn]).to_pylist())
        self._all = Values(texts, self.kind)
        self._sample = Values(texts.take(value[drawn]), self.kind)
        self._value = value
        order = np.argsort(keys := self._all.keys[value], kind="stable")
        self._keys, self._rows = keys[order], rows[cell[order]]

    def holders(self, values: Values) -> np.ndarray:
        """How many entities have each."""
        return self._keys.searchsorted(values.keys, "right") - self._keys.searchsorted(values.keys)

    @property
    def example(self) -> str:
        return next(iter(self._sample.texts.to_pylist()), "")

    def shares(self, values: Values) -> np.ndarray:
        """Whether each is here, or is a quantity within the range of these, or has words from here."""
        found, at = self.holders(values) > 0, values.is_measured
        if self.kind == "places":
            return at
        if at.any():
            low, high = values.points[at, 0].T
            found[at] = (high >= self._ends[0, 0]) & (low <= self._ends[1, -1])
        elif self._is_free:
            words = Names(values.forms).features.of(np.arange(len(at)), words_only=True)
            is_known = places(words.ids, self._features[0]) >= 0
            found |= (words.counts @ is_known > 1) & ~values.is_code
        return found

    def holding(self, values: Values, most: int) -> tuple[np.ndarray, np.ndarray]:
        """The entities of each value that at most so many have: (value, row)."""
        rare = np.flatnonzero(self.holders(values) <= most)
        value, at = matching(values.keys[rare], self._keys)
        return rare[value], self._rows[at]

    def compare(
        self, ours: Values, theirs: Values, first: np.ndarray, second: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The weight of each `ours[first[i]]` against `theirs[second[i]]`, and whether they disagree."""
        weights, disagrees = np.zeros(len(first)), np.zeros(len(first), bool)
        is_same = ours.keys[first] == theirs.keys[second]
        weights[is_same] = self._agreement(theirs)[second[is_same]]
        is_measured = ours.is_measured[first] & theirs.is_measured[second]
        ways: dict[Callable[..., Any], np.ndarray] = {
            self._by_distance: ~is_same & is_measured,
            self._by_likeness: ~is_same & ~is_measured,
        }
        for way, at in ways.items():
            if at.any():
                weights[at], disagrees[at] = way(ours, theirs, first[at], second[at])
        is_key = is_same & self._is_key(theirs)[second]
        return np.where(
            is_key | (weights < 0), weights, _SHARED * np.minimum(weights, _RAREST)
        ), disagrees

    def _is_key(self, values: Values) -> np.ndarray:
        """Whether each is a code that picks out its entity, in a column of such codes."""
        once = self._counts[0]
        return values.is_code & (self.holders(values) <= 1) & (once > 0.8 * len(self._keys))

    @cached_property
    def _counts(self) -> np.ndarray:
        """How many values have one holder, and how many two."""
        return np.bincount(np.unique(self._keys, return_counts=True)[1].clip(0, 3), minlength=4)[
            1:3
        ]

    def _agreement(self, values: Values) -> np.ndarray:
        """A value with one holder is rarer than that suggests, by Good and Turing's estimate."""
        holders, (once, twice) = self.holders(values), self._counts
        expected = np.where(holders > 1, holders - 0.5, min(1, (2 * twice + 1) / (once + 1)))
        if not twice:  # a short list cannot show how rare its codes are, but their length does
            lengths = pc.utf8_length(values.texts).to_numpy()
            beyond = lengths - np.where(pc.utf8_is_digit(values.texts).to_numpy(False), 4, 3)
            expected *= 0.1 ** (beyond.clip(0, 3) * (values.is_code & (holders <= 1)))
        return -np.log(expected / (self.size + 1) if self.size else np.full(len(holders), 0.1))

    def _by_distance(
        self, ours: Values, theirs: Values, first: np.ndarray, second: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Only the share of entities that lie as near matters, so there is no unit to set."""
        if self.kind == "places":
            apart = np.linalg.norm(ours.points[first] - theirs.points[second], axis=1)
            nearer = self._places.query_ball_point(ours.points[first], apart, return_length=True)
            share, overlaps = (nearer + 0.5) / (self._places.n + 1), apart < 1
        else:
            own, other = ours.points[first][:, :, None], theirs.points[second][:, None]
            gaps = np.maximum(own[..., 0] - other[..., 1], other[..., 0] - own[..., 1])
            best = np.nanargmin(gaps.reshape(-1, 4), axis=1)
            pair = np.arange(len(best))
            own, other = own[pair, best // 2, 0], other[pair, 0, best % 2]
            gap, (lows, highs) = np.maximum(gaps.reshape(-1, 4)[pair, best], 0), self._ends
            nearer = lows.searchsorted(own[:, 1] + gap + 1e-9) - highs.searchsorted(
                own[:, 0] - gap - 1e-9
            )
            share, overlaps = (nearer.clip(1) - 0.5) / (len(lows) + 1), gap == 0
        # Where many entities have the cell's very value, the right one seldom has a near one.
        inexact = 1 / (1 + self.holders(ours)[first] / 4)
        near = inexact * (1 / np.sqrt(share) - 1) * (1 - share) ** 2 / np.sqrt(share + 0.02) * 0.5
        weights = np.where(overlaps, -np.log(share), np.log(near + _DISAGREES))
        is_counted = ours.is_whole[first] & theirs.is_whole[second]
        return weights, (weights < 0) | (is_counted & ~overlaps)

    @cached_property
    def _places(self) -> Any:
        from scipy.spatial import KDTree

        return KDTree(self._sample.points[self._sample.is_measured])

    @cached_property
    def _ends(self) -> np.ndarray:
        value = self._value[self._all.is_measured[self._value]]
        return np.sort(self._all.points[value, 0], axis=0).T.copy()

    def _by_likeness(
        self, ours: Values, theirs: Values, first: np.ndarray, second: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        names, other = Names(pa.concat_arrays([ours.forms, theirs.forms])), second + len(ours.texts)
        (ids, counts), features = self._features, names.features
        holders = np.append(counts, 0)[places(features.ids, ids)]
        rarities = rarity(holders, len(self._sample.texts))
        likeness = cosines(features, rarities, first, other).mean(axis=0)
        contrasts = np.bincount(
            names.name, (names.word + 1) * (names.kinds & WordKind.CONTRAST > 0), len(names)
        )
        known = self.holders(ours)[first]
        # Two codes, or two of the catalogue's own values such as the Dakotas, are no misspellings.
        is_other = ours.is_code[first] & theirs.is_code[second]
        is_other |= (known > 0) & (contrasts[first] != contrasts[other])
        credit = ((likeness - 0.15) / 0.7).clip(0, 1) * ~is_other
        least = np.log(np.where(known > 0, _DISAGREES, _OTHER_TEXT if self._is_free else _UNKNOWN))
        most = np.minimum(self._agreement(theirs)[second], _RAREST) / (1 + known)
        return least + credit * (most - least), (known > 0) | (credit < 0.5)

    @property
    def is_categories(self) -> bool:
        return self.kind == "text" and len(self._keys) >= 2 * self._counts[0]

    @property
    def _is_free(self) -> bool:
        """Whether most values stand once, as addresses do and categories do not."""
        return bool(len(self._keys) < 2 * self._counts[0] and self._counts[0] >= _FEWEST_FREE)

    @cached_property
    def _features(self) -> tuple[np.ndarray, np.ndarray]:
        if not len(self._sample.texts):
            return np.zeros(0, np.uint32), np.zeros(0, np.int64)
        features = Names(self._sample.forms).features
        return features.ids, np.bincount(features.counts.indices, minlength=len(features.ids))


def _kind(texts: list[str]) -> Kind:
    def mostly(found: np.ndarray) -> bool:
        return bool(len(texts) and np.isfinite(found).mean() > 0.8)

    if mostly(np.array([*map(as_number, texts)])):
        return "numbers"
    if mostly(spans(texts, True)[:, 0, 0]):
        return "dates"
    return "places" if mostly(places_on_earth(texts)[:, 0]) else "text"
