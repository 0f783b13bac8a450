"""The scoring model: a weighted sum of signals is a candidate's log-odds against NIL."""

import json
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from typevec.linking.pairs import COLUMN, SIGNALS, Pairs
from typevec.model.folder import BUILT_IN
from typevec.support import storage

FORMAT_VERSION = 1
# A situation is what is known of the candidates: "counted", "described" or "names"; or "given".
# Each has weights for types that are trusted, and for types that only choose among namesakes.
TRUSTED_ONLY = ("cosine", "cosine of inexact name", "cosine in short text")
FIXED = {"type hint": 1.0}  # a log-likelihood already
# Against an encyclopaedia, even a sure name at times stands for something that it lacks, as
# "Edinburgh" may for a tournament there. The passages of the fit have no such links, so this share
# of every candidate's probability goes to NIL.
DOUBT = {"counted": 0.06}
# Whoever lists candidates wants one of them. NIL must be as many times as likely as the best as
# there are candidates, up to this.
GIVEN_BENEFIT = 3

Table = dict[str, dict[str, dict[str, float]]]  # situation -> "trusted" or "wary" -> signal


def load_table(model_folder: Path) -> Table:
    """A model's weights, or the built-in model's if it has none."""
    own = storage.manifest_path(model_folder, "scoring").exists()
    return storage.read_manifest(model_folder if own else BUILT_IN, "scoring", FORMAT_VERSION)


def save_table(model_folder: Path, table: Table) -> None:
    storage.write_manifest(model_folder, "scoring", FORMAT_VERSION, json.loads(json.dumps(table)))


def as_array(weights: Mapping[str, float]) -> np.ndarray:
    return np.array([{**weights, **FIXED}.get(signal, 0.0) for signal in SIGNALS])


def as_mapping(weights: np.ndarray) -> dict[str, float]:
    named = zip(SIGNALS, weights.round(3).tolist(), strict=True)
    return {signal: weight for signal, weight in named if weight and signal not in FIXED}


def blend(table: Table, situation: str, trust: float) -> np.ndarray:
    weights = table[situation]
    return trust * as_array(weights["trusted"]) + (1 - trust) * as_array(weights["wary"])


def derive_cosine_signals(pairs: Pairs) -> None:
    """Fill in the signals that follow from `cosine`."""
    cosine, exact = pairs["cosine"], pairs["exact name"] > 0
    pairs["cosine in short text"] = pairs["short text"] * cosine
    pairs["cosine of inexact name"] = np.where(exact, 0, cosine)
    # Namesakes are those that match the mention's name best: "Smith, John" has the John Smiths.
    match = np.select([exact, pairs["same words"] > 0, pairs["misspelling"] > 0], [3, 2, 1])
    namesake = (match == pairs.greatest(match)) & ((match > 0) | (pairs["given"] > 0))
    best = pairs.greatest(np.where(namesake, cosine, 0), 0)
    pairs["cosine among namesakes"] = np.where(namesake, cosine - best, 0)


def probabilities(pairs: Pairs, scores: np.ndarray, mentions: int) -> tuple[np.ndarray, np.ndarray]:
    """Each pair's probability and each mention's probability of NIL, which scores 0."""
    shift = np.zeros(mentions)
    np.maximum.at(shift, pairs.mention, scores)
    odds, nil = np.exp(scores - shift[pairs.mention]), np.exp(-shift)
    total = nil + np.bincount(pairs.mention, odds, mentions)
    return odds / total[pairs.mention], nil / total


def fit(
    pairs: Pairs,
    is_gold: np.ndarray,
    start: np.ndarray,
    pull: float,
    frozen: tuple[str, ...] = (),
) -> np.ndarray:
    """The most likely weights, drawn toward `start` by `pull`. A mention with no gold pair is NIL."""
    from scipy.optimize import minimize

    signals = pairs.signals.astype(np.float64)
    mentions = int(pairs.mention.max(initial=-1)) + 1
    # A signal that spans a small range needs a large weight, and should not be held back for it.
    spread = np.sqrt((signals**2).sum(axis=0) / np.maximum(1, (signals != 0).sum(axis=0)))
    unit = 1 / np.where(spread > 0, spread, 1)
    unit[[COLUMN[signal] for signal in (*frozen, *FIXED)]] = 0

    def loss(steps: np.ndarray) -> tuple[float, np.ndarray]:
        scores = signals @ (start + steps * unit)
        chance, nil = probabilities(pairs, scores, mentions)
        value = -np.log(np.maximum(nil, 1e-300)).sum() - scores[is_gold].sum()
        slope = (chance - is_gold) @ signals * unit
        return value + pull * (steps @ steps) / 2, slope + pull * steps

    steps = minimize(loss, np.zeros(len(start)), jac=True, method="L-BFGS-B").x
    weights: np.ndarray = start + steps * unit
    return weights
