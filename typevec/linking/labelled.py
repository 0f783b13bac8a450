"""Labelled mentions, as `calibrate`, `evaluate` and the fit all read them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from typevec.files.rows import labels_of
from typevec.linking.batch import Batch
from typevec.linking.ranker import Ranker, decide, probabilities
from typevec.linking.retrieval import retrieve
from typevec.linking.signals.groups import Group, measure
from typevec.support.arrays import bounds_of


@dataclass(frozen=True)
class Golds:
    """`ids` has each mention's right answer, with None for NIL, where it `is_labelled`.

    An id that `is_unknown` to the knowledge base is NIL too, unless the mention brings entities
    of its own, among which it is just missing.
    """

    labels: list[str | None]
    ids: np.ndarray
    is_labelled: np.ndarray
    is_unknown: np.ndarray

    @classmethod
    def of(cls, batch: Batch, labels: list[str | None] | None = None) -> "Golds":
        """By default, of the batch's own labels."""
        if labels is None:
            labels = [label for row in batch.rows for label in labels_of(row)]
        ids, rows = np.array(labels, object), batch.catalogue.resolve([own or "" for own in labels])
        is_nil = np.array([not own or own.upper() == "NIL" for own in labels], bool) & (rows < 0)
        is_unknown = (rows < 0) & ~is_nil & (len(batch.catalogue) > 0)
        is_unknown[batch.offered[0][batch.offered[1] < 0]] = False
        ids[rows >= 0] = batch.catalogue.labels(rows[rows >= 0], "id")  # a label may be another id
        if batch.hidden is not None:
            is_nil |= (rows >= 0) & (rows == batch.hidden)
        is_labelled, ids[is_nil | is_unknown] = ids != "", None
        return cls(labels, ids, is_labelled, is_unknown)


@dataclass(frozen=True)
class Labelled:
    """`mention`, which rises, and `is_gold` have a value a pair. `is_nil` has one a mention."""

    mention: np.ndarray
    is_gold: np.ndarray
    is_nil: np.ndarray
    groups: dict[str, Group]

    @classmethod
    def of(cls, batch: Batch) -> "Labelled":
        """The labelled mentions, with the candidates that `link` would find."""
        (pairs, names), golds = retrieve(batch), Golds.of(batch)
        is_gold = np.array(batch.labels(pairs.row, "id"), object) == golds.ids[pairs.mention]
        whole = cls(pairs.mention, is_gold, ~golds.ids.astype(bool), measure(batch, pairs, names))
        return whole.only(golds.is_labelled)

    def only(self, mentions: np.ndarray) -> "Labelled":
        kept = mentions[self.mention]
        groups = {
            n: Group(g.applies[kept], g.signals, g.values[kept[g.applies]])
            for n, g in self.groups.items()
        }
        renumbered = (np.cumsum(mentions) - 1)[self.mention[kept]]
        return Labelled(renumbered, self.is_gold[kept], self.is_nil[mentions], groups)

    def scores(self, ranker: Ranker) -> np.ndarray:
        return ranker.scores(self.groups, len(self.mention))

    def is_right(self, scores: np.ndarray) -> np.ndarray:
        chosen = decide(self.mention, scores, len(self))
        return np.where(chosen < 0, self.is_nil, np.append(self.is_gold, False)[chosen])

    def slopes(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each mention's loss, and its slope by each pair's score.

        A mention whose entity is known but was not found is no NIL. Its candidates share the
        label, so that a NIL's confidence allows for such cases.
        """
        mention, (chance, nil) = self.mention, probabilities(self.mention, scores, len(self))
        is_missed = (~self.is_nil & (np.bincount(mention, self.is_gold, len(self)) == 0))[mention]
        share = (np.sqrt(chance) + 1e-12) * is_missed + self.is_gold
        share /= np.maximum(np.bincount(mention, share)[mention], 1e-300)
        losses = -np.log(np.maximum(nil, 1e-300)) - np.bincount(mention, share * scores, len(self))
        return losses, chance - share

    def __len__(self) -> int:
        return len(self.is_nil)

    @classmethod
    def concatenate(cls, parts: Sequence["Labelled"]) -> "Labelled":
        starts, groups = bounds_of(np.array([*map(len, parts)])), {}
        for label, like in {n: group for part in parts for n, group in part.groups.items()}.items():
            own = [
                p.groups.get(label, Group(p.is_gold & False, (), like.values[:0])) for p in parts
            ]
            applies, values = [g.applies for g in own], [g.values for g in own]
            groups[label] = Group(np.concatenate(applies), like.signals, np.concatenate(values))
        columns = (
            (p.mention + at, p.is_gold, p.is_nil) for p, at in zip(parts, starts, strict=False)
        )
        mention, is_gold, is_nil = map(np.concatenate, zip(*columns, strict=True))
        return cls(mention, is_gold, is_nil, groups)
