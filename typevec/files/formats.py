"""Each file format, read as numbered rows of cells."""

import bz2
import csv
import gzip
import io
import lzma
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

import orjson
import pyarrow as pa

from typevec.errors import InputError
from typevec.files import workbooks
from typevec.files.fields import FIELDS, is_missing
from typevec.files.headers import HEADER_WITHIN, NO_SEPARATOR, Dialect, find_separator
from typevec.records import MAX_TEXT_CHARACTERS, spelling
from typevec.support import storage

EXTENSIONS = {
    **dict.fromkeys((".jsonl", ".ndjson"), "jsonl"),
    **dict.fromkeys((".xlsx", ".xlsm", ".xls", ".ods"), "excel"),
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    **{f".{name}": name for name in ("json", "csv", "tsv", "txt", "obo")},
    **{".ttl": "turtle", ".rdf": "rdfxml", ".owl": "rdfxml", ".nt": "ntriples"},
}
FORMATS = (*dict.fromkeys(EXTENSIONS.values()), "unquoted-tsv")
COMPRESSIONS: dict[str, Callable[[Any, str], Any]] = {
    ".gz": lambda file, mode: gzip.GzipFile("", mode, 6, file, mtime=0),
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda file, mode: (pa.output_stream if "w" in mode else pa.input_stream)(file, "zstd"),
}
MAX_ROW_CHARACTERS = 256_000_000
_SEEN_OF_A_LINE = 10_000

# A row's number as an editor or a spreadsheet shows it, and its cells or what is wrong with it.
Numbered = tuple[int, Any]


@dataclass
class Content:
    """`columns` is a table's header, with each column's type. `size` is its rows, where known."""

    rows: Iterator[Numbered]
    columns: dict[str, pa.DataType] | None = None
    size: int | None = None


def split_extension(path: Path) -> tuple[str | None, str | None]:
    """The format and the compression that a file's name gives."""
    suffix = path.suffix.lower()
    if suffix in COMPRESSIONS:
        return EXTENSIONS.get(Path(path.stem).suffix.lower()), suffix
    return EXTENSIONS.get(suffix), None


def read(file: IO[bytes], kind: str, dialect: Dialect) -> Content:
    """`kind` is one of FORMATS, or `text`: a `.txt` file, which may hold a document or a table."""
    if kind in ("parquet", "excel"):
        file = file if file.seekable() else io.BytesIO(file.read())
        return _parquet(file) if kind == "parquet" else _excel(file, dialect)
    text = io.TextIOWrapper(file, dialect.encoding, newline="")
    if kind in ("json", "jsonl"):
        return Content(_json(text, may_be_one_object=kind == "json"))
    if kind == "obo":
        from typevec.files import obo

        return Content(obo.read(_lines(text), dialect.language))
    if kind in ("turtle", "rdfxml", "ntriples"):
        from typevec.files import rdf

        return Content(rdf.read(text, kind, dialect.language))
    csv.field_size_limit(MAX_ROW_CHARACTERS)
    lines = _lines(text)
    top = list(islice(lines, max(HEADER_WITHIN, dialect.header or 0)))
    if kind == "txt" or (kind == "text" and not _holds_table(top, dialect)):
        whole = "".join(top) + text.read(MAX_TEXT_CHARACTERS + 1)
        return Content(iter([(1, {"text": whole})]))
    return _delimited(top, lines, kind, dialect)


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
        cause += "; if this is no JSON, pass --format" * (error.pos == 0)
        return InputError(f"broken JSON at character {error.pos + 1}: {cause}", line.rstrip())


def _parquet(file: IO[bytes]) -> Content:
    parquet = storage.open_parquet(file)
    batches = parquet.iter_batches(1024, use_threads=False)
    columns = {column.name: column.type for column in parquet.schema_arrow}
    rows = enumerate(chain.from_iterable(batch.to_pylist() for batch in batches), 1)
    return Content(rows, columns, parquet.metadata.num_rows)


def _excel(file: IO[bytes], dialect: Dialect) -> Content:
    rows, size, at = workbooks.read_sheet(file, dialect)
    if not size:
        return Content(iter(()), {})
    content = _table(islice(enumerate(rows, 1), max(0, at), None), has_header=at >= 0)
    content.size = size - at - 1
    assert content.columns is not None
    if dialect.cells == "format":
        content.columns = dict.fromkeys(content.columns, workbooks.CELL)
    elif dialect.cells == "type":
        content.rows = iter(whole := list(content.rows))
        good = [cells for _, cells in whole if isinstance(cells, dict) and cells]
        content.columns = {c: workbooks.column_type(r[c] for r in good) for c in content.columns}
    return content


def _holds_table(top: list[str], dialect: Dialect) -> bool:
    """Whether a `.txt` file starts with a header, and its lines have the same cells."""
    if dialect.header is not None:
        return True
    starts = [line[:_SEEN_OF_A_LINE] for line in top]
    split = find_separator(starts, dialect, csv.QUOTE_MINIMAL)
    if split and split.header.sign and sum(map(bool, split.rows)) > 1:
        is_first, headings = split.header.at == 0, [*map(spelling, split.headings)]
        is_clear = split.separator == "\t" or (is_first and all(headings))  # prose has commas too
        if is_clear and len(headings) > 1 and split.agreement > 0.8:
            return True
        if is_first and headings in (["name"], ["mention"]):
            return True
    tabs = [line.strip().count("\t") for line in starts if not line.isspace()]
    if len(tabs) > 1 and min(tabs) > 0:
        raise InputError(
            "every line has a tab, as in a table; pass --format tsv if it is one, "
            "or --format txt if it is a document"
        )
    return False


def _delimited(top: list[str], rest: Iterator[str], kind: str, dialect: Dialect) -> Content:
    quoting: Any = csv.QUOTE_NONE if kind == "unquoted-tsv" else csv.QUOTE_MINIMAL
    if not (split := find_separator(top, dialect, quoting)):
        if any(line.strip(' \t\r\n,;|"') for line in rest):
            raise InputError(f"the first {len(top)} rows are empty; say where with --header ROW")
        return Content(iter(()), {})
    header = split.header.checked(split.rows, dialect)
    at, headings = max(0, header), split.headings
    is_list = len(headings) == 1 or (header < 0 and kind == "text" and split.separator != "\t")
    separator = NO_SEPARATOR if is_list else split.separator
    line = ""
    reader = csv.reader(
        ((line := own) for own in chain(top[split.lines[at] :], rest)),
        delimiter=separator,
        skipinitialspace=not is_list and all(cell.startswith(" ") for cell in headings[1:]),
        quoting=quoting,
        strict=True,
    )

    def rows() -> Iterator[Numbered]:
        number, fewest = at, len(headings) * (not is_list)
        try:
            for number, cells in enumerate(reader, at + 1):
                if len(cells) < fewest and not all(map(is_missing, cells)):
                    if line[-1] not in "\r\n":
                        raise InputError(
                            f"it ends in the middle of row {number}, as if it were cut short; "
                            "if that row is whole, end its line"
                        )
                    fewest = len(cells)
                yield number, cells
        except csv.Error as error:  # what follows cannot be told from the inside of a cell
            fix = (
                "pass --format unquoted-tsv" if separator == "\t" else 'write "" for a quote in one'
            )
            raise InputError(
                f"row {number + 1} has a quoted cell that does not end properly ({error}); "
                f"if its quotes are plain text, {fix}"
            ) from None

    return _table(rows(), has_header=header >= 0)


def _table(rows: Iterator[Numbered], has_header: bool) -> Content:
    """Rows of cells, of which the first is the header if there is one."""
    if has_header:
        _, header = next(rows)
        width = max(at for at, cell in enumerate(header, 1) if not is_missing(cell))
    else:
        first = next(row for row in rows if not all(map(is_missing, row[1])))
        rows, width = chain([first], rows), len(first[1])
        header = [""] * width
    names: dict[str, None] = {}
    for at, cell in enumerate(header[:width], 1):
        name = str(cell).strip() or f"column_{at}"
        if name in names and spelling(name) in FIELDS:
            raise InputError(f"two columns are headed {name!r}")
        while name in names:
            name = f"{name}_{at}"
        names[name] = None

    def cells() -> Iterator[Numbered]:
        gaps: list[int] = []
        for number, row in rows:
            if all(map(is_missing, row)):
                gaps += [number] * (width == 1)
                continue
            if width > 1 and row == header:  # where files were joined
                continue
            # In a single column, a gap is a blank name, and dropping it would shift the rest.
            if gaps:
                yield from ((gap, {}) for gap in gaps)
                gaps.clear()
            if len(row) == width:
                yield number, dict(zip(names, row))  # noqa: B905
            elif len(row) > width and not all(map(is_missing, row[width:])):
                cause = (
                    f"there are {len(row)} cells under {width} headings; "
                    "head each column, and quote a cell that holds the separator"
                )
                yield number, InputError(cause, row)
            else:
                yield number, dict(zip(names, row + [""] * (width - len(row)), strict=False))

    return Content(cells(), dict.fromkeys(names, pa.string()))
