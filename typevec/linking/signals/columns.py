"""What attributes add to a pair's log-odds: matched columns, popularity, and values near a mention."""

from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc

from typevec.attributes.columns import Column, Values
from typevec.attributes.priors import INSIDE, keys_near
from typevec.attributes.values import split_cells
from typevec.linking.batch import Batch
from typevec.linking.pairs import Pairs, stacked
from typevec.support.arrays import greatest, matching, places

PRIOR_LABELS = ("popularity column", "attribute nearby")
_RARE = 3  # entities that have a value, up to which it finds them
_NAMED = np.array([5.0, 4.0, 2.0])  # INSIDE the mention, BESIDE it, and NEAR
_LEFT_OVER = 3.0  # about what a qualifier in the mention costs, where the name does not have it
_EXCUSED = 0.85
_POPULARITY = 0.7  # a namesake is meant in proportion to this power of its popularity


@dataclass(frozen=True)
class _Cells:
    """One column of a batch. Mention `mention[i]` has `values[value[i]]`."""

    column: Column
    mention: np.ndarray
    value: np.ndarray
    values: Values


class Evidence:
    """Of one batch, whose `matches` it reads."""

    def __init__(self, batch: Batch) -> None:
        self._batch, self.cells = batch, {}
        for match in batch.matches:
            column = batch.catalogue.compared(match.attribute)
            mention, value, texts = split_cells(batch.cells(match.column))
            self.cells[match] = _Cells(column, mention, value, Values(texts, column.kind))

    def weights(self, pairs: Pairs) -> dict[str, np.ndarray]:
        """Each matched column's: NaN where a cell is empty, and -inf where `require` rules out."""
        rows, row = np.unique(pairs.row, return_inverse=True)
        found = {}
        for match, ours in self.cells.items():
            holder, value, texts = split_cells(self._batch.attribute(match.attribute, rows))
            pair, first = matching(pairs.mention, ours.mention)
            at, second = matching(row[pair], holder)
            both, which = np.unique(
                (ours.value[first[at]] << 32) + value[second], return_inverse=True
            )
            theirs = Values(texts, ours.column.kind)
            weights, disagrees = ours.column.compare(
                ours.values, theirs, both >> 32, both & 0xFFFFFFFF
            )
            weights[disagrees & match.is_required] = -np.inf
            best = greatest(pair[at], weights[which], len(pairs), -np.inf)
            found[match.label] = np.where(np.bincount(pair[at], minlength=len(pairs)), best, np.nan)
        # Two sources often file one thing differently, which is the likelier once a rare value agrees.
        categories = [match.label for match, own in self.cells.items() if own.column.is_categories]
        others = [
            np.nan_to_num(own, neginf=0) for label, own in found.items() if label not in categories
        ]
        for label in categories if others else ():
            found[label] *= 1 - _EXCUSED * (np.max(others, axis=0) / 2).clip(0, 1) * (
                found[label] < 0
            )
        return found

    def favour(self, pairs: Pairs) -> np.ndarray:
        """All that speaks for each pair, to choose among many."""
        total = _POPULARITY * self._batch.column("prominence", pairs.row) / 4 + self._named(pairs)
        return sum((np.where(np.isnan(own), 0, own) for own in self.weights(pairs).values()), total)

    def found(self) -> Pairs:
        """The entities that have a mention's rare value, whatever their names."""
        parts = [Pairs(*np.zeros((2, 0), np.int64))]
        for own in self.cells.values():
            value, rows = own.column.holding(own.values, _RARE)
            cell, at = matching(own.value, value)
            parts.append(Pairs(own.mention[cell], rows[at]))
        return stacked(parts)

    def priors(self, pairs: Pairs) -> dict[str, np.ndarray]:
        """These only share the odds out among namesakes, and so have no bearing on NIL."""
        if not self._batch.has_priors:
            return {}
        order = np.lexsort((pairs["name key"], pairs.mention))
        is_new = np.diff(pairs["name key"][order], prepend=0).astype(bool)
        group = np.zeros(len(pairs), np.int64)
        group[order] = np.cumsum(is_new | np.diff(pairs.mention[order], prepend=0).astype(bool))
        fame = self._batch.column("prominence", pairs.row)
        named = self._named(pairs, np.bincount(group)[group] > 1)
        # An entity without a figure counts as the least of those that have one.
        least = -greatest(group, np.where(fame > 0, -fame, -np.inf), len(pairs) + 1, -1e3)[group]
        known = np.nansum([np.zeros(len(pairs)), *(pairs[own.label] for own in self.cells)], axis=0)
        found = {PRIOR_LABELS[1]: (nearby := _shared_out(named, group, known))}
        found[PRIOR_LABELS[0]] = _shared_out(
            _POPULARITY * np.maximum(fame - least, 0), group, known + nearby
        )
        found[PRIOR_LABELS[1]] += _LEFT_OVER * ((named == _NAMED[INSIDE]) & ~pairs["exact"])
        return {label: own for label, own in found.items() if own.any()}

    def _named(self, pairs: Pairs, wanted: np.ndarray | bool = True) -> np.ndarray:
        """How plainly the text names one of the attributes of each pair that is `wanted`."""
        batch, found = self._batch, np.zeros(len(pairs))
        if not batch.has_priors:
            return found
        keys = batch.column("attribute_keys", pairs.row)
        is_qualified = pc.match_substring_regex(batch.names.forms, "[,(]").to_numpy(False)
        is_said = batch.has_context | is_qualified[batch.name]
        own = np.flatnonzero(wanted & is_said[pairs.mention] & (keys[:, 0] > 0))
        if not len(own):
            return found
        phrases, distances = keys_near(batch.mentions, np.unique(pairs.mention[own]))
        at = places((pairs.mention[own, None] << 32) + keys[own], phrases)
        weights = np.append(_NAMED[distances], 0)[at] * (keys[own] > 0)
        found[own] = weights.max(axis=1, initial=0)
        return found


def _shared_out(merit: np.ndarray, group: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Log-odds that follow `merit`, and leave each group's total odds as the `known` ones make it."""
    before, after = (np.bincount(group, np.exp(own))[group] for own in (known, known + merit))
    return (merit - np.log(after / before)).round(6)
