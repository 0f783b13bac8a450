"""Scored pairs -> each mention's answer and its listed candidates, as a table."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from typevec.files.results import ranked_lists, rounded
from typevec.linking import links, scoring
from typevec.linking.evidence import Evidence
from typevec.linking.pairs import SIGNALS, Pairs


@dataclass
class Ranking:
    """`order` has the pairs that are listed. `best` is each mention's answer among those, or -1.

    `answers` and `fields` are the columns so far, of the mentions and of the listed pairs.
    """

    evidence: Evidence
    pairs: Pairs
    scores: np.ndarray
    order: np.ndarray
    best: np.ndarray
    answers: dict[str, np.ndarray]
    fields: dict[str, pa.Array]

    @classmethod
    def of(cls, evidence: Evidence, pairs: Pairs, scores: np.ndarray, top: int) -> "Ranking":
        rows, which = np.unique(pairs.row, return_inverse=True)
        ids = np.array(evidence.labels(rows, "id"), object)
        id_rank = np.argsort(np.argsort(ids))[which]  # ties go by id, never by the order given
        order = np.lexsort((id_rank, -scores.round(9), pairs.mention))
        rank = np.arange(len(order)) - np.searchsorted(pairs.mention, pairs.mention)
        order, rank = order[rank < top], rank[rank < top]
        best = np.full(len(evidence.mentions), -1)
        best[pairs.mention[order[rank == 0]]] = np.flatnonzero(rank == 0)
        fields = {
            "entity": pa.array(ids[which[order]], pa.string()),
            "entity_name": pa.array(evidence.labels(pairs.row[order], "name"), pa.string()),
        }
        return cls(evidence, pairs, scores, order, best, {}, fields)

    def weigh_nil(self, doubt: np.ndarray, min_confidence: float | None) -> None:
        """Add confidences, and answer NIL where it wins. `doubt` goes to NIL whatever the scores."""
        pairs, count = self.pairs, len(self.best)
        chance, nil = scoring.probabilities(pairs, self.scores, count)
        chance, nil = chance * (1 - doubt[pairs.mention]), nil + doubt * (1 - nil)
        best_chance = np.append(chance[self.order], 0)[self.best]
        offered = np.bincount(pairs.mention, minlength=count).clip(1, scoring.GIVEN_BENEFIT)
        least = nil / np.where(self.evidence.given, offered, 1)
        self.best[best_chance < (least if min_confidence is None else min_confidence)] = -1
        self.fields["confidence"] = pa.array(rounded(chance[self.order]))
        self.answers["confidence"] = rounded(np.where(self.best < 0, nil, best_chance))

    def explanations(self, types: Sequence[str], parts: np.ndarray | None) -> dict[str, pa.Array]:
        """Each type's share of a listed cosine and, given the scores' `parts`, each signal's."""
        listed = self.pairs.take(self.order)
        vectors, _ = self.evidence.vectors(listed.row)
        terms = links.products(self.evidence.queries[listed.mention], vectors)
        shared, total = links.largest_shares(terms, vectors.ids, types, links.SHOWN_TYPES)
        fields = {"shared_types": shared, "other_types": pa.array(rounded(self._cosines - total))}
        if parts is not None:
            own = parts[self.order]
            columns = np.broadcast_to(np.arange(len(SIGNALS)), own.shape)
            fields["signals"], _ = links.largest_shares(own, columns, SIGNALS, len(SIGNALS))
        return fields

    def table(self, explanations: dict[str, pa.Array]) -> pa.Table:
        fields = self.fields | {"cosine": pa.array(self._cosines)} | explanations
        chosen = pa.array(self.best, mask=self.best < 0)
        columns = {name: fields[name].take(chosen) for name in ("entity", "entity_name")}
        candidates = ranked_lists(self.pairs.mention[self.order], len(self.best), fields)
        return pa.table(columns | self.answers | {"candidates": candidates})

    @property
    def _cosines(self) -> np.ndarray:
        return rounded(np.minimum(self.pairs["cosine"][self.order], 1))
