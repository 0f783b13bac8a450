"""Coreference: two mentions corefer if their cosine is over a threshold."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from typevec.embedding.encoder import Encoder
from typevec.errors import InputError
from typevec.evaluation import enteval_files
from typevec.evaluation.enteval_files import Example, as_truth
from typevec.evaluation.figures import Report, accuracy
from typevec.files.source import ReadOptions, Source
from typevec.records import Item, spelling


def holds_pairs(path: Path, options: ReadOptions | None = None) -> bool:
    """Whether these are CAP's files, or rows of which the first has a `label` and no `gold`."""
    if path.suffix.lower() == ".txt" or (path.is_dir() and any(path.rglob("train.txt"))):
        return True
    source = Source(path, "marked", options)
    first = None if source.is_stream else next(source.records(), None)
    names = set(map(spelling, first.cells)) if first and isinstance(first.cells, Mapping) else set()
    return "label" in names and "gold" not in names


def read_pairs(
    path: Path, options: ReadOptions | None = None, split: str = "test"
) -> list[Example]:
    """A file of pairs, or one split of each CAP folder that `path` is or holds."""
    if path.is_dir():
        files = [f for p in ("", "*/", "CAP/*/") for f in sorted(path.glob(f"{p}{split}.txt"))]
        files = [f for f in files if f.parent == path or f.parent.name in ("same", "next")]
        return [example for file in files for example in read_pairs(file, options)]
    if path.suffix.lower() == ".txt":
        return enteval_files.read(path, enteval_files.coreference, 3)[
            : options.limit if options else None
        ]
    source, examples = Source(path, "marked", options), []
    for record in source.records():
        try:
            if isinstance(record.cells, InputError):
                raise InputError(record.cells.args[0])
            cells = record.cells if isinstance(record.cells, Mapping) else {}
            fields = {spelling(column): cell for column, cell in cells.items()}
            sides = (
                [fields["first"], fields["second"]]
                if {"first", "second"} <= set(fields)
                else [cells]
            )
            items: list[Item] = [item for side in sides for item in source.parser(side, 0).items]
            if len(items) != 2:
                raise InputError("a row needs two `mentions`, or a `first` and a `second` mention")
            examples.append(Example(tuple(items), as_truth(fields.get("label"))))
        except InputError as error:
            raise InputError(f"{record.place}: {error}") from None
    return examples


def evaluate_coreference(
    encoder: Encoder,
    test: Sequence[Example],
    development: Sequence[Example] = (),
    threshold: float = 0.5,
) -> Report:
    """With development pairs, it also reports the test accuracy at their best threshold."""
    if not test:
        raise InputError("there are no pairs of mentions")
    cosines, labels = _scored(encoder, test)
    report = Report({"accuracy": accuracy((cosines > threshold) == labels)})
    report.figures["majority_accuracy"] = accuracy(labels == (labels.mean() > 0.5))
    report.details = {"pairs": len(test), "threshold": threshold}
    if development:
        best = best_threshold(*_scored(encoder, development))
        report.figures["accuracy_at_best_threshold"] = accuracy((cosines > best) == labels)
        report.details["best_development_threshold"] = round(best, 6)
    return report


def best_threshold(cosines: np.ndarray, labels: np.ndarray) -> float:
    """Midway between two of the cosines, or outside them all."""
    levels, level = np.unique(cosines, return_inverse=True)
    gain = np.cumsum(np.bincount(level, np.where(labels, -1, 1)))  # of saying no up to each level
    cuts = np.concatenate([[levels[0] - 1e-3], (levels[:-1] + levels[1:]) / 2, [levels[-1] + 1e-3]])
    return float(cuts[np.argmax(np.concatenate([[0], gain]))])


def _scored(encoder: Encoder, pairs: Sequence[Example]) -> tuple[np.ndarray, np.ndarray]:
    cosines = encoder.cosines((pair.items[0], pair.items[1]) for pair in pairs)
    return cosines, np.array([pair.label for pair in pairs], bool)
