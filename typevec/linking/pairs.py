"""Pairs of a mention and a candidate, with the signals that speak for or against each."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

# `docs/linking.md` says what each one is.
SIGNALS = (
    "base",
    "lower-case mention",
    "one-word mention",
    "short text",
    "exact name",
    "listed name",
    "title",
    "title without qualifier",
    "title before comma",
    "same spelling",
    "acronym and word",
    "alias count",
    "alias share",
    "popularity",
    "duplicate",
    "given",
    "prior",
    "near name",
    "similarity",
    "same words",
    "misspelling",
    "part of name",
    "start of name",
    "end of name",
    "part of many names",
    "name is part",
    "other numbers",
    "near alias share",
    "short form",
    "longer mention is NIL",
    "name in context",
    "description in context",
    "cosine",
    "cosine of inexact name",
    "cosine among namesakes",
    "cosine in short text",
    "type hint",
)
COLUMN = {name: column for column, name in enumerate(SIGNALS)}


@dataclass(frozen=True)
class Pairs:
    """`mention` rises. A `row` is the catalogue's or, if negative, `~row` is an inline entity's."""

    mention: np.ndarray
    row: np.ndarray
    signals: np.ndarray  # float32 [pairs, SIGNALS]

    @classmethod
    def of(cls, mention: Sequence[int] | np.ndarray, row: Sequence[int] | np.ndarray) -> "Pairs":
        signals = np.zeros((len(row), len(SIGNALS)), np.float32)
        return cls(np.asarray(mention, np.int64), np.asarray(row, np.int64), signals)

    def __len__(self) -> int:
        return len(self.row)

    def __getitem__(self, signal: str) -> np.ndarray:
        return self.signals[:, COLUMN[signal]]

    def __setitem__(self, signal: str, values: object) -> None:
        self.signals[:, COLUMN[signal]] = values

    def take(self, which: np.ndarray) -> "Pairs":
        return Pairs(self.mention[which], self.row[which], self.signals[which])

    @property
    def keys(self) -> np.ndarray:
        """One number a pair, which sorts by mention and then by row."""
        return (self.mention << 34) + self.row

    def greatest(self, values: np.ndarray, least: float = -np.inf) -> np.ndarray:
        """For each pair, the greatest of `values` among its mention's pairs."""
        best = np.full(self.mention.max(initial=-1) + 1, least, np.float64)
        np.maximum.at(best, self.mention, values.astype(np.float64))
        return best[self.mention]


def union(*parts: Pairs) -> Pairs:
    """Each distinct pair once, with the signals of its first appearance."""
    whole = Pairs(*(np.concatenate([getattr(p, f) for p in parts]) for f in vars(parts[0])))
    return whole.take(np.unique(whole.keys, return_index=True)[1])
