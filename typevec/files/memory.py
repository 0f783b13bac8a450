"""What a Python caller passes, as the rows that files give."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import repeat
from typing import Any

from typevec.errors import InputError
from typevec.files.rows import Purpose, Row, RowParser
from typevec.records import Entity, Item, Mention
from typevec.support.chunks import chunks

_LONGEST_RUN = 50_000  # of rows with one text, past which they are cut all the same


def as_rows(values: Iterable[Any], purpose: Purpose) -> Iterator[Row]:
    """Mentions, entities, plain documents (`str`) or rows (`dict`). Errors count rows from 0."""
    if isinstance(values, Mention | Entity | str | Mapping):
        raise InputError(f"expected a list, not one {type(values).__name__}")
    if is_frame(values):
        from typevec.files.frames import FrameSource

        yield from FrameSource(values, purpose).rows()
        return
    parser = RowParser(purpose)
    for number, value in enumerate(values):
        if isinstance(value, Mention):
            yield Row(
                str(number) if value.id is None else value.id,
                "spans",
                [value],
                cells=value.attributes,
            )
        elif isinstance(value, Entity) and purpose != "link":
            yield Row(value.id, "name", [value])
        elif isinstance(value, Row):
            yield value
        else:
            if isinstance(value, Entity):
                own = {"id": value.id, "name": value.name, "description": value.description}
                (row,) = as_rows([own], purpose)
                yield replace(row, cells=value.attributes)
                continue
            try:
                yield parser({"text": value} if isinstance(value, str) else value, number)
            except InputError as error:
                raise InputError(f"row {number}: {error}") from None


def is_frame(value: object) -> bool:
    """Whether it is a pandas, Polars or Arrow table, or a Hugging Face dataset."""
    is_table = hasattr(value, "__arrow_c_stream__") and (
        hasattr(value, "columns") or hasattr(value, "schema")
    )
    return is_table or (hasattr(value, "with_format") and hasattr(value, "num_rows"))


def weight_of(row: Row) -> int:
    """About how much work a row is, in mentions."""
    given = 0
    for item in row.items:
        given += len(getattr(item, "candidates", None) or ())
    return len(row.items) + given // 4 + len(row.text) // 100 or 1


def text_of(row: Row) -> str:
    return _text(row.items[0]) if row.items else row.text


def row_chunks(rows: Iterable[Row], size: int) -> Iterator[list[Row]]:
    """One or more chunks of about `size` items. Neighbouring rows with one text stay together."""
    return chunks(rows, lambda row: (text_of(row), weight_of(row)), repeat(size), _LONGEST_RUN)


def item_chunks(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    return filter(None, chunks(items, lambda item: (_text(item), 1), repeat(size)))


def _text(item: Item) -> str:
    return item.text if isinstance(item, Mention) else item.description
