"""Learns a mask: one weight a type, under an L1 penalty, and then the types of largest weight."""

import logging
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import expit

from typevec.embedding.encoder import Encoder
from typevec.errors import InputError
from typevec.evaluation.enteval_files import Example
from typevec.files.memory import as_rows
from typevec.linking.labelled import Golds
from typevec.linking.linker import Linker
from typevec.linking.retrieval import for_cosine, retrieve
from typevec.model.masks import Mask

log = logging.getLogger(__name__)

_SHARPNESS = 8.0  # of the softmax over cosines
_RANDOM_NEGATIVES, _RIVALS = 3, 10
# The cosine is blind to the weights' scale, so the penalty alone would take them all to 0, and a
# thousand examples are few for as many weights. So each is also drawn to 1, by its type's mass.
_ANCHOR = 3.0
_FLOOR = 0.05  # added to squared lengths, or weights near 0 could still move a cosine at will

Loss = Callable[[np.ndarray], tuple[float, np.ndarray]]


def reduce_for_linking(linker: Linker, rows: Iterable[Any], keep: int) -> Mask:
    """The cosine form. A gold entity stands against its mention's other candidates and random ones."""
    if linker.encoder.mask:
        raise InputError("this index has a mask already; learn one against an index that has none")
    random, firsts, seconds, sizes = np.random.default_rng(0), [], [], []
    for batch in linker.batches(as_rows(rows, "link"), replace(linker.options, explain=True)):
        gold, (pairs, _) = Golds.of(batch).ids, retrieve(batch, by_type=True)
        pairs = for_cosine(batch, pairs)
        is_gold = np.array(batch.labels(pairs.row, "id"), object) == gold[pairs.mention]
        gold_rows = dict(enumerate(batch.catalogue.rows_of([entity or "" for entity in gold])))
        gold_rows = {at: row for at, row in gold_rows.items() if row >= 0}
        gold_rows |= dict(zip(pairs.mention[is_gold].tolist(), pairs.row[is_gold], strict=True))
        bounds = np.searchsorted(pairs.mention, np.arange(len(gold) + 1))
        pool = np.concatenate([pairs.row, np.array([*gold_rows.values()], np.int64)])
        mentions, entities = [], []
        for at, row in gold_rows.items():
            others = [
                *pairs.row[bounds[at] : bounds[at + 1]][:_RIVALS],
                *random.choice(pool, _RANDOM_NEGATIVES),
            ]
            own = list(dict.fromkeys([row, *others]))
            mentions += [at] * len(own)
            entities += own
            sizes.append(len(own))
        firsts.append(batch.queries[np.array(mentions, np.int64)].matrix())
        seconds.append(batch.vectors(np.array(entities, np.int64))[0].matrix())
    if not sizes:
        raise InputError(
            "no mention has a gold entity among its candidates or in the knowledge base"
        )
    first, second = (
        sparse.vstack(parts, format="csr").astype(float) for parts in (firsts, seconds)
    )
    products, first, second = first * second, first * first, second * second
    # A few documents show only their own topics, so each type's rate in training counts too.
    rates = expit(linker.encoder.model.weight("head.bias"))
    mass = (first.mean(axis=0) + second.mean(axis=0)) / 4 + rates / rates.sum() / 2
    group = np.repeat(np.arange(len(sizes)), sizes)
    is_right = np.diff(group, prepend=-1) > 0

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        a, b = first @ weights + _FLOOR, second @ weights + _FLOOR
        cosines = products @ weights / np.sqrt(a * b)
        odds = np.exp(_SHARPNESS * cosines)
        chance = odds / np.bincount(group, odds)[group]
        slope = _SHARPNESS * (chance - is_right) / len(sizes)
        gradient = (slope / np.sqrt(a * b)) @ products
        gradient -= (slope * cosines / (2 * a)) @ first + (slope * cosines / (2 * b)) @ second
        value = -np.log(chance[is_right]).mean() + _ANCHOR * mass @ (1 - weights) ** 2
        return value, gradient - 2 * _ANCHOR * mass * (1 - weights)

    return _sparsest(loss, mass, keep, linker.encoder.types, highest=1.0)


def reduce_for_coreference(encoder: Encoder, pairs: Sequence[Example], keep: int) -> Mask:
    """The dot form: a logistic model of `t1' W t2`, with the weights then divided by the largest."""
    labels = np.array([pair.label for pair in pairs], float)
    if len(set(labels)) < 2:
        raise InputError("the pairs must include some that corefer and some that do not")
    vectors = sparse.csr_array(
        encoder.embed(item for pair in pairs for item in pair.items).to_scipy()
    )
    products = (vectors[0::2] * vectors[1::2]).astype(float)

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        scores = products @ weights
        bias = math.log(labels.mean() / (1 - labels.mean())) - np.median(scores)
        for _ in range(8):  # the best bias for these weights, by Newton's method
            chance = expit(scores + bias)
            bias -= np.clip(
                (chance - labels).sum() / max((chance * (1 - chance)).sum(), 1e-9), -2, 2
            )
        value = np.mean(np.logaddexp(0, scores + bias) - labels * (scores + bias))
        gradient = (expit(scores + bias) - labels) @ products / len(labels)
        return value + weights @ weights / (2 * len(labels)), gradient + weights / len(labels)

    return _sparsest(loss, products.mean(axis=0), keep, encoder.types, highest=np.inf)


def _sparsest(
    loss: Loss, mass: np.ndarray, keep: int, types: Sequence[str], highest: float
) -> Mask:
    """Lower the penalty until half as many types again as are wanted have a weight, then cut."""
    if keep < 1:
        raise InputError(f"keep is {keep}; it must be at least 1")
    # A rare type moves the loss little. Steps in these units treat all alike.
    unit = 1 / np.sqrt(mass + mass.mean() / 100)
    bounds = np.stack([np.zeros(len(mass)), np.where(mass > 0, highest / unit, 0)], axis=1)
    weights = np.where(mass > 0, float(highest == 1), 0.0)
    rank = np.sort(mass[mass > 0])[::-1]
    start = 4 * _ANCHOR * rank[min(keep, len(rank)) - 1]
    for penalty in start * 0.5 ** np.arange(16):

        def penalised(steps: np.ndarray, penalty: float = penalty) -> tuple[float, np.ndarray]:
            value, gradient = loss(steps * unit)
            return value + penalty * (steps @ unit), (gradient + penalty) * unit

        solved = minimize(
            penalised, weights / unit, jac=True, bounds=bounds, options={"maxiter": 40}
        )
        weights = solved.x * unit
        if np.count_nonzero(weights) >= min(1.5 * keep, len(rank)):
            break
    if not weights.any():
        raise InputError("no type tells these examples apart")
    weights = (weights / weights.max()).round(4)
    kept = [at for at in np.lexsort((-mass, -weights))[:keep] if weights[at]]
    if len(kept) < keep:
        log.warning("Only %d types have any weight on these examples", len(kept))
    return Mask({types[at]: float(weights[at]) for at in kept})
