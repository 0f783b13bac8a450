"""Adjusts an index's ranker to a user's labels, if that is shown to do no harm."""

import logging
import zlib
from collections.abc import Iterable
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np

from typevec.errors import InputError
from typevec.files.memory import as_rows
from typevec.files.results import to_json
from typevec.files.rows import as_json, labels_of
from typevec.index.index import Index
from typevec.index.store import Calibration
from typevec.linking.labelled import Golds, Labelled
from typevec.linking.linker import Linker, LinkOptions

log = logging.getLogger(__name__)

FEWEST_LABELS = 20
# Toward no change. The strongest that will do is taken.
_PULLS = (30_000, 3000, 1000, 300, 100, 30, 10, 3)
_ERRORS = 1.5  # standard errors, by which a weaker pull must be better
_WHOLE_PARTS = 3.0  # a whole part moves so much more freely than one signal
_FOLDS, _OWN_NAMES, _MOST_OWN_NAMES_LOST, _HISTORY = 5, 300, 0.05, 5


def calibrate(linker: Linker, rows: Iterable[Any]) -> dict[str, Any]:
    """Fit the linker's index, which is then to be saved. The accuracy after is by cross-validation."""
    labelled, folds, labels, skipped = _read(linker, rows)
    base, index = linker.model_ranker, linker.index
    start = labelled.scores(base)
    names, terms = base.terms(labelled.groups, base.parts(labelled.groups))
    scale = np.array(
        [_WHOLE_PARTS if name.endswith((": part", ": applies")) else 1 for name in names]
    )
    terms, held_out = terms * scale.astype(np.float32), np.zeros((len(_PULLS), len(terms)))
    for fold in np.unique(folds):
        own, weights = folds[labelled.mention] == fold, np.zeros(len(names))
        others = labelled.only(folds != fold), start[~own], terms[~own]
        for scores, pull in zip(held_out, _PULLS, strict=True):
            weights = _fit(*others, pull, weights)
            scores[own] = start[own] + terms[own] @ weights
    losses = np.array([labelled.slopes(scores)[0] for scores in held_out])
    excess = losses - losses[losses.sum(axis=1).argmin()]
    noise = _ERRORS * excess.std(axis=1) / np.sqrt(len(labelled))
    chosen = int(np.argmax(excess.mean(axis=1) <= noise))
    weights = (_fit(labelled, start, terms, _PULLS[chosen], 0 * weights) * scale).round(5)
    fitted = dict(zip(names, weights.tolist(), strict=True))

    before = labelled.is_right(labelled.scores(linker.ranker)).mean()
    after, refusal = labelled.is_right(held_out[chosen]).mean(), None
    own_names = _own_names(linker)
    linked = [own_names.is_right(own_names.scores(r)).mean() for r in (base, base.adjusted(fitted))]
    if after < before:
        refusal = "it would be less accurate"
    elif linked[1] < linked[0] - _MOST_OWN_NAMES_LOST:
        refusal = f"only {linked[1]:.0%} of the catalogue's own names would link to themselves"
    if refusal:
        log.warning("The index stays as it was: with this fit %s", refusal)
    else:
        history = (*index.header.calibrations, Calibration(fitted, labels))
        index.header = replace(index.header, calibrations=history[-_HISTORY:])
    figures = {"accuracy_before": round(float(before), 4), "accuracy_after": round(float(after), 4)}
    return {"mentions": len(labelled), "unlabelled": skipped, **figures, "installed": not refusal}


def undo(index: Index) -> None:
    if not index.header.calibrations:
        raise InputError("this index has no calibration to undo")
    index.header = replace(index.header, calibrations=index.header.calibrations[:-1])


def _read(linker: Linker, rows: Iterable[Any]) -> tuple[Labelled, np.ndarray, bytes, int]:
    """The labelled mentions, each one's fold, their rows, and the number that have no label."""
    parts, folds, kept, unknown, skipped, named = [], [], [], [], 0, 0
    columns = [match.column for match in linker.options.matches]
    for batch in linker.batches(as_rows(rows, "link")):
        golds = Golds.of(batch)
        parts.append(Labelled.of(batch))
        folds += [zlib.crc32(m.text.encode()) for m in compress(batch.mentions, golds.is_labelled)]
        unknown += [*compress(golds.labels, golds.is_unknown)]
        skipped, named = skipped + len(batch) - len(parts[-1]), named + golds.ids.astype(bool).sum()
        kept += [
            as_json(row, own, columns) for row in batch.rows if {*(own := labels_of(row))} - {""}
        ]
    if len(unknown) > named:
        raise InputError(
            f"{len(unknown):,} of the {len(unknown) + named:,} `gold` ids, such as {unknown[0]!r}, "
            "are not in the index; give ids and not names, and NIL where there is no entity"
        )
    if len(folds) < FEWEST_LABELS or len({*folds}) < 2 or not sum(len(p.mention) for p in parts):
        raise InputError(
            f"{len(folds)} mentions with a `gold` are too few; "
            f"give {FEWEST_LABELS} or more, from several rows"
        )
    fold = np.unique(folds, return_inverse=True)[1] % _FOLDS
    return Labelled.concatenate(parts), fold, b"".join(to_json(r) + b"\n" for r in kept), skipped


def _own_names(linker: Linker) -> Labelled:
    rows = (catalogue := linker.index.catalogue).living_rows()
    labels = (catalogue.labels(rows[:: len(rows) // _OWN_NAMES + 1], c) for c in ("name", "id"))
    named = as_rows([{"name": n, "gold": gold} for n, gold in zip(*labels, strict=True)], "link")
    return Labelled.concatenate([*map(Labelled.of, linker.batches(named, LinkOptions()))])


def _fit(
    labelled: Labelled, start: np.ndarray, terms: np.ndarray, pull: float, guess: np.ndarray
) -> np.ndarray:
    from scipy.optimize import minimize

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        losses, slopes = labelled.slopes(start + terms @ weights.astype(np.float32))
        gradient = slopes.astype(np.float32) @ terms + pull * weights
        return losses.sum() + pull * (weights @ weights) / 2, gradient

    options = {"maxiter": 60, "ftol": 1e-5}
    return minimize(loss, guess, jac=True, method="L-BFGS-B", options=options).x
