"""A table in memory (pandas, Polars, Arrow, or a Hugging Face dataset) as a source of rows."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa

from typevec.errors import InputError
from typevec.files import formats
from typevec.files.rows import Purpose, Row
from typevec.files.sheets import Sheet
from typevec.files.source import Check, ReadOptions, Reject, Source, checked_sheet

_SHEET_ROWS = 1 << 16


class FrameSource(Source):
    """Errors count its rows from 0."""

    def __init__(
        self,
        frame: Any,
        purpose: Purpose,
        options: ReadOptions | None = None,
        needed: Sequence[str] = (),
    ) -> None:
        try:
            # A dataset's own table would ignore its shuffles and filters.
            self._table = (
                frame.with_format("arrow")[:] if hasattr(frame, "with_format") else pa.table(frame)
            )
        except pa.ArrowException as error:
            raise InputError(
                f"this table does not convert to Arrow; give each column one type: {error}"
            ) from error
        super().__init__("", purpose, options, needed=needed)

    def sheets(
        self, reject: Reject | None = None, check: Check | None = None
    ) -> Iterator[Row | Sheet]:
        """Its own columns serve, where all of it is a sheet."""
        table = self._table
        if self.parser.of_a_sheet(table.column_names, True):
            parts = (table.slice(at, _SHEET_ROWS) for at in range(0, len(table), _SHEET_ROWS))
            found = [
                checked_sheet(Sheet.of(self.parser, _columns(part), n * _SHEET_ROWS, True), check)
                for n, part in enumerate(parts)
            ]
            if all(found):
                return filter(None, found)
        return self.rows(reject, check)

    def _find_files(self) -> list[Path]:
        return [Path("the table")]

    @contextmanager
    def _open(self, path: Path) -> Iterator[tuple[formats.Content, Any]]:
        columns = {column.name: _plain(column.type) for column in self._table.schema}
        rows = chain.from_iterable(batch.to_pylist() for batch in self._table.to_batches(1024))
        self._say_where_names_are([*columns])
        yield formats.Content(enumerate(rows), columns), None


def through_frame(
    frame: Any,
    purpose: Purpose,
    reading: dict[str, Any],
    compute: Callable[[Iterable[Row], dict[str, pa.DataType]], Iterable[pa.Table]],
    check: Callable[[Row], object] | None = None,
    needed: Sequence[str] = (),
) -> pa.Table:
    """The results for a whole table. `reading` holds any of `columns`, `context_columns` and `keep`."""
    source = FrameSource(frame, purpose, ReadOptions(**reading), needed)
    rows = source.rows(check=check)
    return pa.concat_tables(compute(rows, source.kept))


def _columns(table: pa.Table) -> dict[str, pa.Array]:
    pairs = zip(table.column_names, table.columns, strict=True)
    return {name: own.cast(_plain(own.type)).combine_chunks() for name, own in pairs}


def _plain(kind: pa.DataType) -> pa.DataType:
    """Chunks are built apart, and could not share a dictionary."""
    return kind.value_type if pa.types.is_dictionary(kind) else kind
