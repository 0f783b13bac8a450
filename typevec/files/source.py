"""An input (a file, a folder, a glob or `-`) as one stream of valid rows."""

import codecs
import glob
import logging
import os
import secrets
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, groupby, islice
from pathlib import Path
from typing import IO, Any, NamedTuple

import pyarrow as pa

from typevec.errors import InputError, TypevecError
from typevec.files import formats, workbooks
from typevec.files.fields import as_text, is_missing, likely_names, table_columns
from typevec.files.headers import Dialect
from typevec.files.rows import Purpose, Row, RowParser
from typevec.files.sheets import SHEET_ROWS, Sheet
from typevec.records import Entity, UniqueIds, spelling
from typevec.support import storage
from typevec.support.storage import StrPath

log = logging.getLogger(__name__)

STDIN = Path("-")
_SAMPLE_ROWS = 1000
_ROWS_A_CHECK = 256
_FEWEST_OF_A_SHEET = 256  # each is linked by itself, which has a fixed cost

Reject = Callable[[dict[str, Any]], None]
Check = Callable[[Row | Sheet], object]


@dataclass(frozen=True)
class ReadOptions:
    """`columns` maps a field to its column. `keep` is None for the default: all, in a linked table."""

    columns: Mapping[str, str] = field(default_factory=dict)
    context_columns: Sequence[str] = ()
    keep: Sequence[str] | None = None
    format: str | None = None
    encoding: str = "utf-8-sig"
    sheet: str | None = None
    limit: int | None = None
    header: int | None = None
    language: str | None = None
    leave_out: Sequence[str] | None = None


class Record(NamedTuple):
    """A row before it is checked. `row` is its place in the file; `number` counts across files."""

    file: str
    row: int
    number: int
    cells: Any
    in_table: bool

    @property
    def place(self) -> str:
        return f"{self.file}, row {self.row}"


class Source:
    """`kept` has the type of each column that comes back beside the results.

    `output` is the format that they go to, which decides how much of a cell's type they keep.
    The `needed` columns must be there.
    """

    def __init__(
        self,
        path: StrPath,
        purpose: Purpose,
        options: ReadOptions | None = None,
        output: str | None = None,
        needed: Sequence[str] = (),
    ) -> None:
        self.options = options = options or ReadOptions()
        self.purpose = purpose
        self.path = Path(path)
        self.files = self._find_files()
        self.is_stream = not all(f.is_file() and f != STDIN for f in self.files)  # read only once
        self._states = {} if self.is_stream else {file: _state(file) for file in self.files}
        self.fraction = 0.0  # of the input that has been read, where that is known
        try:
            codecs.lookup(options.encoding)
        except LookupError:
            raise InputError(f"unknown encoding {options.encoding!r}") from None
        headings = frozenset({"name", "title"}) if purpose == "entities" else Dialect.headings
        cells: Any = {"excel": "format", "parquet": "type"}.get(output or "", "text")
        self._dialect = Dialect(
            options.encoding,
            options.sheet,
            headings,
            options.columns,
            options.header,
            cells,
            options.language,
        )
        self._stream: tuple[formats.Content, IO[bytes]] | None = None
        RowParser(purpose, options.columns)  # refuses an unknown field before any file is read
        self.kept = self._choose_columns(needed)
        self._names_files = purpose == "link" and len(self.files) > 1 and options.keep is None
        self._names_files &= "file" not in map(spelling, self.kept)
        self.kept |= {"file": pa.string()} if self._names_files else {}
        self.parser = RowParser(
            purpose, options.columns, options.context_columns, [*self.kept], options.leave_out or ()
        )

    def checksum(self) -> str:
        """Of the files' content. A stream's is never the same twice."""
        if self.is_stream:
            return secrets.token_hex(8)
        return storage.checksum_of("".join(map(storage.checksum, self.files)).encode())

    def records(self) -> Iterator[Record]:
        """None is given out before it is known to come from the file as it was at the start."""
        yield from islice(self._records(), self.options.limit)
        self.fraction = 1.0

    def rows(
        self, reject: Reject | None = None, check: Callable[[Row], object] | None = None
    ) -> Iterator[Row]:
        return (row for _, row in valid_rows(self.records(), self.parser, reject, check))

    def sheets(
        self, reject: Reject | None = None, check: Check | None = None
    ) -> Iterator[Row | Sheet]:
        """`rows`, of which those that give only a name to link come as columns."""
        return valid_sheets(self.records(), self.parser, reject, check)

    def is_bare(self) -> bool:
        """Whether it is known to hold names alone, with no context."""
        return not self.is_stream and all(
            self.parser.is_bare(record.cells, record.in_table) for record in self.records()
        )

    def entities(self, reject: Reject | None = None, distinct: bool = True) -> Iterator[Entity]:
        """The entities. If they should be `distinct` and two had one id, an error follows the last."""
        ids = UniqueIds()
        for record, row in valid_rows(self.records(), self.parser, reject):
            (entity,) = row.items
            assert isinstance(entity, Entity)
            ids.add(entity.id, record.file, record.row)
            yield entity
        if distinct:
            ids.check()

    def _find_files(self) -> list[Path]:
        return expand(self.path, self.options.format)

    def _records(self) -> Iterator[Record]:
        sizes = [0 if self.is_stream else path.stat().st_size for path in self.files]
        total, done, number = max(1, sum(sizes)), 0, 0
        for path, size in zip(self.files, sizes, strict=True):
            name = _label(path)
            with self._open(path) as (content, raw):
                in_table = content.columns is not None
                kind = self.options.format or formats.split_extension(path)[0]
                keeps_empty = in_table and self.purpose == "link"
                is_document = kind == "txt" and not in_table and not self.is_stream
                for count, (row, cells) in enumerate(self._unchanged(path, content.rows), 1):
                    if cells == {} and content.columns:  # a gap in a single column
                        if self.purpose != "link":
                            continue
                        cells = dict.fromkeys(content.columns, "")
                    elif not keeps_empty and _is_empty(cells):
                        continue
                    if self._names_files and isinstance(cells, dict):
                        cells.setdefault("file", self._name_of(path))
                    if is_document:
                        cells["id"] = self._name_of(path)
                    if count % 64 == 1 and size:
                        read = size * count / content.size if content.size else _position(raw, size)
                        by_limit = number / self.options.limit if self.options.limit else 0
                        self.fraction = max((done + read) / total, by_limit)
                    yield Record(name, row, number, cells, in_table)
                    number += 1
            done += size

    def _name_of(self, path: Path) -> str:
        return path.relative_to(self._root).as_posix()

    @cached_property
    def _root(self) -> Path:
        """The folder that was named, or else the deepest that holds all the files."""
        if (folder := self.path.expanduser()).is_dir():
            return folder
        return Path(os.path.commonpath([file.parent for file in self.files]))

    def _unchanged(self, path: Path, rows: Iterator[Any]) -> Iterator[Any]:
        if path not in self._states:
            yield from rows
            return
        while True:
            try:
                some = list(islice(rows, _ROWS_A_CHECK))
            finally:  # a change is the cause of whatever else went wrong
                if _state(path) != self._states[path]:
                    raise InputError("it changed while it was being read; run the command again")
            if not some:
                return
            yield from some

    @contextmanager
    def _open(self, path: Path) -> Iterator[tuple[formats.Content, IO[bytes]]]:
        kind, compression = formats.split_extension(path)
        kind = (
            self.options.format
            or ("text" if kind == "txt" else kind)
            or ("jsonl" if self.is_stream else None)
        )
        if kind is None:
            raise InputError(f"{path}: unknown format; pass --format {'|'.join(formats.FORMATS)}")
        try:
            if self.is_stream and len(self.files) == 1:  # looked at twice, but opened once
                if self._stream is None:
                    raw = sys.stdin.buffer if path == STDIN else path.open("rb")
                    self._stream = self._read(raw, kind, compression), raw
                yield self._stream
            else:
                with path.open("rb") as raw:
                    yield self._read(raw, kind, compression), raw
        except UnicodeError as error:
            encoding = self.options.encoding.removesuffix("-sig").upper()
            raise InputError(
                f"{_label(path)} is not {encoding} text ({getattr(error, 'reason', error)}); "
                "save it as UTF-8, or pass --encoding, such as cp1252 or utf-16"
            ) from None
        except TypevecError as error:
            raise InputError(f"{_label(path)}: {error}") from None
        except MemoryError:
            raise
        except Exception as error:  # each format's library has errors of its own
            raise InputError(f"{_label(path)} cannot be read as {kind}: {error}") from error

    def _read(self, raw: IO[bytes], kind: str, compression: str | None) -> formats.Content:
        file = formats.COMPRESSIONS[compression](raw, "rb") if compression else raw
        content = formats.read(file, kind, self._dialect)
        if content.columns:
            self._say_where_names_are([*content.columns])
        return content

    def _say_where_names_are(self, columns: list[str]) -> None:
        renamed = self.options.columns
        used = table_columns(columns, renamed)
        if "name" in used and "name" not in renamed and spelling(used["name"]) != "name":
            log.info("Taking the names from the column %r", used["name"])
        prose = used.get("text") or used.get("context")
        is_plain = prose and not used.keys() & {"name", "mention", "mentions", "start"}
        others = [*likely_names(columns), *filter(None, [used.get("title")])]
        if is_plain and others and self.purpose == "link" and not renamed:
            log.warning(
                "Finding names in the column %r; to link %r instead, pass --column %r",
                *(prose, others[0], f"name={others[0]}"),
            )

    def _choose_columns(self, needed: Sequence[str]) -> dict[str, pa.DataType]:
        options = self.options
        named = [
            *filter(None, options.columns.values()),
            *options.context_columns,
            *(options.keep or ()),
            *(options.leave_out or ()),
            *needed,
        ]
        if not named and (self.purpose != "link" or options.keep is not None):
            return {}
        in_tables: dict[str, pa.DataType] = {}
        columns: dict[str, pa.DataType] = {}
        for path in self.files:
            with self._open(path) as (content, _):
                own = content.columns
                if own is None:
                    own = _json_columns(content) if named else {}
                else:
                    repeated = _repeated(own, table_columns([*own], options.columns))
                    in_tables |= {c: kind for c, kind in own.items() if c not in repeated}
                spelt = {spelling(column) for column in own}
                if own and (missing := [n for n in named if spelling(n) not in spelt]):
                    raise InputError(f"there is no column {missing[0]!r}, only {list(own)}")
            for column, kind in own.items():  # files that disagree on a type meet in text
                mixed = workbooks.CELL if self._dialect.cells == "format" else pa.string()
                columns[column] = kind if columns.get(column, kind) == kind else mixed
        if options.keep is None:
            return {c: columns[c] for c in in_tables} if self.purpose == "link" else {}
        by_spelling = {spelling(column): column for column in columns}
        kept = [n if n in columns else by_spelling.get(spelling(n), n) for n in options.keep]
        return {column: columns.get(column, pa.string()) for column in kept}


def _repeated(columns: Mapping[str, pa.DataType], used: Mapping[str, str]) -> set[str]:
    """The columns that the results give back whole, under the same heading."""
    own = {"id"} | ({"mention"} if "name" not in used and "title" not in used else set())
    if {"text", "context"} & used.keys() and {"start", "end"} <= used.keys():
        own |= {"start", "end"}
    texts = (pa.string(), pa.large_string(), pa.string_view())
    return {
        column
        for name, column in used.items()
        if name in own and spelling(column) == name and (name != "id" or columns[column] in texts)
    }


def valid_rows(
    records: Iterable[Record],
    parser: RowParser,
    reject: Reject | None = None,
    check: Callable[[Row], object] | None = None,
) -> Iterator[tuple[Record, Row]]:
    """Stop at a bad row or, with `reject`, hand it over and go on."""
    for record in records:
        cells = record.cells
        try:
            if isinstance(cells, InputError):
                cause, cells = cells.args
                raise InputError(cause)
            row = parser(cells, record.number, in_table=record.in_table)
            if check:
                check(row)
        except InputError as error:
            if reject is None:
                raise InputError(f"{record.place}: {error}") from None
            reject({"file": record.file, "row": record.row, "error": str(error), "input": cells})
        else:
            yield record, row


def valid_sheets(
    records: Iterable[Record],
    parser: RowParser,
    reject: Reject | None = None,
    check: Check | None = None,
) -> Iterator[Row | Sheet]:
    """`valid_rows`, with as many as can be in sheets."""

    def layout(record: Record) -> tuple[tuple[Any, ...], bool]:
        return tuple(record.cells) if isinstance(record.cells, dict) else (), record.in_table

    for (columns, in_table), alike in groupby(records, layout):
        rest = iter(alike)
        while parser.of_a_sheet(columns, in_table) and (some := [*islice(rest, SHEET_ROWS)]):
            sheet = None
            if len(some) >= _FEWEST_OF_A_SHEET:
                cells = {column: [own.cells[column] for own in some] for column in columns}
                sheet = checked_sheet(Sheet.of(parser, cells, some[0].number, in_table), check)
            yield from [sheet] if sheet else (r for _, r in valid_rows(some, parser, reject, check))
        yield from (row for _, row in valid_rows(rest, parser, reject, check))


def checked_sheet(sheet: Sheet | None, check: Check | None) -> Sheet | None:
    """None if it fails, since only a row's own check can say where."""
    try:
        if sheet and check:
            check(sheet)
    except InputError:
        return None
    return sheet


def read_columns(path: Path, names: Sequence[str]) -> Iterator[tuple[str, list[str]]]:
    """The place and the named cells of each row of a small table, by default a TSV file."""
    kind = formats.split_extension(path)[0]
    source = Source(path, "embed", ReadOptions(format=kind if kind not in (None, "txt") else "tsv"))
    source._dialect = Dialect(renamed=dict(zip(names, names, strict=True)))
    for record in source.records():
        if isinstance(record.cells, InputError):
            raise InputError(f"{record.place}: {record.cells.args[0]}")
        cells = {spelling(column): cell for column, cell in record.cells.items()}
        if missing := [name for name in names if name not in cells]:
            raise InputError(f"{path} has no column {missing[0]!r}")
        yield record.place, [as_text(name, cells[name]) for name in names]


def _json_columns(content: formats.Content) -> dict[str, pa.DataType]:
    """The keys of the first rows, which are put back. All but text stays JSON."""
    sample = list(islice(content.rows, _SAMPLE_ROWS))
    content.rows = chain(sample, content.rows)
    columns: dict[str, pa.DataType] = {}
    for cells in (cells for _, cells in sample if isinstance(cells, dict)):
        for key, value in cells.items():
            if value is not None and not isinstance(value, str):
                columns[key] = pa.json_()
            columns.setdefault(key, pa.string())
    return columns


def _is_empty(cells: object) -> bool:
    return isinstance(cells, dict) and all(map(is_missing, cells.values()))


def _position(raw: IO[bytes], size: int) -> int:
    """A reader closes its file when it has read to the end."""
    return size if raw.closed else raw.tell()


def _state(path: Path) -> tuple[int, ...] | None:
    try:
        found = path.stat()
    except FileNotFoundError:
        return None
    return found.st_size, found.st_mtime_ns, found.st_ctime_ns


def _label(path: Path) -> str:
    return "standard input" if path == STDIN else str(path)


def expand(source: Path, kind: str | None) -> list[Path]:
    path = source.expanduser()
    if path == STDIN or (path.exists() and not path.is_dir()):
        return [path]
    if path.is_dir():
        files = [
            file
            for file in path.rglob("*")
            if (kind or formats.split_extension(file)[0])
            and not any(part.startswith((".", "_", "~$")) for part in file.relative_to(path).parts)
        ]
    else:
        files = [Path(match) for match in glob.glob(str(path), recursive=True)]
    if files := sorted(file for file in files if file.is_file()):
        return files
    raise InputError(
        f"{source}: {'no file of a known format is in it' if path.is_dir() else 'no such file'}"
    )
