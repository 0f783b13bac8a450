"""Rows that give only a name to link, as columns. No Python object is made for a row."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from typevec.errors import InputError
from typevec.files.fields import as_text
from typevec.files.rows import Row, RowParser
from typevec.records import MAX_NAME_CHARACTERS, cell_text, is_blank, spelling

SHEET_ROWS = 8192  # that are read at once

Cells: TypeAlias = Sequence[Any] | pa.Array  # one column's


@dataclass(frozen=True)
class Sheet:
    """What `parser` would make of some rows, of which the first has this `number`.

    A blank name is null.
    """

    parser: RowParser
    cells: Mapping[Any, Cells]
    number: int
    in_table: bool
    ids: pa.Array
    names: pa.Array

    @classmethod
    def of(
        cls, parser: RowParser, cells: Mapping[Any, Cells], number: int, in_table: bool
    ) -> "Sheet | None":
        """None if a row may give more than a name, or may be bad. The parser then says which."""
        if not (fields := parser.of_a_sheet(cells, in_table)):
            return None
        try:
            names = _texts(cells[fields.get("name", fields.get("title"))])
            given = _texts(cells[fields["id"]]) if "id" in fields else None
        except (InputError, UnicodeError, pa.ArrowException):
            return None
        is_missing = ~pc.ascii_is_alnum(pc.utf8_slice_codeunits(names, 0, 1)).to_numpy(False)
        is_missing[is_missing] = [*map(is_blank, names.filter(is_missing).to_pylist())]
        is_too_long = pc.utf8_length(names).to_numpy().max(initial=0) > MAX_NAME_CHARACTERS
        if is_too_long or (is_missing.any() and not in_table):
            return None
        ids = pa.array(np.arange(number, number + len(names))).cast(pa.string())
        if given is not None:
            ids = given if in_table else pc.if_else(pc.equal(given, ""), ids, given)
        return cls(parser, cells, number, in_table, ids, pc.if_else(is_missing, None, names))

    def __len__(self) -> int:
        return len(self.names)

    def part(self, start: int, end: int) -> "Sheet":
        cells = {column: own[start:end] for column, own in self.cells.items()}
        ids, names = self.ids[start:end], self.names[start:end]
        return replace(self, cells=cells, number=self.number + start, ids=ids, names=names)

    @property
    def kept(self) -> list[Cells]:
        """The columns that come back beside the results."""
        columns = self.parser.kept_columns(self.cells, self.in_table)
        return [self.cells.get(column, [None] * len(self)) for column in columns]

    def rows(self) -> Iterator[Row]:
        values = zip(*map(_values, self.cells.values()), strict=True)
        for number, own in enumerate(values, self.number):
            cells = dict(zip(self.cells, own, strict=True))
            yield self.parser(cells, number, in_table=self.in_table)

    def column(self, name: str) -> list[str]:
        """As `cell_in`, for the rows that have a name."""
        alike = (column for column in self.cells if spelling(column) == spelling(name))
        found = name if name in self.cells else next(alike, None)
        values = _values(self.cells.get(found, [None] * len(self)))
        return [cell_text(values[at]) for at in np.flatnonzero(self.names.is_valid()).tolist()]


def as_single_rows(rows: Iterable[Row | Sheet]) -> Iterator[Row]:
    for own in rows:
        yield from own.rows() if isinstance(own, Sheet) else [own]


def _values(cells: Cells) -> Sequence[Any]:
    return cells.to_pylist() if isinstance(cells, pa.Array) else cells


def _texts(cells: Cells) -> pa.Array:
    """As they read on screen, without the space around them."""
    if isinstance(cells, pa.Array) and cells.type in (pa.string(), pa.large_string()):
        texts = cells.cast(pa.string()).fill_null("")
    else:
        texts = pa.array([as_text("", cell) for cell in _values(cells)], pa.string())
    return pc.utf8_trim_whitespace(texts)
