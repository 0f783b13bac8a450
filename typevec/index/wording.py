"""What a catalogue's synonyms teach of its wording: that `renal` goes with `kidney`, say.

Each word and trigram gets a vector, and a name is their weighted sum. The vectors start at random,
where cosines are those of TF-IDF, and learn to bring the names of one entity together.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from typevec.index.lexicon import Arrays
from typevec.names.columns import Features, Names, rarity, weighted
from typevec.support.arrays import bounds_of, places, ranges

WIDTH = 192
_FEWEST_SYNONYMS, _MOST_NAMES, _MOST_FEATURES = 300, 200_000, 100_000
_STEPS, _BATCH, _RATE, _SHARPNESS, _DROPPED = 400, 768, 0.012, 12.0, 0.2
_HELD_OUT, _NEAREST, _LEAST_GAIN = 1500, 25, 0.02
_BLOCK = 50_000


@dataclass(frozen=True)
class Wording:
    """`vectors` has one for each of the sorted `features`, which have these `rarities`."""

    features: np.ndarray
    rarities: np.ndarray
    vectors: np.ndarray

    def bags(self, features: Features) -> sparse.csr_matrix:
        """[names, own features]"""
        at = places(features.ids, self.features)
        own = weighted(features, np.where(at < 0, self.rarities.max(), self.rarities[at]))
        own = sparse.csr_matrix(
            (own.data * (at >= 0)[own.indices], at.clip(0)[own.indices], own.indptr),
            (own.shape[0], len(self.features)),
        )
        return own.sorted_indices()  # or the sum's order would depend on the other names

    def __call__(self, features: Features) -> np.ndarray:
        """Each name's vector, of length 1 unless all of it is unknown."""
        return _unit(self.bags(features) @ self.vectors)


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.sqrt(np.einsum("ij,ij->i", vectors, vectors) + np.float32(1e-12))[:, None]


def learn_wording(read: Callable[[str], Any]) -> tuple[Arrays, float | None]:
    """The arrays to store, if it helps, and its gain on synonyms that were held out.

    Aliases with counts are left out: they record usage, such as a surname, and are no synonyms.
    """
    forms, spellings, rows = read("forms"), read("spellings"), len(read("titles"))
    form = ranges(read("form_bounds")[:-1], read("form_bounds")[1:])[0]
    is_listed = (spellings["count"] == 0) | (read("titles")[spellings["row"]] == form)
    named = np.unique((spellings["row"].astype(np.int64) << 32)[is_listed] + form[is_listed])
    entity, form = named >> 32, named & 0xFFFFFFFF
    random, sizes = np.random.default_rng(0), np.bincount(entity, minlength=rows)
    if len(entity) - np.count_nonzero(sizes) < _FEWEST_SYNONYMS:
        return {}, None
    sample = (random.random(rows) < _MOST_NAMES / len(entity))[entity]
    features = Names(forms.take(form[sample]).cast(pa.string())).features
    holders = np.bincount(features.counts.indices, minlength=len(features.ids))
    known = np.sort(np.argsort(-holders, kind="stable")[:_MOST_FEATURES])
    vectors = random.standard_normal((len(known), WIDTH), np.float32) / np.float32(math.sqrt(WIDTH))
    wording = Wording(features.ids[known], rarity(holders[known], int(sample.sum())), vectors)
    bags, owner = wording.bags(features), np.unique(entity[sample], return_inverse=True)[1]

    # One alias of some entities is held out at first. The last steps learn from those too.
    aliases = random.permutation(np.flatnonzero((read("titles")[entity] != form)[sample]))
    held = aliases[np.sort(np.unique(owner[aliases], return_index=True)[1])]
    held = held[: min(_HELD_OUT, len(aliases) // 5)]
    rest = np.delete(np.arange(len(owner)), held)
    if len(held) < _FEWEST_SYNONYMS // 6:
        return {}, None
    steps = int(np.clip(len(aliases) // 10, _STEPS // 3, _STEPS))
    _train(vectors, bags[rest], owner[rest], steps * 3 // 4, random)
    gain = _gain(wording, bags, owner, held, rest)
    if gain < _LEAST_GAIN:
        return {}, gain
    _train(vectors, bags, owner, steps // 4, random)

    centres = np.zeros((rows, WIDTH), np.float16)
    for start in range(0, rows, _BLOCK):
        own = slice(*entity.searchsorted([start, start + _BLOCK]))
        names = Names(forms.take(form[own]).cast(pa.string()))
        block = centres[start : start + _BLOCK]
        block[:] = _centres(wording(names.features), entity[own] - start, len(block))
    import faiss

    return {
        "wording_features": wording.features,
        "wording_rarities": wording.rarities,
        "wording_vectors": vectors.astype(np.float16),
        "wording_centres": centres,
        "wording_search": faiss.serialize_index(_search(centres, random)),
    }, gain


def _centres(vectors: np.ndarray, owner: np.ndarray, owners: int) -> np.ndarray:
    ones = np.ones(len(owner), np.float32)
    return _unit(
        sparse.csr_matrix((ones, (owner, np.arange(len(owner)))), (owners, len(owner))) @ vectors
    )


def _train(
    vectors: np.ndarray,
    bags: sparse.csr_matrix,
    owner: np.ndarray,
    steps: int,
    random: np.random.Generator,
) -> None:
    """Each step draws two names of many entities, and each name must pick out its partner."""
    sizes = np.bincount(owner)
    starts, usable = bounds_of(sizes), np.flatnonzero(sizes > 1)
    count, squares = min(_BATCH, len(usable)), np.zeros(len(vectors), np.float32)
    chances = np.sqrt(sizes[usable] - 1)
    for step in range(steps):
        chosen = random.choice(usable, count, replace=False, p=chances / chances.sum())
        first = random.integers(sizes[chosen])
        second = (first + random.integers(1, sizes[chosen])) % sizes[chosen]
        batch = bags[np.concatenate([starts[chosen] + first, starts[chosen] + second])]
        used, column = np.unique(batch.indices, return_inverse=True)
        kept = batch.data * (random.random(len(column)) > _DROPPED)
        batch = sparse.csr_matrix((kept, column, batch.indptr), (2 * count, len(used)))
        own = vectors[used]
        summed = batch @ own
        lengths = np.sqrt(np.einsum("ij,ij->i", summed, summed) + np.float32(1e-6))[:, None]
        unit = summed / lengths
        odds = np.exp(np.float32(_SHARPNESS) * (unit[:count] @ unit[count:].T - 1))
        slope = odds / odds.sum(axis=0) + odds / odds.sum(axis=1)[:, None]
        slope[np.diag_indices(count)] -= 2
        pull = np.concatenate([slope @ unit[count:], slope.T @ unit[:count]])
        pull -= unit * np.einsum("ij,ij->i", pull, unit)[:, None]
        gradient = batch.T @ (pull / lengths)
        squares[used] = 0.95 * squares[used] + np.einsum("ij,ij->i", gradient, gradient) / WIDTH
        rate = _RATE * min(1, 2 - 2 * step / steps)
        gradient *= (rate / np.sqrt(squares[used] + np.float32(1e-8)))[:, None]
        vectors[used] = own - gradient


def _gain(
    wording: Wording, bags: sparse.csr_matrix, owner: np.ndarray, held: np.ndarray, rest: np.ndarray
) -> float:
    """The share of TF-IDF's loss on the held-out aliases that goes when the wording is added.

    The loss is that of a softmax over each one's nearest names, with the best weights of a few.
    """
    learnt, known, found = _unit(bags @ wording.vectors), bags[rest].T.tocsr(), []
    others = learnt[rest].T
    for part in np.array_split(held, 1 + len(held) // 100):
        both = (bags[part] @ known).toarray() / 2, learnt[part] @ others
        near = np.hstack([np.argpartition(-own, _NEAREST)[:, :_NEAREST] for own in both])
        near.sort(axis=1)
        is_new = np.diff(near, prepend=-1) > 0
        is_right = owner[rest][near] == owner[part, None]
        found.append([*(np.take_along_axis(own, near, 1) for own in both), is_new, is_right])
    plain, own, is_new, is_right = np.hstack(found)

    def loss(sharpness: float, share: float) -> float:
        odds = np.exp(sharpness * ((1 - share) * plain + share * own)) * is_new
        return -np.log(0.01 + (odds * is_right).sum(axis=1) / odds.sum(axis=1)).mean() + 0.01

    before, after = (
        min(loss(sharpness, share) for sharpness in (6, 9, 13, 19, 27) for share in shares)
        for shares in ([0], [0.25, 0.5, 0.75, 1])
    )
    return round(float(1 - after / before), 4)


def _search(centres: np.ndarray, random: np.random.Generator) -> Any:
    lists = max(1, round(math.sqrt(len(centres)) / 4))
    import faiss

    index = faiss.index_factory(WIDTH, f"IVF{lists},PQ{WIDTH // 2}x4fs")
    index.cp.niter = index.pq.cp.niter = 8
    index.cp.min_points_per_centroid = index.pq.cp.min_points_per_centroid = 1
    index.train(
        centres[random.permutation(len(centres))[: 40 * max(lists, 128)]].astype(np.float32)
    )
    for start in range(0, len(centres), _BLOCK):
        index.add(centres[start : start + _BLOCK].astype(np.float32))
    index.nprobe = 12
    return index
