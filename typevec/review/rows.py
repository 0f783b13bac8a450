"""The input of a review, and a row of it as it is shown beside its candidates."""

from collections.abc import Sequence
from pathlib import Path

from typevec.attributes.matches import Match
from typevec.files.formats import split_extension
from typevec.files.rows import Row, cell_of
from typevec.files.source import ReadOptions, Source, expand
from typevec.linking.decisions import is_name
from typevec.records import Mention, cell_text, spelling
from typevec.review.entities import Json, shortened

_AROUND, _MOST_CELLS = 350, 40
_NOT_SHOWN = {"id", "gold", "mentions", "candidates", "start", "end", "text", "attributes"}


def open_input(path: str, reading: ReadOptions, columns: Sequence[str]) -> tuple[Source, list[str]]:
    """Also the extensions that it can be exported with. Typed cells go back to their own format."""
    kind = reading.format or split_extension(expand(Path(path), reading.format)[0])[0] or ""
    first = {"tsv": "tsv", "jsonl": "jsonl", "json": "jsonl"}.get(kind, "csv")
    formats = {"excel": ["xlsx"], "parquet": ["parquet"]}.get(kind, [first, "csv", "xlsx", "jsonl"])
    return Source(path, "link", reading, kind, columns), [*dict.fromkeys(formats)]


def described(row: Row, item: int, matches: Sequence[Match], attributes: Sequence[str]) -> Json:
    """Each cell has the `attribute` that it is matched with, or else that of the same name."""
    mention = row.items[item]
    assert isinstance(mention, Mention)
    text, start, end = mention.text, mention.start, mention.end
    spelt = {spelling(name): name for name in attributes}
    cells = [
        _cell(own.column, cell_of(row, item, own.column), spelt.get(spelling(own.attribute)), True)
        for own in matches
    ]
    before, after = text[max(0, start - _AROUND) : start], text[end : end + _AROUND]
    left_out = _NOT_SHOWN | {spelling(match.column) for match in matches}
    for column, cell in (row.cells or {}).items():
        if spelling(column) not in left_out and cell is not text:
            value, attribute = cell_text(cell), spelt.get(spelling(column))
            if value and (attribute or value not in (row.id, mention.words, text[end + 2 :])):
                cells.append(_cell(str(column), value, attribute, False))
    return {
        "id": row.id,
        "is_name": is_name(row, mention),
        "before": "…" * (start > _AROUND) + before,
        "after": after[2 * (row.kind == "name") :] + "…" * (end + _AROUND < len(text)),
        "cells": cells[:_MOST_CELLS],
    }


def _cell(column: str, value: str, attribute: str | None, is_matched: bool) -> Json:
    return {
        "column": column,
        "value": shortened(value),
        "attribute": attribute,
        "is_matched": is_matched,
    }
