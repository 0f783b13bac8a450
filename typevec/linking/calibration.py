"""Labelled mentions as pairs with their right answers, and an index's scoring refitted on them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from typevec.errors import InputError
from typevec.files.fields import as_text
from typevec.files.memory import as_rows
from typevec.files.rows import Row
from typevec.linking import scoring
from typevec.linking.evidence import Evidence
from typevec.linking.linker import Linker
from typevec.linking.pairs import Pairs

FEWEST_LABELS = 20
_PULL = 1.0  # toward the default weights; a few hundred labels outweigh it
_FOLDS = 5


@dataclass(frozen=True)
class Labelled:
    """`is_gold` has a value a pair. The others have one a mention; `row` is its input row."""

    pairs: Pairs
    is_gold: np.ndarray
    is_nil: np.ndarray
    given: np.ndarray
    row: np.ndarray

    def only(self, mentions: np.ndarray) -> tuple[Pairs, np.ndarray]:
        kept = mentions[self.pairs.mention]
        return self.pairs.take(kept), self.is_gold[kept]

    def right(self, weights: np.ndarray) -> np.ndarray:
        """Whether each mention's likeliest answer is its gold one."""
        pairs, count = self.pairs, len(self.is_nil)
        scores = pairs.signals @ weights
        best = np.flatnonzero((scores == pairs.greatest(scores)) & (scores >= 0))
        right = self.is_nil.copy()
        right[pairs.mention[best]] = self.is_gold[best]
        return right[:count]


def golds(row: Row) -> list[str | None]:
    """The gold id of each of a row's mentions; None is NIL."""
    if row.kind == "plain" or len(row.labels) != len(row.items):
        raise InputError("the row has no labelled mentions")
    if any("gold" not in labels for labels in row.labels):
        raise InputError("a mention has no `gold`: give its entity's id, or null for NIL")
    return [as_text("gold", labels["gold"]).strip() or None for labels in row.labels]


def checker(linker: Linker) -> Callable[[Row], object]:
    """Refuses a row that cannot be linked or has no gold."""

    def check(row: Row) -> None:
        golds(row)
        linker.check(row)

    return check


def label(linker: Linker, chunks: Iterable[tuple[list[Row], Evidence]]) -> Labelled:
    """Gather candidates as `link` would. A gold that the knowledge base lacks is NIL."""
    parts: list[Sequence[np.ndarray]] = []
    mentions = seen = 0
    for chunk, evidence in chunks:
        gold = [entity for row in chunk for entity in golds(row)]
        pairs = linker.gather(evidence)
        ids = np.array(evidence.labels(pairs.row, "id"), object)
        is_gold = ids == np.array(gold, object)[pairs.mention]
        known = evidence.catalogue.rows_of([entity or "" for entity in gold]) >= 0
        is_nil = np.where(evidence.given, [entity is None for entity in gold], ~known)
        row = np.repeat(np.arange(seen, seen := seen + len(chunk)), [len(r.items) for r in chunk])
        parts.append(
            (
                pairs.mention + mentions,
                pairs.row,
                pairs.signals,
                is_gold,
                is_nil,
                evidence.given,
                row,
            )
        )
        mentions += len(gold)
    if not mentions:
        raise InputError("there are no labelled mentions")
    columns = [np.concatenate(column) for column in zip(*parts, strict=True)]
    return Labelled(Pairs(*columns[:3]), *columns[3:])


def calibrate(linker: Linker, rows: Iterable[Any]) -> dict[str, float]:
    """Refit the scoring of the linker's index, which is then to be saved.

    Returns the accuracy before, and after by cross-validation over rows.
    """
    index, earlier = linker.index, linker.index.header
    index.header = replace(earlier, scoring=None)  # so that the same labels give the same weights
    try:
        labelled = label(linker, linker.evidence(as_rows(rows, "link")))
        defaults = {given: linker.weights(given) for given in (False, True)}
    finally:
        index.header = earlier
    fitted = dict(earlier.scoring or {})
    before, after = [], []
    fold = np.arange(len(labelled.row)) if labelled.row[-1] < _FOLDS else labelled.row
    for given, start in defaults.items():
        own = labelled.given == given
        if own.sum() < FEWEST_LABELS:
            continue
        before.append(labelled.right(linker.weights(given))[own])
        for part in range(_FOLDS):
            held_out = own & (fold % _FOLDS == part)
            weights = scoring.fit(*labelled.only(own & ~held_out), start, _PULL)
            after.append(labelled.right(weights)[held_out])
        weights = scoring.fit(*labelled.only(own), start, _PULL)
        fitted["given" if given else "found"] = scoring.as_mapping(weights)
    if not before:
        raise InputError(f"{len(fold)} labelled mentions are too few; give {FEWEST_LABELS} or more")
    index.header = replace(earlier, scoring=fitted)
    return {
        "mentions": sum(map(len, before)),
        "accuracy_before": float(np.concatenate(before).mean()),
        "accuracy_after": float(np.concatenate(after).mean()),
    }
