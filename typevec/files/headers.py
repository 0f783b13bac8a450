"""Which row of a table is its header, and what separates its cells. Doubt is an error."""

import csv
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, Literal

from typevec.errors import InputError
from typevec.files.fields import FIELDS, SHAPE_FIELDS, is_missing, likely_names
from typevec.records import spelling

HEADER_WITHIN = 30
NO_SEPARATOR = "\x1f"
_SEPARATORS = "\t;,|"
_LONGEST_HEADING = 200

Cells = Sequence[Any]


@dataclass(frozen=True)
class Dialect:
    """What the user says of a file. `headings` are those of which a header needs one.

    `header` is its row, from 1, or 0 for none. `cells` is how much of a workbook's cells the
    output can hold: their `text`, one `type` a column, or each one's own type and `format`.
    """

    encoding: str = "utf-8-sig"
    sheet: str | None = None
    headings: frozenset[str] = SHAPE_FIELDS - {"word"} | {"left_context", "right_context"}
    renamed: Mapping[str, str] = field(default_factory=dict)
    header: int | None = None
    cells: Literal["text", "type", "format"] = "text"
    language: str | None = None  # of an ontology's names


class Sign(IntEnum):
    """How clearly a row's cells are headings."""

    NONE = 0
    LIKELY_NAME = 1  # such as `Title` or `Company Name`, which data may hold too
    FIELD = 2
    FIELDS = 3
    NAMED = 4  # by the user


@dataclass(frozen=True)
class Header:
    """`at` counts from 0, and is -1 if the table has none. `rival` might be the header instead."""

    at: int
    sign: Sign
    rival: int | None = None

    def checked(self, rows: Sequence[Cells], dialect: Dialect) -> int:
        cells = [str(cell).strip() for cell in rows[max(0, self.at)] if not is_missing(cell)]
        if self.sign and self.rival is not None:
            raise InputError(
                f"the header could be row {self.at + 1} or row {self.rival + 1}; "
                "say which with --header ROW"
            )
        if not self.sign:
            named = [column for column in dialect.renamed.values() if column]
            wanted = named or sorted(dialect.headings & {"text", "mention", "name"})
            other = (
                "if there is no header, pass --header 0"
                if self.rival is None
                else f"if row {self.rival + 1} is the header, pass --header {self.rival + 1}"
            )
            raise InputError(
                f"there is no column {' or '.join(wanted)}; row {self.at + 1} has {cells!r:.400}. "
                f"Choose one, as in --column {f'name={cells[0]:.40}'!r}; {other}"
            )
        return self.at


def find_header(rows: Sequence[Cells], dialect: Dialect) -> Header | None:
    """The first row with a known heading and only titles above it. None if all rows are empty."""
    filled = [at for at, row in enumerate(rows) if _width(row)]
    if not filled:
        return None
    if dialect.header is not None:
        if dialect.header and dialect.header - 1 not in filled:
            raise InputError(f"row {dialect.header}, which --header names, is empty")
        return Header(dialect.header - 1, Sign.NAMED)
    best, rival = Header(filled[0], Sign.NONE), None
    for place, at in enumerate(filled):
        sign = _sign(rows[at], dialect)
        if not sign or (best.sign and _headings(rows[at]) == _headings(rows[best.at])):
            continue
        above = sum(not _is_title(rows[earlier], rows[at]) for earlier in filled[:place])
        after_gap = at - 1 not in filled
        if not above:
            wins = sign > best.sign or (sign == best.sign and after_gap)
        elif sign == Sign.NAMED:
            wins = sign > best.sign
        else:  # under a block as wide as itself, which may be a title or the table's own start
            is_clear = sign == Sign.FIELDS or (sign == Sign.FIELD and above == 1)
            wins = is_clear and after_gap and best.sign <= Sign.LIKELY_NAME
        if wins:
            best, rival = Header(at, sign), None
        elif not (best.sign and above) or (after_gap and sign >= max(best.sign, Sign.FIELD)):
            rival = at if rival is None else rival
    if not best.sign:  # the row to show is the one that starts the table
        widest = max(rows, key=_width)
        best = Header(
            next((a for a in filled if not _is_title(rows[a], widest)), best.at), best.sign
        )
    return Header(best.at, best.sign, rival)


@dataclass(frozen=True)
class Split:
    """A text's first lines, cut at one separator. Row `i` starts on `lines[i]`, from 0."""

    separator: str
    rows: list[list[str]]
    lines: list[int]
    header: Header

    @property
    def headings(self) -> list[str]:
        return self.rows[max(0, self.header.at)]

    @property
    def agreement(self) -> float:
        """The share of the rows that have as many cells as the header."""
        body = [row for row in self.rows[max(0, self.header.at) :] if _width(row)]
        return sum(len(row) == len(self.headings) for row in body) / max(1, len(body))


def find_separator(lines: Sequence[str], dialect: Dialect, quoting: Any) -> Split | None:
    """The one that gives the clearest header, and then the most even rows."""
    splits = []
    for separator in [s for s in _SEPARATORS if any(s in line for line in lines)] or NO_SEPARATOR:
        reader = csv.reader(lines, delimiter=separator, quoting=quoting)
        read = [(row, reader.line_num) for row in reader]
        rows, starts = [row for row, _ in read], [0, *(end for _, end in read)]
        if header := find_header(rows, dialect):
            splits.append(Split(separator, rows, starts, header))

    def merit(split: Split) -> tuple[Any, ...]:
        is_cut = len(split.headings) > 1
        return split.header.sign, is_cut, bool(_sign(split.headings, dialect)), split.agreement

    return max(splits, key=merit, default=None)


def _headings(row: Cells) -> set[str]:
    short = (c for c in row if isinstance(c, str) and len(c) < _LONGEST_HEADING)
    return {spelling(cell.strip(' "')) for cell in short} - {""}


def _sign(row: Cells, dialect: Dialect) -> Sign:
    headings = _headings(row)
    renamed = {name: spelling(column) for name, column in dialect.renamed.items()}
    if headings & {*renamed.values()}:
        return Sign.NAMED
    if any(renamed.get(name) for name in dialect.headings):
        return Sign.NONE
    has_more = len(headings & FIELDS) > 1
    if headings & dialect.headings - {"title"}:
        return Sign.FIELDS if has_more else Sign.FIELD
    if "title" in headings and has_more:
        return Sign.FIELD
    return Sign.LIKELY_NAME if "title" in headings or likely_names(row) else Sign.NONE


def _width(row: Cells) -> int:
    return next((at for at in range(len(row), 0, -1) if not is_missing(row[at - 1])), 0)


def _is_title(row: Cells, header: Cells) -> bool:
    """Whether a row is too slight to belong to the table under `header`."""
    cells = [cell for cell in row if not is_missing(cell)]
    is_label = str(cells[0]).rstrip().endswith(":") or str(cells[0]).startswith(("#", "sep="))
    width = _width(header)
    return _width(row) < width or 2 * len(cells) <= width or (is_label and len(cells) <= 2)
