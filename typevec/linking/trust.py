"""How far types can be trusted on a catalogue, tested on the catalogue's own names."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from typevec.index.catalogue import Catalogue
from typevec.linking.evidence import Evidence
from typevec.linking.matching import exact_pairs, near_pairs
from typevec.linking.pairs import COLUMN, Pairs, union
from typevec.linking.scoring import Table, blend, derive_cosine_signals, probabilities
from typevec.names.spelling import fold
from typevec.records import Mention

_RUNS, _RUN_ROWS, _QUERIES = 8, 256, 400
_NIL_SHARE = 0.25
_TRUSTS = np.linspace(0, 1, 11)
_LENIENCIES = np.linspace(-2, 4, 13)


@dataclass(frozen=True)
class Trust:
    """`types` runs from 0, where they only choose among namesakes, to 1.

    `leniency` is added to a near name's log-odds: in some catalogues those are seldom wrong.
    """

    situation: str
    types: float
    leniency: float = 0.0

    def weights(self, table: Table) -> np.ndarray:
        weights = blend(table, self.situation, self.types)
        weights[COLUMN["near name"]] += self.leniency
        return weights


def situation_of(catalogue: Catalogue) -> str:
    if catalogue.is_counted:
        return "counted"
    return "described" if catalogue.is_described else "names"


def prove(
    catalogue: Catalogue, table: Table, evidence_for: Callable[[Sequence[Mention]], Evidence]
) -> Trust:
    """Link a sample of the catalogue's names in three ways, and take the settings that do best.

    Each is linked as it is; with its own spelling hidden, if its entity has another; and with its
    entity hidden, which should give NIL.
    """
    situation = situation_of(catalogue)
    presumed = float(catalogue.is_described)
    spellings, gold, has_other = _sample(catalogue)
    if not spellings:
        return Trust(situation, presumed)
    evidence = evidence_for([Mention(name, 0, len(name)) for name in spellings])
    everyone = np.arange(len(spellings))
    exact = evidence.measure(exact_pairs(catalogue, everyone, spellings))
    near = evidence.measure(near_pairs(catalogue, everyone, spellings))
    both = union(exact, near)
    unlisted = union(exact.take(exact.row != gold[exact.mention]), near)
    trials = [
        (both, 1.0),
        (unlisted.take(has_other[unlisted.mention]), 1.0),
        (both.take(both.row != gold[both.mention]), _NIL_SHARE),
    ]
    for pairs, _ in trials:
        derive_cosine_signals(pairs)

    def merit(trust: Trust) -> float:
        weights = trust.weights(table)
        likelihood = sum(share * _likelihood(pairs, gold, weights) for pairs, share in trials)
        # Bare names must prove their types; descriptions are believed until they fail.
        doubt = (2 if presumed else 20) * (trust.types - presumed) ** 2
        return likelihood - doubt - 4 * trust.leniency**2

    # Link counts already say how often a near name is right.
    leniencies = [0.0] if situation == "counted" or not has_other.any() else _LENIENCIES.tolist()
    best = Trust(situation, presumed)
    for _ in range(2):
        best = max(
            (Trust(situation, t, best.leniency) for t in _TRUSTS.round(1).tolist()), key=merit
        )
        best = max((Trust(situation, best.types, leniency) for leniency in leniencies), key=merit)
    return best


def _likelihood(pairs: Pairs, gold: np.ndarray, weights: np.ndarray) -> float:
    scores = pairs.signals @ weights
    _, nil = probabilities(pairs, scores, len(gold))
    return float(np.log(nil).sum() + scores[pairs.row == gold[pairs.mention]].sum())


def _sample(catalogue: Catalogue) -> tuple[list[str], np.ndarray, np.ndarray]:
    """Spellings, their entities' rows, and whether those have a name that folds otherwise."""
    rows = catalogue.living_rows()
    if len(rows) > _RUNS * _RUN_ROWS:  # in runs, since text is stored in blocks
        starts = np.linspace(0, len(rows) - _RUN_ROWS, _RUNS).astype(np.int64)
        rows = rows[(starts[:, None] + np.arange(_RUN_ROWS)).ravel()]
    found = []
    for row, entity in zip(rows.tolist(), catalogue.entities(rows), strict=True):
        names = {fold(name): name for name in [*entity.aliases, entity.name]}
        has_other = len(names) > 1
        if not entity.description:  # its vector is this name's, which proves nothing
            del names[fold(entity.name)]
        found += [(name, entity.id, row, has_other) for name in names.values()]
    found.sort()
    found = found[:: max(1, len(found) // _QUERIES)]
    return (
        [name for name, *_ in found],
        np.array([row for *_, row, _ in found], np.int64),
        np.array([has_other for *_, has_other in found], bool),
    )
