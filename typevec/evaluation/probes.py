"""Linear probes on frozen vectors. Each picks its settings on the development split."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import sparse, stats

from typevec.evaluation.enteval_files import Example
from typevec.evaluation.figures import Figure, accuracy, bootstrap, micro_f1
from typevec.records import Item
from typevec.support.extras import need

Embed = Callable[[Sequence[Item]], Any]  # rows -> a NumPy array or a SciPy matrix, a vector a row
Splits = Sequence[Sequence[Example]]  # training, development, test

_STRENGTHS = (1.0, 10.0, 100.0)  # C, for vectors of length 1 on average
_RIDGES = (0.1, 0.3, 1.0, 3.0)
_THRESHOLDS = tuple(step / 20 for step in range(21))  # those that EntEval tries


class Vectors:
    """Each distinct item of a task, embedded once and scaled to length 1 on average."""

    def __init__(self, embed: Embed, splits: Splits) -> None:
        items = dict.fromkeys(item for split in splits for e in split for item in e.items)
        self._rows = {item: row for row, item in enumerate(items)}
        matrix = embed(list(items))
        matrix = sparse.csr_array(matrix) if sparse.issparse(matrix) else np.asarray(matrix)
        self._matrix = matrix / float(np.sqrt((matrix * matrix).sum(axis=1)).mean())

    def __call__(self, items: Sequence[Item]) -> Any:
        return self._matrix[[self._rows[item] for item in items]]

    def features(self, groups: Sequence[Sequence[Item]]) -> Any:
        """One item's vector, or `[x1, x2, x1 * x2, |x1 - x2|]` for a pair."""
        first, *rest = map(self, zip(*groups, strict=True))
        if not rest:
            return first
        # Products of small numbers are smaller still, and the penalty would silence them.
        product = first * rest[0] / float((self._matrix**4).sum(axis=1).mean()) ** 0.5
        parts = [first, rest[0], product, abs(first - rest[0])]
        return sparse.hstack(parts, format="csr") if sparse.issparse(first) else np.hstack(parts)


def classify(embed: Embed, splits: Splits) -> Figure:
    vectors = Vectors(embed, splits)
    x = [vectors.features([example.items for example in split]) for split in splits]
    y = [np.array([example.label for example in split]) for split in splits]
    probe = max(_fitted(x[0], y[0]), key=lambda probe: probe.score(x[1], y[1]))
    return accuracy(probe.predict(x[2]) == y[2])


def choose(embed: Embed, splits: Splits) -> Figure:
    """A candidate's score is its pair's probability plus its prior. Tied ones share the credit."""
    vectors = Vectors(embed, splits)
    x = [
        vectors.features([e.items[at : at + 2] for e in split for at in range(0, len(e.items), 2)])
        for split in splits
    ]
    is_gold = np.array([at == e.label for e in splits[0] for at in range(len(e.priors))])

    def credit(probe: Any, split: int) -> np.ndarray:
        scores = probe.predict_proba(x[split])[:, 1] + np.concatenate(
            [e.priors for e in splits[split]]
        )
        ends = np.cumsum([len(example.priors) for example in splits[split]])
        best = [own >= own.max() - 1e-6 for own in np.split(scores, ends[:-1])]
        return np.array(
            [own[e.label] / own.sum() for own, e in zip(best, splits[split], strict=True)]
        )

    return accuracy(credit(max(_fitted(x[0], is_gold), key=lambda p: credit(p, 1).mean()), 2))


def label(embed: Embed, splits: Splits) -> Figure:
    """Micro F1 of one least-squares fit to all labels, which is as linear and far quicker."""
    vectors = Vectors(embed, splits)
    x = [vectors.features([example.items for example in split]) for split in splits]
    names = sorted({name for example in splits[0] for name in example.label})
    y = [np.array([np.isin(names, example.label) for example in split]) for split in splits]
    gold = [np.array([len(set(example.label)) for example in split]) for split in splits]

    def f1(
        scores: np.ndarray, threshold: float, split: int
    ) -> Callable[[np.ndarray], dict[str, float]]:
        predicted = scores >= threshold
        counts = (predicted & y[split]).sum(axis=1), predicted.sum(axis=1), gold[split]
        return lambda drawn: {"f1": micro_f1(*counts, drawn)}

    if sparse.issparse(x[0]):  # only the columns that training has, so that it can be dense
        used = np.unique(x[0].indices)
        x = [part[:, used].toarray() for part in x]
    tried = []
    for ridge in _RIDGES:
        probe = _linear_models().Ridge(ridge).fit(x[0], y[0].astype(np.float32))
        scores = probe.predict(x[1]).reshape(len(y[1]), -1)
        tried += [(f1(scores, t, 1)(np.ones(len(scores)))["f1"], t, probe) for t in _THRESHOLDS]
    _, threshold, probe = max(tried, key=lambda trial: trial[0])
    scores = probe.predict(x[2]).reshape(len(y[2]), -1)
    return bootstrap(f1(scores, threshold, 2), np.arange(len(scores)))["f1"]


def correlate(embed: Embed, splits: Splits) -> Figure:
    """Spearman's correlation of the cosine with the score. Nothing is trained."""
    (pairs,) = splits
    first, second = map(Vectors(embed, splits), zip(*(pair.items for pair in pairs), strict=True))
    lengths = np.sqrt((first * first).sum(axis=1) * (second * second).sum(axis=1))
    cosines = (first * second).sum(axis=1) / np.maximum(lengths, 1e-30)
    scores = np.array([pair.label for pair in pairs])

    def spearman(drawn: np.ndarray) -> dict[str, float]:
        ranks = [
            stats.rankdata(np.repeat(values, drawn.astype(int))) for values in (cosines, scores)
        ]
        return {"": float(np.corrcoef(ranks)[0, 1])}

    return bootstrap(spearman, np.arange(len(pairs)))[""]


def _fitted(features: Any, labels: np.ndarray) -> list[Any]:
    models = _linear_models()
    with warnings.catch_warnings(action="ignore"):  # stopping short only regularises a little more
        return [
            models.LogisticRegression(C=c, max_iter=200).fit(features, labels) for c in _STRENGTHS
        ]


def _linear_models() -> Any:
    return need("sklearn.linear_model", "evaluate", "EntEval's probes")
