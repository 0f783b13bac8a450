"""Pairs of a mention and a candidate, as columns."""

from dataclasses import dataclass, field

import numpy as np

from typevec.support.arrays import greatest


@dataclass
class Pairs:
    """Sorted by mention and then by row. `columns` has what was noted of each as it was found."""

    mention: np.ndarray
    row: np.ndarray
    columns: dict[str, np.ndarray] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.row)

    def __getitem__(self, name: str) -> np.ndarray:
        return self.columns[name]

    @property
    def keys(self) -> np.ndarray:
        return pair_keys(self.mention, self.row)

    def take(self, which: np.ndarray) -> "Pairs":
        at = np.flatnonzero(which) if which.dtype == bool else which
        return Pairs(self.mention[at], self.row[at], {n: c[at] for n, c in self.columns.items()})

    def distinct(self) -> "Pairs":
        return self.take(np.unique(self.keys, return_index=True)[1])

    def greatest(self, values: np.ndarray, least: float = 0) -> np.ndarray:
        """For each pair, the greatest of `values` among its mention's pairs."""
        return greatest(self.mention, values, self.mention.max(initial=0) + 1, least)[self.mention]

    def total(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.mention, values)[self.mention]

    def lead(self, values: np.ndarray, among: np.ndarray | bool = True) -> np.ndarray:
        """Each value less the greatest of its mention's other pairs `among` some, if that is over 0."""
        best = self.greatest(own := values * among)
        is_alone = (own >= best) & (self.total(own >= best) == 1)
        return values - np.where(is_alone, self.greatest(own * (own < best)), best)


def pair_keys(mention: np.ndarray, row: np.ndarray) -> np.ndarray:
    """One number a pair, which sorts by mention and then by row."""
    return (mention.astype(np.int64) << 34) + row


def stacked(parts: list[Pairs]) -> Pairs:
    """Unsorted. A column that a part lacks is 0 there."""
    like = {name: column for part in parts for name, column in part.columns.items()}
    columns = {
        name: np.concatenate([p.columns.get(name, np.zeros(len(p), own.dtype)) for p in parts])
        for name, own in like.items()
    }
    mention, row = (np.concatenate([getattr(p, own) for p in parts]) for own in ("mention", "row"))
    return Pairs(mention, row, columns)


class Alone(Pairs):
    """The same pairs, each as if its mention had no other candidate."""

    def greatest(self, values: np.ndarray, least: float = 0) -> np.ndarray:
        return np.maximum(values, least).astype(np.float64)

    def total(self, values: np.ndarray) -> np.ndarray:
        return values.astype(np.float64)


class Agreeing(Pairs):
    """The same pairs, where a namesake whose cells fit (its column `agrees`) has only such rivals."""

    def greatest(self, values: np.ndarray, least: float = 0) -> np.ndarray:
        own = super().greatest(np.where(self["agrees"], values, least), least)
        return np.where(self["agrees"], own, super().greatest(values, least))

    def total(self, values: np.ndarray) -> np.ndarray:
        return np.where(
            self["agrees"], super().total(values * self["agrees"]), super().total(values)
        )
