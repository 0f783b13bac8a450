"""Each file format, read as numbered rows of cells."""

import bz2
import csv
import gzip
import io
import lzma
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

import orjson
import pyarrow as pa

from typevec.errors import InputError
from typevec.files.fields import FIELDS, SHAPE_FIELDS, as_text, is_missing, spelling
from typevec.records import MAX_TEXT_CHARACTERS

EXTENSIONS = {
    **dict.fromkeys((".jsonl", ".ndjson"), "jsonl"),
    **dict.fromkeys((".xlsx", ".xlsm", ".xls", ".ods"), "excel"),
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    **{f".{name}": name for name in ("json", "csv", "tsv", "txt")},
}
FORMATS = (*dict.fromkeys(EXTENSIONS.values()), "unquoted-tsv")
COMPRESSIONS: dict[str, Callable[[Any, str], Any]] = {
    ".gz": lambda file, mode: gzip.GzipFile("", mode, 6, file, mtime=0),
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda file, mode: (pa.output_stream if "w" in mode else pa.input_stream)(file, "zstd"),
}
MAX_ROW_CHARACTERS = 256_000_000
_HEADER_WITHIN = 30
_SEPARATORS = ",;\t|"
_NO_SEPARATOR = "\x1f"

# A row's number as an editor or a spreadsheet shows it, and its cells or what is wrong with it.
Numbered = tuple[int, Any]


@dataclass
class Content:
    """`columns` is a table's header, with each column's type. `size` is its rows, where known."""

    rows: Iterator[Numbered]
    columns: dict[str, pa.DataType] | None = None
    size: int | None = None


@dataclass(frozen=True)
class Dialect:
    """What the user says of a file. `headings` marks the header of a table among title lines."""

    encoding: str = "utf-8-sig"
    sheet: str | None = None
    headings: frozenset[str] = SHAPE_FIELDS
    renamed: Mapping[str, str] = field(default_factory=dict)


def split_extension(path: Path) -> tuple[str | None, str | None]:
    """The format and the compression that a file's name gives."""
    suffix = path.suffix.lower()
    if suffix in COMPRESSIONS:
        return EXTENSIONS.get(Path(path.stem).suffix.lower()), suffix
    return EXTENSIONS.get(suffix), None


def read(file: IO[bytes], kind: str, dialect: Dialect) -> Content:
    if kind in ("parquet", "excel"):
        file = file if file.seekable() else io.BytesIO(file.read())
        return _parquet(file) if kind == "parquet" else _excel(file, dialect)
    text = io.TextIOWrapper(file, dialect.encoding, newline="")
    if kind == "txt":
        return Content(iter([(1, {"text": text.read(MAX_TEXT_CHARACTERS + 1)})]))
    if kind in ("json", "jsonl"):
        return Content(_json(text, may_be_one_object=kind == "json"))
    return _delimited(_lines(text), kind, dialect)


def _lines(text: IO[str]) -> Iterator[str]:
    while line := text.readline(MAX_ROW_CHARACTERS):
        if len(line) == MAX_ROW_CHARACTERS:
            raise InputError(
                f"a line is longer than the limit of {MAX_ROW_CHARACTERS:,} characters"
            )
        yield line


def _json(text: IO[str], may_be_one_object: bool) -> Iterator[Numbered]:
    """A list of rows, or a row a line: UFET's `.json` files are JSON Lines."""
    lines = ((n, line) for n, line in enumerate(_lines(text), 1) if not line.isspace())
    for number, line in islice(lines, 1):
        first = _json_row(line)
        if line.lstrip()[0] == "[" or (may_be_one_object and isinstance(first, InputError)):
            rest = text.read(MAX_ROW_CHARACTERS)
            if len(rest) == MAX_ROW_CHARACTERS:
                raise InputError(f"JSON is read up to {len(rest):,} characters; use JSON Lines")
            try:
                whole = orjson.loads("\n" * (number - 1) + line + rest)
            except orjson.JSONDecodeError as error:
                raise InputError(f"broken JSON on line {error.lineno}: {error.msg}") from None
            yield from enumerate(whole if isinstance(whole, list) else [whole], 1)
        else:
            yield number, first
            yield from ((n, _json_row(line)) for n, line in lines)


def _json_row(line: str) -> Any:
    try:
        return orjson.loads(line)
    except orjson.JSONDecodeError as error:
        cause = "JSON has no NaN; write null" if line.startswith("NaN", error.pos) else error.msg
        return InputError(f"broken JSON at character {error.pos + 1}: {cause}", line.rstrip())


def _parquet(file: IO[bytes]) -> Content:
    import pyarrow.parquet as pq

    parquet = pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
    batches = parquet.iter_batches(1024, use_threads=False)
    columns = {column.name: column.type for column in parquet.schema_arrow}
    rows = enumerate(chain.from_iterable(batch.to_pylist() for batch in batches), 1)
    return Content(rows, columns, parquet.metadata.num_rows)


def _excel(file: IO[bytes], dialect: Dialect) -> Content:
    from python_calamine import CalamineWorkbook

    book = CalamineWorkbook.from_filelike(file)
    if dialect.sheet is not None and dialect.sheet not in book.sheet_names:
        raise InputError(f"there is no sheet {dialect.sheet!r}, only {book.sheet_names}")
    names = [dialect.sheet] if dialect.sheet else book.sheet_names
    sheets = {
        n: book.get_sheet_by_name(n, load_merged_cells=False).to_python(skip_empty_area=False)
        for n in names
    }
    fitting = [n for n in names if _header_row(sheets[n][:_HEADER_WITHIN], dialect) is not None]
    if len(fitting) > 1:
        raise InputError(f"the sheets {fitting} all hold rows; choose one with --sheet")
    rows = sheets[(fitting or names)[0]]
    at = _header_row(rows[:_HEADER_WITHIN], dialect)
    if at is None:
        return _without_header(rows[:_HEADER_WITHIN], dialect)
    cells = ([_shown(cell) for cell in row] for row in rows[at:])
    content = _table(enumerate(cells, at + 1))
    content.size = len(rows) - at - 1
    return content


def _shown(cell: Any) -> Any:
    """Excel keeps every number as a float. One too long for that is refused if it is used."""
    try:
        return as_text("", cell)
    except InputError:
        return cell


def _delimited(lines: Iterator[str], kind: str, dialect: Dialect) -> Content:
    top = list(islice(lines, _HEADER_WITHIN))
    rough = [[c.strip(' "\r\n') for c in re.split(f"[{_SEPARATORS}]", s[:100_000])] for s in top]
    at = _header_row(rough, dialect)
    if at is None:
        return _without_header(rough, dialect)
    # The header is the one line that is sure to hold no prose, which misleads the sniffer.
    try:
        sniffed = csv.Sniffer().sniff(re.sub(r'"[^"]*"', "x", top[at][:100_000]), _SEPARATORS)
        separator, padded = sniffed.delimiter, sniffed.skipinitialspace
    except csv.Error:
        separator, padded = _NO_SEPARATOR, False
    csv.field_size_limit(MAX_ROW_CHARACTERS)
    reader = csv.reader(
        chain(top[at:], lines),
        delimiter=separator,
        skipinitialspace=padded,
        quoting=csv.QUOTE_NONE if kind == "unquoted-tsv" else csv.QUOTE_MINIMAL,
        strict=True,
    )

    def rows() -> Iterator[Numbered]:
        number = at
        try:
            for number, cells in enumerate(reader, at + 1):
                yield number, cells
        except csv.Error as error:  # what follows cannot be told from the inside of a cell
            fix = (
                "pass --format unquoted-tsv" if separator == "\t" else 'write "" for a quote in one'
            )
            raise InputError(
                f"row {number + 1} has a quoted cell that does not end properly ({error}); "
                f"if its quotes are plain text, {fix}"
            ) from None

    return _table(rows())


def _header_row(rows: Sequence[Sequence[Any]], dialect: Dialect) -> int | None:
    """The first row with a heading that we know, unless that is a title block's `Title: ...`."""
    headings = dialect.headings | {spelling(column) for column in dialect.renamed.values()}
    title_row, title_fields = None, 0
    for at, row in enumerate(rows):
        names = {spelling(cell) for cell in row if not is_missing(cell) and len(str(cell)) < 200}
        fields = len(names & (FIELDS | headings))
        after_gap = at > 0 and len(names) > 1 and all(map(is_missing, rows[at - 1]))
        if (names & headings) - {"title"} and (fields > title_fields or after_gap):
            return at
        if "title" in names & headings and fields > title_fields:
            title_row, title_fields = at, fields
    return title_row


def _without_header(rows: Sequence[Sequence[Any]], dialect: Dialect) -> Content:
    filled = [[cell for cell in row if not is_missing(cell)] for row in rows]
    if not any(filled):
        return Content(iter(()), {})
    wanted = [*dialect.renamed.values()] or sorted(dialect.headings & {"text", "mention", "name"})
    raise InputError(
        f"there is no column {' or '.join(wanted)}; the table starts with "
        f"{next(filter(None, filled))!r:.200}. Name the column with --column, as in name=company"
    )


def _table(rows: Iterator[Numbered]) -> Content:
    """Rows of cells, the first being the header."""
    _, header = next(rows)
    names: list[str] = []
    for at, cell in enumerate(header, 1):
        name = str(cell).strip() or f"column_{at}"
        if name in names and spelling(name) in FIELDS:
            raise InputError(f"two columns are headed {name!r}")
        names.append(f"{name}_{at}" if name in names else name)
    width = max(at for at, cell in enumerate(header, 1) if not is_missing(cell))
    del names[width:]

    def cells() -> Iterator[Numbered]:
        gaps: list[int] = []
        for number, row in rows:
            if all(map(is_missing, row)):
                gaps += [number] * (width == 1)
                continue
            if width > 1 and row == header:  # where files were joined
                continue
            # In a single column, a gap is a blank name, and dropping it would shift the rest.
            yield from ((gap, {}) for gap in gaps)
            gaps.clear()
            if len(row) > width and not all(map(is_missing, row[width:])):
                cause = (
                    f"there are {len(row)} cells under {width} headings; "
                    "head each column, and quote a cell that holds the separator"
                )
                yield number, InputError(cause, row)
            else:
                yield number, dict(zip(names, row + [""] * (width - len(row)), strict=False))

    return Content(cells(), dict.fromkeys(names, pa.string()))
