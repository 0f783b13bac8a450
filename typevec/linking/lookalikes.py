"""Links a catalogue's entities to each other, each with itself hidden."""

from collections.abc import Sequence
from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np

from typevec.attributes.matches import Match
from typevec.files.rows import Row
from typevec.index.catalogue import Catalogue
from typevec.linking.batch import Batch
from typevec.linking.pairs import Alone, Pairs
from typevec.linking.ranker import Ranker
from typevec.linking.retrieval import retrieve
from typevec.linking.signals.groups import is_twin, measure
from typevec.records import Mention
from typevec.support.arrays import greatest

_SAMPLE, _FEWEST = 500, 50
_MISTAKEN, _MOST = 0.03, 3.0
_HOPELESS = -3  # log-odds that no lack of rivals would mend
_ALLOWANCES = WeakKeyDictionary[Catalogue, dict[object, float]]()


def among_others(
    catalogue: Catalogue, rows: np.ndarray, matches: Sequence[Match], ranker: Ranker
) -> tuple[Pairs, np.ndarray, np.ndarray]:
    """The pairs of those rows' names and cells, their log-odds, and those if each had no rival."""
    pairs, names = retrieve(batch := _hiding(catalogue, rows, matches), is_wide=True)
    scores = ranker.scores(measure(batch, pairs, names), len(pairs))
    near = pairs.take(at := scores > _HOPELESS)
    alone = scores.copy()
    alone[at] = ranker.scores(measure(batch, Alone(**vars(near)), names), len(near))
    return pairs, scores, alone


def _hiding(catalogue: Catalogue, rows: np.ndarray, matches: Sequence[Match]) -> Batch:
    cells = {own.column: catalogue.attribute(own.attribute, rows).to_pylist() for own in matches}
    documents = [
        [Row("", "name", [Mention(name, 0, len(name))], cells={c: v[at] for c, v in cells.items()})]
        for at, name in enumerate(catalogue.labels(rows, "name"))
    ]
    return replace(Batch.of(catalogue, documents, False, None, matches).unread(), hidden=rows)


def allowance(catalogue: Catalogue, matches: Sequence[Match], ranker: Ranker) -> float:
    """The log-odds to take off a matched row, so that few entities would be mistaken for another.

    Columns agree by more than chance among things that are alike, such as one author's papers. A
    row that is missing from the catalogue is about as like its entities as they are like each other.
    """
    if not matches or len(catalogue) < _FEWEST:
        return 0
    known = _ALLOWANCES.setdefault(catalogue, {})
    if (key := (*matches, ranker.key)) not in known:
        known[key] = _measured(catalogue, matches, ranker)
    return known[key]


def _measured(catalogue: Catalogue, matches: Sequence[Match], ranker: Ranker) -> float:
    rows = catalogue.living_rows()
    rows = rows[:: len(rows) // _SAMPLE + 1]
    pairs, names = retrieve(batch := _hiding(catalogue, rows, matches))
    scores = ranker.scores(measure(batch, pairs, names), len(pairs))
    # An entity that is listed twice is no look-alike, and nothing could tell the two apart.
    scores[is_twin(pairs, matches)] = -np.inf
    best = greatest(pairs.mention, scores, len(rows), -_MOST)
    return float(np.clip(np.quantile(best, 1 - _MISTAKEN), 0, _MOST).round(2))
