"""Excel and OpenDocument sheets in, and Excel sheets out, with each cell's type and format."""

import datetime
import io
import logging
import re
import tempfile
import warnings
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from itertools import islice
from typing import IO, Any

import pyarrow as pa

from typevec.errors import InputError
from typevec.files.fields import as_text, is_missing
from typevec.files.headers import HEADER_WITHIN, Dialect, Sign, find_header
from typevec.records import LARGEST_EXACT_FLOAT, ErrorCell

log = logging.getLogger(__name__)

# How a cell travels to an Excel output. `value` is in Excel's own terms: a date is a day's number.
CELL = pa.struct(
    {"text": pa.string(), "kind": pa.string(), "value": pa.float64(), "format": pa.string()}
)
_ROWS, _COLUMNS, _CHARACTERS = 1_048_576, 16_384, 32_767
_DAY_ZERO = datetime.datetime(1899, 12, 30)
_FIRST_SURE_DAY = 61  # Excel takes 1900 for a leap year, and has no earlier dates
_TIME_FORMATS = {
    datetime.datetime: "yyyy-mm-dd hh:mm:ss",
    datetime.date: "yyyy-mm-dd",
    datetime.time: "hh:mm:ss",
    datetime.timedelta: "[h]:mm:ss",
}
_ERRORS = ("#DIV/0!", "#N/A", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!")
_CODE_FORMAT = re.compile(r"0[0\\ -]*0")  # as for postcodes, whose leading zeros count


class Cell(str):
    """A number, a date or a truth value, as text. `value` and `number_format` are its own."""

    value: Any
    number_format: str


def read_sheet(file: IO[bytes], dialect: Dialect) -> tuple[Iterator[list[Any]], int, int]:
    """One sheet's rows, how many there are, and the place of the header among them."""
    from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    content = file.read()
    book = CalamineWorkbook.from_filelike(io.BytesIO(content))
    names = [
        about.name
        for about in book.sheets_metadata
        if about.typ == SheetTypeEnum.WorkSheet and about.visible == SheetVisibleEnum.Visible
    ]
    if dialect.sheet is not None:
        names = [n for n in book.sheet_names if n.casefold() == dialect.sheet.casefold()]
        if not names:
            raise InputError(f"there is no sheet {dialect.sheet!r}, only {book.sheet_names}")
    sheets = {
        name: book.get_sheet_by_name(name, load_merged_cells=False).to_python(
            skip_empty_area=False, preserve_errors=True
        )
        for name in names
    }
    sheets = {n: rows for n, rows in sheets.items() if not all(map(_is_empty, rows))}
    if not sheets:
        return iter(()), 0, -1
    name = _choose(sheets, dialect)
    rows = sheets[name]
    top = rows[: max(HEADER_WITHIN, dialect.header or 0)]
    if not (header := find_header(top, dialect)):
        raise InputError(f"the first {len(top)} rows are empty; say where with --header ROW")
    return _cells(rows, _number_formats(content, name)), len(rows), header.checked(top, dialect)


def _is_empty(row: Sequence[Any]) -> bool:
    return all(map(is_missing, row))


def _choose(sheets: dict[str, list[list[Any]]], dialect: Dialect) -> str:
    """The only sheet with a header, provided that no other is as long."""
    if len(sheets) == 1:
        return next(iter(sheets))
    signs = {}
    if dialect.header is None:
        headers = {
            name: find_header(rows[:HEADER_WITHIN], dialect) for name, rows in sheets.items()
        }
        signs = {name: header.sign for name, header in headers.items() if header and header.sign}
    if len(signs) == 1:
        ((name, sign),) = signs.items()
        others = [rows for other, rows in sheets.items() if other != name]
        if sign == Sign.NAMED or len(sheets[name]) > max(map(len, others)):
            log.info("Reading the sheet %r of %s; --sheet chooses another", name, [*sheets])
            return name
    raise InputError(f"the sheets {[*sheets]} all hold rows; choose one with --sheet")


def _number_formats(content: bytes, sheet: str) -> Iterator[Sequence[Any]]:
    """Each row's cells as openpyxl reads them, since calamine gives no formats."""
    if b"xl/workbook.xml" not in content:  # .xls and .ods
        return
    import openpyxl

    with warnings.catch_warnings(action="ignore"):  # of the features that it would not save
        book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, keep_links=False)
    book[sheet].reset_dimensions()
    yield from book[sheet].iter_rows()


def _cells(rows: list[list[Any]], formats: Iterator[Sequence[Any]]) -> Iterator[list[Any]]:
    read = 0  # openpyxl is slow, so it is asked only as far as a row needs it
    for number, row in enumerate(rows):
        if all(type(value) is str for value in row):
            yield row
            continue
        styled, read = next(islice(formats, number - read, None), ()), number + 1
        yield [
            value if type(value) is str else _cell(value, styled[at : at + 1])
            for at, value in enumerate(row)
        ]


def _cell(value: Any, styled: Sequence[Any]) -> Any:
    if hasattr(value, "type"):
        return ErrorCell(value.value)
    if isinstance(value, float) and abs(value) >= LARGEST_EXACT_FLOAT:
        return value  # it is refused if it is used as text
    number_format = (styled[0].number_format if styled else None) or "General"
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    text = f"{value:.15g}" if isinstance(value, float) else as_text("", value)
    if type(value) is int and value >= 0 and _CODE_FORMAT.fullmatch(number_format):
        pattern, places = number_format.replace("\\", ""), number_format.count("0")
        if len(text) <= places:
            text = pattern.replace("0", "{}").format(*text.zfill(places))
    cell = Cell(text)
    cell.value, cell.number_format = value, number_format
    return cell


def plain_value(cell: Any) -> Any:
    """A cell for a typed column. A code such as 00042 is text."""
    if isinstance(cell, Cell):
        return str(cell) if _CODE_FORMAT.fullmatch(cell.number_format) else cell.value
    return None if isinstance(cell, str) and not cell else cell


def column_type(cells: Iterable[Any]) -> pa.DataType:
    """The type that all the cells share, or else text."""
    values = [plain_value(cell) for cell in cells]
    kinds = frozenset(map(type, values)) - {type(None)}
    if kinds == {datetime.date, datetime.datetime}:
        return pa.timestamp("us")
    if kinds == {int, float} or (len(kinds) == 1 and not issubclass(next(iter(kinds)), str)):
        return pa.array(values).type
    return pa.string()


def typed_value(cell: Any, kind: pa.DataType) -> Any:
    if kind == CELL:
        return _as_struct(cell)
    value = plain_value(cell) if isinstance(cell, str) else cell
    if type(value) is datetime.date and pa.types.is_timestamp(kind):
        return datetime.datetime.combine(value, datetime.time())
    return value


def _as_struct(cell: Any) -> dict[str, Any]:
    """What Excel cannot hold exactly stays text."""
    if type(cell) is str:
        return {"text": cell, "kind": "text", "value": None, "format": None}
    value, number_format = cell, None
    if isinstance(cell, Cell):
        value = cell.value
        number_format = None if cell.number_format == "General" else cell.number_format
    kind, number = "error" if isinstance(cell, ErrorCell) else "text", None
    if isinstance(value, bool):
        kind, number = "truth", float(value)
    elif isinstance(value, float) or (
        isinstance(value, int | Decimal) and len(Decimal(value).normalize().as_tuple().digits) < 16
    ):
        kind, number = "number", float(value)
    elif (number := _days(value)) is not None:
        kind = "number"
        number_format = number_format or next(
            own for time, own in _TIME_FORMATS.items() if isinstance(value, time)
        )
    text = None if cell is None else str(cell)
    return {"text": text, "kind": kind, "value": number, "format": number_format}


def _days(value: Any) -> float | None:
    if getattr(value, "tzinfo", None) or not isinstance(value, tuple(_TIME_FORMATS)):
        return None
    if isinstance(value, datetime.time):
        value = datetime.datetime.combine(_DAY_ZERO, value) - _DAY_ZERO
    if isinstance(value, datetime.timedelta):
        return value / datetime.timedelta(1)
    if not isinstance(value, datetime.datetime):
        value = datetime.datetime.combine(value, datetime.time())
    days = (value - _DAY_ZERO) / datetime.timedelta(1)
    return days if days >= _FIRST_SURE_DAY else None


def write_sheet(file: IO[bytes], rows: Iterable[Sequence[Any]]) -> None:
    """A cell is a plain value, or a dict of CELL's fields."""
    import xlsxwriter

    # Zipped in memory, since the library's own handling of a full disk ends in a traceback.
    zipped = io.BytesIO()
    with tempfile.TemporaryDirectory(prefix="typevec-") as scratch:
        options = {"constant_memory": True, "nan_inf_to_errors": True, "tmpdir": scratch}
        book = xlsxwriter.Workbook(zipped, options | {"use_zip64": True})
        try:
            _fill(book, rows)
            book.close()
        except xlsxwriter.exceptions.FileCreateError as error:
            raise error.args[0] from None
    file.write(zipped.getbuffer())


def _fill(book: Any, rows: Iterable[Sequence[Any]]) -> None:
    sheet = book.add_worksheet()
    styles: dict[str | None, Any] = {None: None}
    for number, row in enumerate(rows):
        for column, cell in enumerate(row):
            if cell is None:
                continue
            if type(cell) is float:
                sheet.write_number(number, column, cell)
                continue
            own = cell if isinstance(cell, dict) else _as_struct(cell)
            text, kind = own["text"], own["kind"]
            if number >= _ROWS or len(row) > _COLUMNS or len(text or "") > _CHARACTERS:
                raise InputError(
                    f"row {number + 1}, column {column + 1} does not fit Excel's {_ROWS:,} rows, "
                    f"{_COLUMNS:,} columns and {_CHARACTERS:,} characters a cell; write .csv or .parquet"
                )
            if own["format"] not in styles:
                styles[own["format"]] = book.add_format({"num_format": own["format"]})
            if kind == "number":
                sheet.write_number(number, column, own["value"], styles[own["format"]])
            elif kind == "truth":
                sheet.write_boolean(number, column, bool(own["value"]))
            elif kind == "error" and text in _ERRORS:
                sheet.write_formula(number, column, f"={text}", None, text)
            elif text:  # `write` would take some text for a formula or a link
                sheet.write_string(number, column, text)
