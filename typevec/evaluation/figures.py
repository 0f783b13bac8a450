"""Figures with bootstrap intervals."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

_RESAMPLES = 1000


@dataclass(frozen=True)
class Figure:
    """A value and its 95% interval. NaN where there is nothing to measure."""

    value: float
    low: float
    high: float


@dataclass
class Report:
    """`details` holds counts and lists, which have no interval."""

    figures: dict[str, Figure] = field(default_factory=dict)
    details: dict[str, Any] = field(default_factory=dict)

    def __getitem__(self, name: str) -> Any:
        return self.figures[name].value if name in self.figures else self.details[name]

    def to_json(self) -> dict[str, Any]:
        def number(value: float) -> float | None:
            return None if np.isnan(value) else round(value, 6)

        values = {name: number(figure.value) for name, figure in self.figures.items()}
        intervals = {name: [number(f.low), number(f.high)] for name, f in self.figures.items()}
        return {**values, **self.details, "intervals": intervals}


def bootstrap(
    statistics: Callable[[np.ndarray], Mapping[str, float]], groups: np.ndarray
) -> dict[str, Figure]:
    """Resample whole groups, such as documents. `statistics` gets how often each row was drawn."""
    _, group = np.unique(groups, return_inverse=True)
    count, random = int(group.max()) + 1, np.random.default_rng(0)
    with np.errstate(invalid="ignore", divide="ignore"):
        whole = statistics(np.ones(len(group)))
        draws = [
            statistics(np.bincount(random.integers(count, size=count), minlength=count)[group])
            for _ in range(_RESAMPLES)
        ]
    figures = {}
    for name, value in whole.items():
        defined = [draw[name] for draw in draws if not np.isnan(draw[name])] or [np.nan]
        figures[name] = Figure(float(value), *np.percentile(defined, [2.5, 97.5]).tolist())
    return figures


def mean(values: np.ndarray, weights: np.ndarray) -> float:
    return float(np.dot(values.astype(float), weights) / np.sum(weights, dtype=float))


def accuracy(right: np.ndarray) -> Figure:
    return bootstrap(lambda drawn: {"": mean(right, drawn)}, np.arange(len(right)))[""]


def macro_scores(
    shared: np.ndarray, predicted: np.ndarray, gold: np.ndarray, drawn: np.ndarray
) -> dict[str, float]:
    """Precision and recall are means over rows, and F1 comes from those means, as in the paper."""
    precision = mean(shared / np.maximum(predicted, 1), drawn * (predicted > 0))
    recall = mean(shared / np.maximum(gold, 1), drawn * (gold > 0))
    f1 = 2 * precision * recall / (precision + recall) if precision + recall else 0.0
    return {"precision": precision, "recall": recall, "f1": f1}


def micro_f1(
    shared: np.ndarray, predicted: np.ndarray, gold: np.ndarray, drawn: np.ndarray
) -> float:
    """F1 of all rows' labels together, as in EntEval. The arrays hold a count for each row."""
    return float(2 * np.dot(shared, drawn) / max(np.dot(predicted + gold, drawn), 1))


def predict_types(scores: np.ndarray, threshold: float = 0.5) -> np.ndarray:
    """The best type, and every other over the threshold."""
    predicted = scores > threshold
    predicted[np.arange(len(scores)), scores.argmax(axis=1)] = True
    return predicted
