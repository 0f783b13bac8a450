"""What may be amiss with the columns that are matched, or are not."""

from collections.abc import Iterator

from typevec.attributes.columns import Values
from typevec.attributes.values import split_cells
from typevec.files.fields import FIELDS
from typevec.linking.batch import Batch
from typevec.records import KNOWN_ATTRIBUTES, spelling
from typevec.support.notices import Notices

_HARDLY = 0.1  # of a column's cells


def advise(batch: Batch, notices: Notices) -> None:
    if len(batch) and batch.catalogue.attributes and notices.is_new(batch.matches):
        for notice in (*_unmatched(batch), *_unshared(batch)):
            notices.say(notice)


def _unmatched(batch: Batch) -> Iterator[str]:
    first = batch.rows[:100] if batch.sheet is None else [batch.sheet]
    given = {spelling(name): name for own in first for name in own.cells or ()}
    used = {spelling(name) for match in batch.matches for name in match[:2]}
    shared = {*map(spelling, batch.catalogue.attributes)} - used - FIELDS - {*KNOWN_ATTRIBUTES}
    if columns := ",".join(str(name) for spelt, name in given.items() if spelt in shared):
        yield (
            f"The input and the knowledge base both have {columns}, which is not being compared; "
            f"--match {columns!r} would"
        )


def _unshared(batch: Batch) -> Iterator[str]:
    for match in batch.matches:
        column = batch.catalogue.compared(match.attribute)
        _, value, texts = split_cells(batch.cells(match.column))
        if not len(value):
            yield f"The first rows have nothing under {match.column!r} to compare"
        elif len(value) > 1 and column.shares(Values(texts, column.kind))[value].mean() < _HARDLY:
            yield (
                f"The column {match.column!r} (such as {texts[0].as_py()!r:.60}) and the attribute "
                f"{match.attribute!r} (such as {column.example!r:.60}) hardly share a value; "
                "check that they hold the same kind of thing, written the same way"
            )
