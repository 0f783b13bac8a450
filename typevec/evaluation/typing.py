"""Typing: macro precision, recall and F1."""

from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from typevec.embedding.encoder import Encoder
from typevec.errors import InputError
from typevec.evaluation.figures import Report, bootstrap, macro_scores, predict_types
from typevec.files.memory import as_rows
from typevec.files.rows import Row
from typevec.model import labels
from typevec.model.type_names import TypeIds
from typevec.records import Item


def check(row: Row) -> None:
    if len(row.labels) != len(row.items) or not all(map(labels.is_labelled, row.labels)):
        raise InputError("a mention has no `types` or `categories`")
    deque(map(labels.type_names, row.labels), 0)


def evaluate_typing(encoder: Encoder, rows: Iterable[Any]) -> Report:
    """As in the paper, labels that the model has no type for are left out."""
    ids = TypeIds(encoder.types)
    waiting: deque[list[int]] = deque()
    groups, counts, given, known = [], [], 0, 0

    def items() -> Iterator[Item]:
        nonlocal given, known
        for number, row in enumerate(as_rows(rows, "marked")):
            check(row)
            for item, fields in zip(row.items, row.labels, strict=True):
                names = labels.type_names(fields)
                given, known = (
                    given + len(names),
                    known + sum(ids.get(n) is not None for n in names),
                )
                if gold := ids(names):
                    waiting.append(gold)
                    groups.append(number)
                    yield item

    for probabilities in encoder.stream_dense(items()):
        for predicted in predict_types(probabilities):
            gold = waiting.popleft()
            counts.append((predicted[gold].sum(), predicted.sum(), len(gold)))
    if not counts:
        raise InputError("no row has a label that is one of the model's types")
    shared, predicted, gold_counts = np.array(counts).T
    figures = bootstrap(
        lambda drawn: macro_scores(shared, predicted, gold_counts, drawn), np.array(groups)
    )
    return Report(
        figures, {"mentions": len(counts), "labels_in_vocabulary": round(known / given, 4)}
    )
